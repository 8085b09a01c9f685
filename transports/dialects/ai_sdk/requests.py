"""Reads a request of `useChat`."""

from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from ....core.chats.admission import SendRequest
from ....core.engine.limits import Limits
from ....core.protocol.codec import JsonObject
from ....core.protocol.errors import BadRequest
from ...requests import ChatRequest, Id, read_fields


class _Message(TypedDict):
    """The stock client resends the whole chat, and a dict is cheaper to check than a model."""

    id: Id
    role: Literal["system", "user", "assistant"]
    parts: list[Any]


class _Send(ChatRequest):
    messages: Annotated[list[_Message], Field(min_length=1, fail_fast=True)]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: Id | None = None


def read_send(value: JsonObject, limits: Limits, body: JsonObject | None = None) -> SendRequest:
    """Validate a send. Without `body`, the keys that are not the protocol's make it up."""
    fields = read_fields(_Send, value)
    for index, message in enumerate(fields.messages):
        if message["role"] == "system":
            raise BadRequest(f"messages[{index}].role: a client may not send a system message")
    if body is None:
        body = {
            k: v for k, v in value.items() if k not in ("id", "messages", "trigger", "messageId")
        }
    regenerate = fields.trigger == "regenerate-message"
    return SendRequest(fields.id, value["messages"], regenerate, fields.message_id, body, limits)
