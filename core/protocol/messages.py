"""UI messages and their parts."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import attrs

from .codec import Json, JsonObject
from .content import CONTENT, Content, Data
from .errors import ChunkError
from .records import UNSET, ProviderMetadata, Record
from .shapes import Citation, RunningToolResult

Role = Literal["system", "user", "assistant"]
ToolState = Literal[
    "input-streaming",
    "input-available",
    "approval-requested",
    "approval-responded",
    "output-available",
    "output-error",
    "output-denied",
]


def new_id() -> str:
    """Make an id that cannot be guessed."""
    return secrets.token_hex(10)


@attrs.frozen
class TextPart(Record):
    """Text, from a user or a model."""

    TYPE = "text"
    text: str
    state: Literal["streaming", "done"] | None = None
    provider_metadata: ProviderMetadata | None = None
    citations: list[Citation] | None = None


@attrs.frozen
class ReasoningPart(Record):
    """A model's reasoning. Its signature, if any, is in `provider_metadata`."""

    TYPE = "reasoning"
    text: str
    state: Literal["streaming", "done"] | None = None
    provider_metadata: ProviderMetadata | None = None
    id: str | None = None


@attrs.frozen
class StepStartPart(Record):
    """The boundary before a step."""

    TYPE = "step-start"
    running_tool_results: list[RunningToolResult] | None = None
    late_tool_call_ids: list[str] | None = None


@attrs.frozen
class Approval(Record):
    """A request for approval, and the decision once `approved` is set.

    `reason` is the user's, and `request_reason` says why approval was asked for. The other fields
    are the AI SDK's, and are passed on as they are.
    """

    id: str
    approved: bool | None = None
    reason: str | None = None
    request_reason: str | None = None
    is_automatic: bool | None = None
    signature: str | None = None
    descriptor: Json = None
    input_schema_input: Json = UNSET


@attrs.frozen
class ToolPart(Record):
    """A tool call and what has become of it. `input` and `output` are `UNSET` until known."""

    tool_call_id: str
    tool_name: str
    state: ToolState
    input: Json = UNSET
    output: Json = UNSET
    error_text: str | None = None
    approval: Approval | None = None
    dynamic: bool = False
    provider_executed: bool | None = None
    preliminary: bool | None = None
    raw_input: Json = UNSET
    input_encoding: Literal["json", "text"] | None = None
    title: str | None = None
    tool_metadata: JsonObject | None = None
    call_provider_metadata: ProviderMetadata | None = None
    result_provider_metadata: ProviderMetadata | None = None

    @property
    def is_settled(self) -> bool:
        """Whether the call has its final result."""
        return self.state.startswith("output-") and not self.preliminary

    @property
    def is_waiting(self) -> bool:
        """Whether the client owes a decision or a result."""
        return self.state == "approval-requested" or (
            self.state == "input-available" and not self.provider_executed
        )

    def to_wire(self) -> JsonObject:
        wire = Record.to_wire(self)
        dynamic = wire.pop("dynamic", False)
        if self.approval:
            wire["approval"] = self.approval.to_wire()
        return {"type": "dynamic-tool" if dynamic else f"tool-{wire.pop('toolName')}", **wire}

    @classmethod
    def from_wire(cls, wire: Mapping[str, Any]) -> Self:
        fields = {**wire, "dynamic": wire["type"] == "dynamic-tool"}
        if not fields["dynamic"]:
            fields["toolName"] = wire["type"].removeprefix("tool-")
        if wire.get("approval").__class__ is dict:
            try:
                fields["approval"] = Approval.from_wire(wire["approval"])
            except ChunkError as error:
                raise ChunkError(f"approval.{error}") from None
        return super().from_wire(fields)


Said = TextPart | ReasoningPart | ToolPart
"""The parts of an answer that a model is shown again."""
Part = Said | StepStartPart | Content

_PARTS: dict[str, type[Part]] = {
    "text": TextPart,
    "reasoning": ReasoningPart,
    "step-start": StepStartPart,
    "dynamic-tool": ToolPart,
    **CONTENT,
}
_PREFIXES: dict[str, type[Part]] = {"tool-": ToolPart, "data-": Data}


def _as_tuple(parts: Iterable[Part]) -> tuple[Part, ...]:
    return tuple(parts)


@attrs.frozen
class Message:
    """One turn of a chat. An assistant's message spans all the steps of its turn.

    `metadata` is the JSON that clients see, such as an answer's `outcome` and `usage`. `author` (a
    user's id) and `notes` (what agents remember about this message) are stored beside it and never
    sent to a client.
    """

    id: str
    role: Role
    parts: tuple[Part, ...] = attrs.field(default=(), converter=_as_tuple)
    metadata: Json = None
    author: str | None = attrs.field(default=None, eq=False, kw_only=True)
    notes: Mapping[str, Json] = attrs.field(factory=JsonObject, eq=False, repr=False, kw_only=True)

    @classmethod
    def user(cls, text: str) -> Self:
        """Make a user's message of one text part."""
        return cls(new_id(), "user", (TextPart(text),))

    @property
    def text(self) -> str:
        """The text parts, with a blank line between them."""
        return "\n\n".join(part.text for part in self.parts if isinstance(part, TextPart))

    @property
    def tool_calls(self) -> list[ToolPart]:
        """The tool parts, in order."""
        return [part for part in self.parts if isinstance(part, ToolPart)]

    def to_wire(self) -> JsonObject:
        """Return the message as a client holds it."""
        wire: JsonObject = {"id": self.id, "role": self.role}
        if self.metadata is not None:
            wire["metadata"] = self.metadata
        wire["parts"] = [part.to_wire() for part in self.parts]
        return wire

    @classmethod
    def from_wire(
        cls, wire: JsonObject, author: str | None = None, notes: JsonObject | None = None
    ) -> Self:
        """Read a UI message. A `ChunkError` names the part and field at fault."""
        for key in ("id", "role", "parts"):
            if key not in wire:
                raise ChunkError(f"{key}: missing. A UI message has an id, a role and parts.")
        parts: list[Part] = []
        try:
            for part in wire["parts"]:
                parts.append(_parse_part(part))
        except ChunkError as error:
            raise ChunkError(f"parts[{len(parts)}].{error}") from None
        metadata = wire.get("metadata")
        return cls(wire["id"], wire["role"], parts, metadata, author=author, notes=notes or {})


def call_ids_in(message: Message) -> list[str]:
    """Return the ids of a message's tool calls."""
    return [part.tool_call_id for part in message.parts if isinstance(part, ToolPart)]


def _parse_part(wire: Json) -> Part:
    name = wire.get("type") if wire.__class__ is dict else None
    if not isinstance(name, str):
        raise ChunkError("type: expected a string")
    kind = _PARTS.get(name) or _PREFIXES.get(name[:5])
    if kind is None:
        raise ChunkError(f"type: {name[:60]!r} is not a kind of part")
    return kind.from_wire(wire)
