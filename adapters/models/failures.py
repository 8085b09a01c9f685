"""Turns a provider's error into one that tells the operator what to change.

Servers quote the request in their errors, so what they say is logged only with the words of the
conversation taken out.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Self, cast

import anyio.lowlevel

from ...core.agents.prompting.conversation import result_text
from ...core.agents.prompting.rejections import (
    FileRejected,
    ImagesRejected,
    PromptRejected,
    PromptTooLong,
    RequestTooLarge,
    TooManyFiles,
)
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import ErrorKind, JSONError, ModelError
from ...core.protocol.long_text import slices
from ...core.protocol.messages import Message, ReasoningPart, ToolPart
from ...core.protocol.usage import Usage
from .content import Link, Media, content_of
from .failure_kinds import BAD_KEY, NO_TOOLS, failure_kind
from .overflows import is_overflow, stated_tokens, stated_window
from .turns import BAD_ORDER
from .waits import stated_wait
from .wordings import Wordings

_LONGEST_REMARK, _LONGEST_QUOTE, _MOST_REMARKS = 2000, 400, 32
_SEARCHED_AT_ONCE = 1 << 14
_WORD = re.compile(r"\w+")
_ESCAPE_OR_INPUT = re.compile(r"\\+(u\w{4}|x\w\w|.)|(input_value=|.input.: ).*")
_ABOUT_FILES = Wordings(
    r"image|audio|pdf|multi.?modal|mmproj|\bvision|(content|media|mime).type|\bfile|\bdocument\b"
)
_NO_IMAGES = Wordings(
    r"image(s|.inputs?|.content) (is|are) not supported|support image input|not a multi.?modal",
    r"(not|n't) support (images|vision|multi.?modal)|image_url is only supported|mmproj",
    r"unknown variant .image_url|at most 0 image",
)
_TOO_MANY_FILES = Wordings(
    r"too (many images|much media)|(at most|up to|maximum of|more than) \d+ (image|document)"
)
_TOO_MANY_BYTES = Wordings(r"(payload|request|body|entity) (size exceeds|(is )?too large)")
_MESSAGE_FIELDS = (
    *("error", "message", "detail", "msg", "loc", "param", "code", "type"),
    *("status", "details", "reason", "violations", "quotaId"),  # Gemini
    "innererror",  # Azure
    *("metadata", "raw", "error_type"),  # OpenRouter, which passes on its provider's error
)
_NAMED_FIELDS = ("n_ctx", "n_prompt_tokens", "retryDelay")
"""The fields of llama.cpp and Gemini whose values mean nothing without their names."""
_UNREACHABLE = 599


class Rejection(Exception):
    """An error as a server sent it. `status` is 200 for one inside a stream that names none.

    `body` and `complaint` may hold users' text and keys, so only `explain` makes a message.
    `usage` is what the server billed for the call, if it said.
    """

    def __init__(
        self,
        status: int,
        body: Json,
        headers: Mapping[str, str] | None = None,
        *,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(status)
        if isinstance(body, bytes):
            try:
                body = codec.loads(body)
            except JSONError:
                body = re.sub(r"<[^<>]*>", " ", body.decode(errors="replace"))
        self.status = (_status_in(body) or status) if status < 300 else status
        # Each remark is cut by itself, so that a long message does not hide the code after it.
        remarks = (
            remark[:_LONGEST_REMARK] for remark in itertools.islice(_remarks(body), _MOST_REMARKS)
        )
        self.complaint = " ".join(" ".join(remarks).split())
        self.body: Json = body
        self.usage = usage
        self._headers = {name.lower(): value for name, value in (headers or {}).items()}

    @classmethod
    def unreachable(cls, cause: str) -> Self:
        """Return the error of a call whose server could not be reached, or broke off."""
        return cls(_UNREACHABLE, cause)

    @functools.cached_property
    def kind(self) -> ErrorKind:
        """The kind of the failure, as clients are told it."""
        if self.status == 400 and _TOO_MANY_BYTES.search(self.complaint):
            return "too-long"
        kind = failure_kind(self.status, self.complaint)
        # Some servers report these faults of the request with a 404 or a 5xx.
        is_about_request = BAD_ORDER.search(self.complaint) or _NO_IMAGES.search(self.complaint)
        return "other" if is_about_request and kind in ("unavailable", "not-found") else kind

    @property
    def blames_request(self) -> bool:
        """Whether another request might pass. llama.cpp and Ollama use 500 for that too."""
        return self.status in (200, 400, 404, 413, 415, 422, 500)

    async def explain(
        self,
        messages: Iterable[Message],
        *,
        server: str,
        model: str | None,
        key_advice: str,
        secrets: str,
    ) -> ModelError:
        """Return the error to raise. No word of `messages` or of `secrets` is in it."""
        status, complaint, kind = self.status, self.complaint, self.kind
        if status == _UNREACHABLE:
            what = f"cannot be reached, or broke off ({complaint})"
            text = f"{server} {what}. Check the network and the base URL."
            return ModelError(text, kind=kind, retryable=True)
        what = "reported an error" if status == 200 else f"answered {status}"
        text = f"{server} {what}. {self._advice(model, key_advice)}"
        # A server that refuses a key may quote parts of it.
        if status != 401 and not BAD_KEY.search(complaint):
            said = await _redact(complaint, itertools.chain([secrets], _private_text(messages)))
            text += f" It said: {said}" if said else ""
        if kind == "too-long" and is_overflow(complaint):
            window, tokens = stated_window(complaint), stated_tokens(complaint)
            error = PromptTooLong(text, window=window, tokens=tokens)
        else:
            wait = stated_wait(self._headers, complaint, is_rate_limit=kind == "rate-limit")
            error = self._error_type()(text, kind=kind, retry_after=wait)
            error.retryable = self._is_retryable(kind) and not isinstance(error, FileRejected)
        error.usage = self.usage
        return error

    def _is_retryable(self, kind: ErrorKind) -> bool:
        """Return whether the same request may succeed later."""
        verdict = self._headers.get("x-should-retry", "").strip().lower()
        if verdict in ("true", "false"):
            return verdict == "true" and kind != "quota"
        return kind in ("rate-limit", "unavailable")

    def _advice(self, model: str | None, key_advice: str) -> str:
        name = f"the model name {model!r}" if model else "the model name"
        if 300 <= self.status < 400:
            return "That is a redirect. Set the base URL to the address that it leads to."
        if NO_TOOLS.search(self.complaint):
            return "Turn on tool calling in the server, or pick a model that has it."
        if BAD_ORDER.search(self.complaint):
            return "It refuses the order of this chat's messages. Edit one, or start a new chat."
        return {
            "auth": f"Access is denied. {key_advice}",
            "quota": "The account has no credit or quota left. Check its billing.",
            "not-found": f"Check {name} and the base URL, which often ends in /v1.",
            "too-long": "The request is too long for the model.",
            "refused": "It refuses the content of the chat.",
            "other": f"Check {name} and the settings.",
        }.get(self.kind, "It may work later.")

    def _error_type(self) -> type[ModelError]:
        """Return the type that tells the prompt builder what might make the request pass."""
        status, complaint, kind = self.status, self.complaint, self.kind
        if kind == "too-long":
            return RequestTooLarge
        names_files = _ABOUT_FILES.search(complaint)
        is_invalid = status in (400, 415, 422)
        may_be_invalid = status in (200, 404, 500) and names_files
        if not (is_invalid or may_be_invalid) or kind in ("auth", "quota"):
            return ModelError
        if _NO_IMAGES.search(complaint):
            return ImagesRejected
        if _TOO_MANY_FILES.search(complaint):
            return TooManyFiles
        return FileRejected if is_invalid and names_files else PromptRejected


def _remarks(body: Json, depth: int = 0) -> Iterator[str]:
    """Yield the texts and codes of an error, wherever this server nests them."""
    if isinstance(body, str):
        yield body
    elif isinstance(body, list) and depth < 10:
        for item in cast(list[Json], body):
            yield from _remarks(item, depth + 1)
    elif isinstance(body, dict) and depth < 10:
        fields = cast(JsonObject, body)
        for key in _MESSAGE_FIELDS:
            yield from _remarks(fields.get(key), depth + 1)
        for key in _NAMED_FIELDS:
            if isinstance(value := fields.get(key), int | str):
                yield f"{key} {value}"


def _status_in(body: Json) -> int | None:
    """Return the status that an error within a stream names."""
    match body:
        case {"error": {"code": code}} | {"code": code} if re.fullmatch(r"[45]\d\d", str(code)):
            return int(code)
        case [*_, last]:
            return _status_in(last)
        case _:
            return None


def _private_text(messages: Iterable[Message]) -> Iterator[str]:
    """Yield the conversation's text in pieces, which may end within a word."""
    for message in messages:
        for item in content_of(message):
            if isinstance(item, Media | Link):
                yield f"\n{item.file.filename} {item.file.url[:_LONGEST_REMARK]}"
            else:
                yield from itertools.chain("\n", [item] if isinstance(item, str) else item)
        for part in message.parts:
            if isinstance(part, ReasoningPart):
                yield from ("\n", part.text)
            elif isinstance(part, ToolPart):
                text = f"{codec.dumps(part.input).decode()} {result_text(part)}"
                yield from ("\n", text, "\n", text.replace("\\n", " "))


async def _redact(complaint: str, private: Iterable[str]) -> str:
    text = _ESCAPE_OR_INPUT.sub("…", complaint)[:_LONGEST_QUOTE]
    public, window = set(_WORD.findall(text)), ""
    for piece in (part for whole in private for part in slices(whole, size=_SEARCHED_AT_ONCE)):
        if not public:
            break
        window = window[-_LONGEST_QUOTE:] + piece
        # Parts of words count too, since a quote may have been cut short.
        public = {word for word in public if word not in window}
        await anyio.lowlevel.checkpoint()
    text = _WORD.sub(lambda word: word[0] if word[0] in public else "…", text)
    return re.sub(r"…(\W*…)+", "…", "".join(filter(str.isprintable, text)))
