"""Reads what clients send. Each fault is a `Refusal` that names the field."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from pydantic.alias_generators import to_camel

from ..core.engine.limits import Limits
from ..core.protocol.codec import Json
from ..core.protocol.errors import BadRequest, TooLarge, explain_invalid

Id = Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=r"^\P{Cc}*$")]
MessageCount = Annotated[int, Field(ge=1, lt=2**31)]
_SEND_LESS = (
    "The server keeps the history, so send only the last two messages: "
    "in prepareSendMessagesRequest, pass messages.slice(-2)."
)


class Incoming(BaseModel):
    """A request's fields, in camelCase. Unknown ones are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


Fields = TypeVar("Fields", bound=Incoming)


class ChatRequest(Incoming):
    """Names a chat."""

    id: Id


class JoinRequest(ChatRequest):
    """Asks for a chat's last `limit` messages, and all that happens in it from then on."""

    name: Annotated[str, StringConstraints(max_length=100)] | None = None
    limit: MessageCount | None = None


class RequestTooLarge(TooLarge):
    """Its text tells an AI SDK client how to send less. `reason` is for any other client."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} {_SEND_LESS}")
        self.reason = reason


def too_large(limits: Limits, limit: str = "request_size") -> TooLarge:
    """Return the refusal for a request or frame that is past this limit."""
    return RequestTooLarge(f"The request is past {limits.describe(limit)}.")


def read_fields(kind: type[Fields], value: Json) -> Fields:
    """Validate a decoded request."""
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        raise BadRequest(explain_invalid(error)) from None
