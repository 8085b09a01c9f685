"""Tells a message on the screen, chunk by chunk."""

from collections.abc import Callable

from ....core.engine.notices import CUT_SHORT, notices_in
from ....core.protocol import codec
from ....core.protocol.chunks import (
    Abort,
    Chunk,
    Ending,
    Error,
    MessageMetadata,
    ReasoningDelta,
    ReasoningEnd,
    ResetStep,
    Start,
    TextDelta,
    TextEnd,
)
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.content import Data, File, SourceDocument, SourceUrl
from ....core.protocol.file_parts import file_id_of
from ....core.protocol.messages import ToolPart
from ....core.protocol.tool_chunks import (
    ToolInputAvailable,
    ToolInputError,
    ToolOutputAvailable,
    ToolOutputDenied,
    ToolOutputError,
)
from .screen import CYAN, DIM, GREEN, RED, YELLOW, Screen, spell_out

_BRIEF = 160


class Transcript:
    """A terminal has one cursor, so while a text part is open all else waits for its end."""

    def __init__(self, screen: Screen, find_call: Callable[[str], ToolPart | None]) -> None:
        self._screen = screen
        self._find_call = find_call
        self._speaking: str | None = None
        self._held: list[Chunk] = []
        self._half = ""
        self._replaceable: dict[tuple[str, str], Data] = {}
        self._notices: list[JsonObject] = []

    def show(self, chunk: Chunk) -> None:
        """Take the next chunk."""
        pending = [chunk]
        while pending:
            chunk = pending.pop()
            ends_text = isinstance(chunk, TextEnd) and chunk.id == self._speaking
            if self._speaking is not None and (ends_text or isinstance(chunk, Ending | ResetStep)):
                self._screen.text(self._half)
                self._screen.end_line()
                pending += [chunk, *reversed(self._held)]
                self._speaking, self._held, self._half = None, [], ""
            elif isinstance(chunk, TextDelta) and self._speaking in (None, chunk.id):
                self._speaking = chunk.id
                self._screen.status("")
                self._screen.text(self._whole_characters(chunk.delta))
            elif isinstance(chunk, Data) and chunk.transient:
                self._show_status(chunk)
            elif self._speaking is not None:
                self._held.append(chunk)
            else:
                self._tell(chunk)

    def _whole_characters(self, delta: str) -> str:
        """Keep back the first half of a surrogate pair that a model split over two deltas."""
        text = codec.join_text([self._half, delta])
        self._half = text[-1] if "\ud800" <= text[-1:] <= "\udbff" else ""
        return text.removesuffix(self._half)

    def _show_status(self, chunk: Data) -> None:
        match chunk.name, chunk.data:
            case "agent-state", {"text": str(text)} | str(text):
                self._screen.status(text.rstrip(".…"))
            case _:
                pass

    def _tell(self, chunk: Chunk) -> None:
        match chunk:
            case ReasoningDelta():
                self._screen.aside("reasoning", chunk.delta)
            case ReasoningEnd():
                self._screen.end_line()
            case ToolInputAvailable():
                self._line(f"-> {chunk.tool_name} {_json(chunk.input)}", CYAN)
            case ToolOutputAvailable(preliminary=True):
                self._screen.status(f"{self._name(chunk.tool_call_id)} {_json(chunk.output)}")
            case ToolOutputAvailable():
                self._line(f"<- {self._name(chunk.tool_call_id)} {_json(chunk.output)}", GREEN)
            case ToolOutputError() | ToolInputError():
                self._line(f"<- {self._name(chunk.tool_call_id)} failed: {chunk.error_text}", RED)
            case ToolOutputDenied():
                self._line(f"<- {self._name(chunk.tool_call_id)} was denied", YELLOW)
            case Data(name, id=str(part_id)):
                self._replaceable[name, part_id] = chunk
            case Data():
                self._data(chunk)
            case File():
                where = "(/save downloads it)" if file_id_of(chunk.url) else chunk.url
                self._line(f"[file] {chunk.filename or chunk.media_type} {where}", DIM)
            case SourceUrl():
                self._screen.note(spell_out(f"[source] {chunk.url} {chunk.title or ''}"))
            case SourceDocument():
                self._line(f"[source] {chunk.title}", DIM)
            case Start(message_metadata={"notices": _}) | MessageMetadata({"notices": _}):
                self._notices = notices_in(chunk.message_metadata)
            case ResetStep():
                self._screen.note("(That step was taken back.)")
            case _ if isinstance(chunk, Ending):
                self._end(chunk)
            case _:
                pass

    def _end(self, ending: Ending) -> None:
        self._screen.status("")
        self._screen.end_line()
        # A line cannot be replaced, so a part that can is told once, as it was left.
        for data in self._replaceable.values():
            self._data(data)
        for notice in self._notices:
            self._screen.note(spell_out(f"({notice.get('text')})"), YELLOW)
        if isinstance(ending, Abort):
            self._screen.note("(Stopped.)", YELLOW)
        elif isinstance(ending, Error):
            self._screen.note(f"Error: {ending.error_text}", RED)
        elif ending.finish_reason in ("length", "content-filter") and not self._has_cut_notice():
            self._screen.note(f"(The model was cut off: {ending.finish_reason}.)", YELLOW)

    def _has_cut_notice(self) -> bool:
        return any(notice.get("code") in CUT_SHORT for notice in self._notices)

    def _data(self, data: Data) -> None:
        self._line(f"[{data.name}] {_json(data.data)}", DIM)

    def _name(self, call_id: str) -> str:
        return call.tool_name if (call := self._find_call(call_id)) else "tool"

    def _line(self, text: str, style: str) -> None:
        self._screen.note(spell_out(text[:_BRIEF]) + "..." * (len(text) > _BRIEF), style)


def _json(value: Json) -> str:
    return codec.dumps(value).decode()
