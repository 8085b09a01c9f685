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

from ...core.agents.prompt import result_text
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import JSONError, ModelError
from ...core.protocol.long_text import slices
from ...core.protocol.messages import Message, ReasoningPart, ToolPart
from .attachments import Attachments, Media
from .turns import BAD_ORDER

_READ, _QUOTED = 2000, 400
_SEARCHED_AT_ONCE = 1 << 14
_WORD = re.compile(r"\w+")
_ESCAPE_OR_INPUT = re.compile(r"\\+(u\w{4}|x\w\w|.)|(input_value=|.input.: ).*")
_NO_CREDIT = re.compile(r"insufficient.(quota|balance|credits)|credit balance", re.I)
_TOO_LONG = re.compile(
    r"context.?(length|size|window)|(prompt|input) is too long|request too large"
    r"|input token count.*exceeds",
    re.I,
)
_NO_TOOLS = re.compile(r"not support tools|tool-call-parser|--jinja", re.I)
_BAD_KEY = re.compile(r"api.key.(is.)?(not.valid|invalid)|(invalid|valid).api.key", re.I)
_ABOUT_FILES = re.compile(r"image|audio|pdf|multi.?modal|mmproj|vision|content.type", re.I)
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
    def blames_length(self) -> bool:
        """Whether the request is too long. OpenAI uses 429 for one past a whole minute's limit."""
        return self.status == 413 or bool(_TOO_LONG.search(self.complaint))

    @property
    def may_blame_files(self) -> bool:
        """Whether the request might pass without its attachments."""
        if self.status in (400, 415, 422) or self.blames_length:
            return not _BAD_KEY.search(self.complaint)
        return self.status in (200, 404, 500) and bool(_ABOUT_FILES.search(self.complaint))

    async def explain(
        self,
        messages: Iterable[Message],
        files: Attachments,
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
        elif self.blames_length:
            advice = "The chat is too long for the model. Trim its messages in prepare_step."
        elif _NO_TOOLS.search(complaint):
            advice = "Turn on tool calling in the server, or pick a model that has it."
        elif BAD_ORDER.search(complaint):
            advice = "It refuses the order of this chat's messages. Edit one, or start a new chat."
        elif self._is_transient():
            advice, retryable = "It may work later.", True
        else:
            advice = f"Check {name} and the settings."
        what = "reported an error" if status == 200 else f"answered {status}"
        said = await _censor(complaint, itertools.chain([secrets], _private_text(messages, files)))
        return ModelError(
            f"{server} {what}. {advice}" + (f" It said: {said}" if said else ""),
            retryable=retryable,
            retry_after=self.retry_after,
        )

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


def _private_text(messages: Iterable[Message], files: Attachments) -> Iterator[str]:
    """Yield the conversation's text in pieces, which may end within a word."""
    for message in messages:
        for item in files.content(message):
            if isinstance(item, Media):
                yield f"\n{item.filename} {item.url[:_READ]}"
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
