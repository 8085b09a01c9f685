"""Reads what clients send. Each fault is a `Refusal` that names the field."""

import itertools
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from pydantic.alias_generators import to_camel

from ..core.engine.limits import Limits
from ..core.protocol import codec
from ..core.protocol.codec import Json, JsonObject
from ..core.protocol.errors import BadRequest, JSONError, TooLarge, explain_invalid

Id = Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=r"^\P{Cc}*$")]
_Cursor = Annotated[str, StringConstraints(max_length=300, pattern=r"^([0-9]{1,16}:\P{Cc}+)?$")]
_SEND_LESS = (
    "The server keeps the history, so send only the last message: "
    "in prepareSendMessagesRequest, pass messages.slice(-1)."
)


class Incoming(BaseModel):
    """A request's fields, in camelCase. Unknown ones are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


Fields = TypeVar("Fields", bound=Incoming)


class ChatRequest(Incoming):
    """Names a chat."""

    id: Id


class ListRequest(Incoming):
    """Asks for a page of chats."""

    limit: Annotated[int, Field(ge=1, le=200)] = 50
    cursor: _Cursor | None = None


def too_large(limits: Limits) -> TooLarge:
    """Give the refusal for a request or frame past the size limit."""
    return TooLarge(f"The request is past {limits.describe('request_size')}. {_SEND_LESS}")


def read_object(raw: bytes | bytearray | str, limits: Limits) -> JsonObject:
    """Decode a request or frame. What would be costly to decode is refused before that."""
    if isinstance(raw, str):
        raw = raw.encode(errors="surrogatepass")
    if len(raw) > limits.request_size:
        raise too_large(limits)
    if b"\0" in raw:
        raise BadRequest("The request is unreadable: it has NUL bytes. Send JSON in UTF-8.")
    if _has_more_values(raw, limits.request_values):
        raise TooLarge(f"The request is past {limits.describe('request_values')}. {_SEND_LESS}")
    try:
        value = codec.loads(raw)
    except JSONError as error:
        raise BadRequest(f"The request is unreadable: {error}") from None
    if value.__class__ is not dict:
        raise BadRequest("The request must be a JSON object.")
    if any(itertools.islice(codec.levels(value), limits.nesting, None)):
        raise BadRequest(f"The request is nested past {limits.describe('nesting')}.")
    return value


def read_fields(kind: type[Fields], value: Json) -> Fields:
    """Validate a decoded request."""
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise BadRequest(explain_invalid(error)) from None


def _has_more_values(raw: bytes | bytearray, limit: int) -> bool:
    """Count JSON values by the marks before them. Two bytes of text can take 100 once decoded."""
    if len(raw) <= limit or _count_marks(raw) <= limit:
        return False
    # The marks inside strings do not count. A value has at most two strings, with its key.
    text = bytes(raw).replace(b"\\\\", b"").replace(b'\\"', b"")
    return text.count(b'"') > 4 * limit or _count_marks(b"".join(text.split(b'"')[::2])) > limit


def _count_marks(text: bytes | bytearray) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")
