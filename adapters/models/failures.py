"""Turns a provider's error into one that tells the operator what to change.

Servers quote the request in their errors, so what they say is logged only with the words of the
conversation taken out.
"""

import itertools
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import cast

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
from ...core.protocol.errors import JSONError, ModelError
from ...core.protocol.long_text import slices
from ...core.protocol.messages import Message, ReasoningPart, ToolPart
from .content import Link, Media, content_of
from .overflows import is_overflow, stated_tokens, stated_window
from .turns import BAD_ORDER

_READ, _QUOTED = 2000, 400
_SEARCHED_AT_ONCE = 1 << 14
_WORD = re.compile(r"\w+")
_ESCAPE_OR_INPUT = re.compile(r"\\+(u\w{4}|x\w\w|.)|(input_value=|.input.: ).*")
_NO_CREDIT = re.compile(r"insufficient.(quota|balance|credits)|credit balance", re.I)
_NO_TOOLS = re.compile(r"not support tools|tool-call-parser|--jinja", re.I)
_BAD_KEY = re.compile(r"api.key.(is.)?(not.valid|invalid)|(invalid|valid).api.key", re.I)
_ABOUT_FILES = re.compile(
    r"image|audio|pdf|multi.?modal|mmproj|\bvision|(content|media|mime).type|\bfile|\bdocument\b",
    re.I,
)
_NO_IMAGES = re.compile(
    r"image(s|.inputs?|.content) (is|are) not supported|support image input|not a multi.?modal"
    r"|(not|n't) support (images|vision|multi.?modal)|image_url is only supported|mmproj"
    r"|unknown variant .image_url|at most 0 image",
    re.I,
)
_TOO_MANY_FILES = re.compile(
    r"too (many images|much media)|(at most|up to|maximum of|more than) \d+ (image|document)", re.I
)
_TOO_MANY_BYTES = re.compile(r"(payload|request|body|entity) (size exceeds|(is )?too large)", re.I)
_TRANSIENT = re.compile(r"overload|rate.limit|server.error|api_error|unavailable|time.?out", re.I)


