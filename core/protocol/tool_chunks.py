"""The chunks of a tool call: its input, its approval and its output."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import attrs

from .chunks import Chunk, Delta
from .codec import Json, JsonObject
from .errors import ChunkError
from .records import UNSET, ProviderMetadata


@attrs.frozen
class CallChunk(Chunk):
    """What input and output chunks share.

    `provider_executed` keeps the client from running the tool. `dynamic` marks a tool that the
    front end has no type for.
    """

    tool_call_id: str
    provider_executed: bool | None = attrs.field(default=None, kw_only=True)
    dynamic: bool | None = attrs.field(default=None, kw_only=True)
    provider_metadata: ProviderMetadata | None = attrs.field(default=None, kw_only=True)
    tool_metadata: JsonObject | None = attrs.field(default=None, kw_only=True)


@attrs.frozen
class ToolInputStart(CallChunk):
    """Opens a call whose input is streamed."""

    TYPE = "tool-input-start"
    tool_name: str
    title: str | None = None
    input_encoding: Literal["json", "text"] | None = None


class ToolInputDelta(Delta):
    """More of a call's input. `id` is the tool call's."""

    __slots__ = ()
    TYPE = "tool-input-delta"
    KEYS = ("toolCallId", "inputTextDelta")

    @classmethod
    def from_wire(cls, wire: Mapping[str, Any]) -> Self:
        for key in cls.KEYS:
            if not isinstance(wire.get(key), str):
                raise ChunkError(f"{key}: expected a string")
        return cls(*(wire[key] for key in cls.KEYS))

    @classmethod
    def wire_keys(cls) -> set[str]:
        return {"type", *cls.KEYS}


@attrs.frozen
class ToolInputAvailable(CallChunk):
    """Gives a call's whole input. It needs no start."""

    TYPE = "tool-input-available"
    tool_name: str
    input: Json
    title: str | None = None


@attrs.frozen
class ToolInputError(CallChunk):
    """Ends a call whose input cannot be used."""

    TYPE = "tool-input-error"
    tool_name: str
    input: Json
    error_text: str
    title: str | None = None


@attrs.frozen
class ToolOutputAvailable(CallChunk):
    """Gives a call's result. A `preliminary` one is replaced by the next."""

    TYPE = "tool-output-available"
    output: Json
    preliminary: bool | None = None


@attrs.frozen
class ToolOutputError(CallChunk):
    """Ends a call that failed."""

    TYPE = "tool-output-error"
    error_text: str


@attrs.frozen
class ToolOutputDenied(Chunk):
    """Ends a call that was not approved."""

    TYPE = "tool-output-denied"
    tool_call_id: str


@attrs.frozen
class ToolApprovalRequest(Chunk):
    """Asks the user whether a call may run."""

    TYPE = "tool-approval-request"
    tool_call_id: str
    approval_id: str
    signature: str | None = None
    approval_descriptor: Json = None
    input_schema_input: Json = UNSET
    reason: str | None = None
    is_automatic: bool | None = None


@attrs.frozen
class ToolApprovalResponse(Chunk):
    """Answers an approval request."""

    TYPE = "tool-approval-response"
    approval_id: str
    approved: bool
    reason: str | None = None
    provider_executed: bool | None = None
    provider_metadata: ProviderMetadata | None = None


class SettledInput(ToolInputAvailable):
    """The input of a call that has its result, as a replay tells it. No client may run it again."""

    __slots__ = ()


class Decision(ToolApprovalResponse):
    """A user's answer, as a replay tells it.

    No handler wrote it and `ai` 6 rejects it, so a writer that may face that client leaves it out.
    """

    __slots__ = ()


ToolInput = ToolInputStart | ToolInputAvailable | ToolInputError
ToolOutput = ToolOutputAvailable | ToolOutputError
