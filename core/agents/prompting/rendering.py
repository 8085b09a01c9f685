"""Measures a prompt's messages, and writes them as a cut leaves them."""

from collections.abc import Mapping

import attrs

from ...engine.context import Context
from ...protocol import notes
from ...protocol.content import File
from ...protocol.errors import UnreadableFile
from ...protocol.messages import Message, Part, ReasoningPart, TextPart, ToolPart
from .conversation import result_text
from .cuts import STAND_IN_TOKENS, Cut, Entry, is_large_result
from .files import CAUSES, END_OF_FILE, Attachment, Cause, heading, name_of, stand_in
from .speakers import Speakers, quote
from .tokens import FRAME_TOKENS, count_json, count_tokens, shorten

_CALL_TOKENS = 20
_NAMED_FILES = 5
_NO_RESULT = "[This result was left out to fit the context window.]"
_FROM_TOOL = "The tool returned"

_SHORTENED = "The middle of a long {} was left out to fit the context window."


def files_in(message: Message) -> dict[str, File]:
    """Return by their keys the files that a user attached, or that a step's tools returned."""
    if message.role != "assistant":
        files = (part for part in message.parts if isinstance(part, File))
        return {f"{message.id}/{number}": file for number, file in enumerate(files)}
    return {
        f"{call.tool_call_id}/{number}": File.from_wire(wire)
        for call in message.tool_calls
        for number, wire in enumerate(message.notes.get(notes.files(call.tool_call_id), ()))
    }


def measure(index: int, message: Message, speakers: Speakers) -> Entry:
    """Return the tokens of a message, counting each file as the note that may replace it."""
    fixed = FRAME_TOKENS + STAND_IN_TOKENS * len(files_in(message))
    if speakers.is_labelled(message):
        fixed += count_tokens(speakers.label(message))
    texts, results = list[int](), list[int]()
    for part in message.parts:
        if isinstance(part, TextPart):
            texts.append(count_tokens(part.text))
        elif isinstance(part, ReasoningPart):
            fixed += count_tokens(part.text)
        elif isinstance(part, ToolPart):
            fixed += _CALL_TOKENS + count_json(part.input)
            results.append(count_tokens(result_text(part)))
    return Entry(index, message.role, fixed, texts, results)


def without_large_results(message: Message) -> Message:
    """Return a trimmed step, or the message itself if it has no large tool result."""

    def trim(part: Part) -> Part:
        if not isinstance(part, ToolPart) or part.state == "output-denied":
            return part
        is_large = is_large_result(count_tokens(result_text(part)))
        return _with_result(part, _NO_RESULT) if is_large else part

    return _with_parts(message, [*map(trim, message.parts)])


def _with_result(call: ToolPart, text: str) -> ToolPart:
    if call.state == "output-error":
        return attrs.evolve(call, error_text=text.removeprefix("Error: "))
    return attrs.evolve(call, output=text)


def _with_parts(message: Message, parts: list[Part]) -> Message:
    is_same = all(new is old for new, old in zip(parts, message.parts, strict=True))
    return message if is_same else attrs.evolve(message, parts=parts)


class Renderer:
    """Writes the files and long texts of one prompt. `files` and `notices` grow with each message.

    `attachments` has the files that may go in, and `left_out` says why others do not.
    """

    def __init__(
        self,
        ctx: Context,
        speakers: Speakers,
        cut: Cut,
        attachments: Mapping[str, Attachment],
        left_out: Mapping[str, Cause],
    ) -> None:
        self.files: list[Attachment] = []
        """The files that went in."""
        self._store = ctx.files
        self._user_id = ctx.user.id
        self._speakers = speakers
        self._cut = cut
        self._attachments = attachments
        self._left_out = left_out
        self._trims: dict[tuple[str, str], None] = {}
        self._file_notices: dict[str, list[str]] = {"file-left-out": [], "encoding-guessed": []}

    def notices(self) -> list[tuple[str, str]]:
        """Return the code and text of each notice. Only the newest files are named."""
        found = list(self._trims)
        for code, texts in self._file_notices.items():
            found += [(code, text) for text in texts[-_NAMED_FILES:]]
            if len(texts) > _NAMED_FILES:
                found.append((code, "The same holds for more of this chat's files."))
        return found

    async def render(self, index: int, message: Message) -> list[Message]:
        """Write a message. The files that a step's tools returned follow it as a user's message."""
        is_trimmed = self._cut.trims(index, message.role)
        shown = list[Part]()
        for key, file in files_in(message).items():
            shown.append(await self._file(key, file, message, is_trimmed))
        files, parts = iter(shown), list[Part]()
        for part in message.parts:
            if isinstance(part, TextPart) and message.role != "system":
                text = self._shorten(part.text, "message")
                part = part if text is part.text else attrs.evolve(part, text=text)
            elif isinstance(part, ToolPart):
                part = self._call(part)
            parts.append(next(files) if isinstance(part, File) else part)
        rendered = [self._speakers.introduce(_with_parts(message, parts))]
        if shown and message.role == "assistant":
            intro = TextPart("[These files are from the tool results above, not from the user.]")
            rendered.append(Message(f"{message.id}:files", "user", [intro, *shown]))
        return rendered

    def _name(self, file: File, message: Message) -> str:
        """Return the phrase for a file in a notice."""
        # A notice stays when another member's data is erased, so it must not name their file.
        is_own = message.author in (None, self._user_id)
        return name_of(file) if is_own else "another member's file"

    def _call(self, call: ToolPart) -> ToolPart:
        if call.state == "output-denied" or not self._cut.shortened:
            return call
        text = self._shorten(whole := result_text(call), "tool result")
        return call if text is whole else _with_result(call, text)

    def _shorten(self, text: str, what: str) -> str:
        if not self._cut.shortened or self._cut.keeps_whole(count_tokens(text)):
            return text
        self._trims["text-shortened", _SHORTENED.format(what)] = None
        return shorten(text, self._cut.shortened)

    async def _file(self, key: str, file: File, message: Message, is_trimmed: bool) -> Part:
        is_from_tool = message.role == "assistant"
        found = self._attachments.get(key)
        cause = self._left_out.get(key) or (found and found.cause)
        if found and not cause and not is_trimmed:
            if found.text is not None:
                self.files.append(found)
                return await self._text_file(found, found.text, message)
            if self._cut.keeps_whole(found.tokens):
                try:
                    inlined = await found.inline(self._store)
                except UnreadableFile:
                    cause = "missing"
                else:
                    self.files.append(found)
                    return inlined
        cause = cause or "room"
        self._file_notices["file-left-out"].append(
            f"The model was not given {self._name(file, message)}: {CAUSES[cause]}."
        )
        note = stand_in(file, cause, _FROM_TOOL) if is_from_tool else stand_in(file, cause)
        return TextPart(note)

    async def _text_file(self, found: Attachment, text: str, message: Message) -> Part:
        name = self._name(found.file, message)
        if found.guessed_encoding:
            self._file_notices["encoding-guessed"].append(
                f"The encoding of {name} was guessed to be {found.guessed_encoding}. "
                "If letters are wrong, save the file as UTF-8."
            )
        what = f"text, {name},"
        if found.has_gap:
            self._trims["text-shortened", _SHORTENED.format(what)] = None
        text = self._shorten(text, what)
        if message.role == "assistant":
            return TextPart(heading(found.file, _FROM_TOOL) + text + END_OF_FILE)
        return await found.inline_text(quote(text) if self._speakers.is_labelled(message) else text)