class Rejection(Exception):
    """An error as a server sent it. `status` is 200 for one inside a stream that names none.

    `complaint` may hold users' text and keys, so only `explain` turns it into a message.
    """

    def __init__(self, status: int, body: Json, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        if isinstance(body, bytes):
            try:
                body = codec.loads(body)
            except JSONError:
                body = re.sub(r"<[^<>]*>", " ", body.decode(errors="replace"))
        self.status = _status_in(body) or status if status < 300 else status
        self.complaint = " ".join(" ".join(_remarks(body))[:_READ].split())
        self.retry_after = _retry_after({k.lower(): v for k, v in (headers or {}).items()})

    @property
    def blames_request(self) -> bool:
        """Whether another request might pass. llama.cpp and Ollama use 500 for that too."""
        return self.status in (200, 400, 413, 415, 422, 500)

    @property
    def _blames_length(self) -> bool:
        return self.status not in (401, 402, 403) and is_overflow(self.complaint)

    @property
    def _blames_bytes(self) -> bool:
        says_so = self.status == 400 and _TOO_MANY_BYTES.search(self.complaint) is not None
        return says_so or self.status == 413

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
        status, complaint = self.status, self.complaint
        retryable, name = False, f"the model name {model!r}" if model else "the model name"
        if status == 401 or _BAD_KEY.search(complaint):
            advice, complaint = key_advice, ""
        elif status == 402 or _NO_CREDIT.search(complaint):
            advice = "The account has no credit left. Check its billing."
        elif status == 403:
            advice = f"Access is denied. {key_advice}"
        elif status in (404, 405):
            advice = f"Check {name} and the base URL, which often ends in /v1."
        elif 300 <= status < 400:
            advice = "That is a redirect. Set the base URL to the address that it leads to."
        elif self._blames_bytes or self._blames_length:
            advice = "The request is too long for the model."
        elif _NO_TOOLS.search(complaint):
            advice = "Turn on tool calling in the server, or pick a model that has it."
        elif BAD_ORDER.search(complaint):
            advice = "It refuses the order of this chat's messages. Edit one, or start a new chat."
        elif self._is_transient():
            advice, retryable = "It may work later.", True
        else:
            advice = f"Check {name} and the settings."
        what = "reported an error" if status == 200 else f"answered {status}"
        said = await _censor(complaint, itertools.chain([secrets], _private_text(messages)))
        text = f"{server} {what}. {advice}" + (f" It said: {said}" if said else "")
        if self._blames_length:
            return PromptTooLong(
                text, window=stated_window(self.complaint), tokens=stated_tokens(self.complaint)
            )
        kind = self._error_type()
        retryable = retryable and not issubclass(kind, FileRejected)
        return kind(text, retryable=retryable, retry_after=self.retry_after)

    def _error_type(self) -> type[ModelError]:
        """Return the type that tells the prompt builder what might make the request pass."""
        status, complaint = self.status, self.complaint
        if self._blames_bytes:
            return RequestTooLarge
        is_invalid, names_files = status in (400, 415, 422), _ABOUT_FILES.search(complaint)
        may_be_invalid = status in (200, 404, 500) and names_files
        if not (is_invalid or may_be_invalid) or _BAD_KEY.search(complaint):
            return ModelError
        if _NO_IMAGES.search(complaint):
            return ImagesRejected
        if _TOO_MANY_FILES.search(complaint):
            return TooManyFiles
        return FileRejected if is_invalid and names_files else PromptRejected

    def _is_transient(self) -> bool:
        if self.status == 200:
            return bool(_TRANSIENT.search(self.complaint))
        return self.status in (408, 409, 425, 429) or (self.status >= 500 and self.status != 501)


def _remarks(body: Json, depth: int = 0) -> Iterator[str]:
    """Yield the telling fields of an error, wherever this server nests them."""
    if isinstance(body, str):
        yield body
    elif isinstance(body, list) and depth < 6:
        for item in cast(list[Json], body):
            yield from _remarks(item, depth + 1)
    elif isinstance(body, dict) and depth < 6:
        for key in ("error", "message", "detail", "msg", "loc", "param", "code", "type"):
            yield from _remarks(cast(JsonObject, body).get(key), depth + 1)
        # llama.cpp gives its counts as fields.
        for key in ("n_ctx", "n_prompt_tokens"):
            if isinstance(count := cast(JsonObject, body).get(key), int):
                yield f"{key} {count}"
        # OpenRouter passes on its provider's error here.
        if isinstance(metadata := cast(JsonObject, body).get("metadata"), dict):
            yield from _remarks(cast(JsonObject, metadata).get("raw"), depth + 1)


def _status_in(body: Json) -> int | None:
    match body:
        case {"error": {"code": code}} | {"code": code} if re.fullmatch(r"[45]\d\d", str(code)):
            return int(code)
        case _:
            return None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else math.nan
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None


def _private_text(messages: Iterable[Message]) -> Iterator[str]:
    """Yield the conversation's text in pieces, which may end within a word."""
    for message in messages:
        for item in content_of(message):
            if isinstance(item, Media | Link):
                yield f"\n{item.file.filename} {item.file.url[:_READ]}"
            else:
                yield from itertools.chain("\n", [item] if isinstance(item, str) else item)
        for part in message.parts:
            if isinstance(part, ReasoningPart):
                yield from ("\n", part.text)
            elif isinstance(part, ToolPart):
                text = f"{codec.dumps(part.input).decode()} {result_text(part)}"
                yield from ("\n", text, "\n", text.replace("\\n", " "))


async def _censor(complaint: str, private: Iterable[str]) -> str:
    text = _ESCAPE_OR_INPUT.sub("…", complaint)[:_QUOTED]
    public, window = set(_WORD.findall(text)), ""
    for piece in (part for whole in private for part in slices(whole, size=_SEARCHED_AT_ONCE)):
        if not public:
            break
        window = window[-_QUOTED:] + piece
        # Parts of words count too, since a quote may have been cut short.
        public = {word for word in public if word not in window}
        await anyio.lowlevel.checkpoint()
    text = _WORD.sub(lambda word: word[0] if word[0] in public else "…", text)
    return re.sub(r"…(\W*…)+", "…", "".join(filter(str.isprintable, text)))
