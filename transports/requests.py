"""Reads what clients send. Each fault is a `Refusal` that names the field."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError
from pydantic.alias_generators import to_camel

from ..core.engine.limits import Limits
from ..core.protocol.codec import Json
from ..core.protocol.errors import BadRequest, TooLarge, explain_invalid

Id = Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=r"^\P{Cc}*$")]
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


def too_large(limits: Limits, limit: str = "request_size") -> TooLarge:
    """Return the refusal for a request or frame that is past this limit."""
    return TooLarge(f"The request is past {limits.describe(limit)}. {_SEND_LESS}")


def read_fields(kind: type[Fields], value: Json) -> Fields:
    """Validate a decoded request."""
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise BadRequest(explain_invalid(error)) from None
