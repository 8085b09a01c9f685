"""What a chunk is, and the chunks that frame a message, its steps, its text and its reasoning."""

from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal, Self, TypeVar

import attrs

from . import codec
from .codec import Json, JsonObject
from .errors import ChunkError, JSONError
from .records import ProviderMetadata, Record
from .shapes import Citation, RunningToolResult

Item = TypeVar("Item")
FinishReason = Literal[
    "stop", "length", "content-filter", "tool-calls", "error", "interrupted", "other"
]

_DEEPEST = 90
"""Clients send a message back with every request, where it has to stay within `Limits.nesting`."""


@attrs.frozen
class Chunk(Record):
    """One event of a stream."""

    _json: bytes | None = attrs.field(default=None, init=False, eq=False, repr=False)

    @property
    def json(self) -> bytes:
        """The chunk as one line of JSON. For a written chunk it is made once."""
        return self._json or self.frozen().json

    def frozen(self) -> Self:
        """Check the chunk and return one that later changes to its payload cannot reach.

        Raises `ChunkError` if a client would reject it.
        """
        if self._json is not None:
            return self
        try:
            encoded, wire = checked_snapshot(self.to_wire())
            frozen = self.from_wire(wire)
        except (ChunkError, JSONError) as error:
            raise ChunkError(f"{type(self).__name__}: {error}") from error
        object.__setattr__(frozen, "_json", encoded)
        return frozen


def checked_snapshot(wire: JsonObject) -> tuple[bytes, JsonObject]:
    """Do as `codec.snapshot`, and raise `ChunkError` for JSON that a client would reject."""
    encoded, copy = codec.snapshot(wire)
    may_be_deep = encoded.count(b"{") + encoded.count(b"[") > _DEEPEST
    if may_be_deep or b'"__proto__"' in encoded or b'"prototype"' in encoded:
        for depth, level in enumerate(codec.levels(copy)):
            if depth == _DEEPEST:
                raise ChunkError(f"it is nested more than {_DEEPEST} deep")
            if any(map(_touches_prototype, level)):
                raise ChunkError("the client rejects the keys __proto__ and constructor.prototype")
    return encoded, copy


def _touches_prototype(item: Json) -> bool:
    return item.__class__ is dict and (
        "__proto__" in item
        or (item.get("constructor").__class__ is dict and "prototype" in item["constructor"])
    )


@attrs.frozen
class Start(Chunk):
    """Opens the message. A run writes its own and keeps only the metadata of any other."""

    TYPE = "start"
    message_id: str | None = None
    message_metadata: Json = None


@attrs.frozen
class Finish(Chunk):
    """Ends a stream that ran to its end."""

    TYPE = "finish"
    finish_reason: FinishReason | None = None
    message_metadata: Json = None


@attrs.frozen
class Abort(Chunk):
    """Ends a stream that was stopped."""

    TYPE = "abort"
    reason: str | None = None


@attrs.frozen
class Error(Chunk):
    """Ends a stream that failed. Clients show the text."""

    TYPE = "error"
    error_text: str


Ending = Finish | Abort | Error
"""The last chunk of a stream. Each stream has exactly one."""


@attrs.frozen
class MessageMetadata(Chunk):
    """Merges deeply into the message's metadata."""

    TYPE = "message-metadata"
    message_metadata: Json


@attrs.frozen
class StartStep(Chunk):
    """Begins a step: one model call and its tools."""

    TYPE = "start-step"


@attrs.frozen
class FinishStep(Chunk):
    """Ends a step."""

    TYPE = "finish-step"
    running_tool_results: list[RunningToolResult] | None = None
    late_tool_call_ids: list[str] | None = None


@attrs.frozen
class ResetStep(Chunk):
    """Takes back the parts of the current step."""

    TYPE = "reset-step"


@attrs.frozen
class Delta(Chunk):
    """More of an open part. There is one for each token, so it skips the generic conversions."""

    KEYS: ClassVar[tuple[str, str]] = ("id", "delta")
    id: str
    delta: str
    provider_metadata: ProviderMetadata | None = None

    @property
    def json(self) -> bytes:
        if (encoded := self._json) is None:
            if self.provider_metadata is not None:
                return self.frozen().json
            id_key, delta_key = self.KEYS
            encoded = codec.dumps({"type": self.TYPE, id_key: self.id, delta_key: self.delta})
            object.__setattr__(self, "_json", encoded)
        return encoded

    def frozen(self) -> Self:
        if self.provider_metadata is None and self.id.__class__ is self.delta.__class__ is str:
            return self
        return super().frozen()

    def to_wire(self) -> JsonObject:
        id_key, delta_key = self.KEYS
        wire: JsonObject = {"type": self.TYPE, id_key: self.id, delta_key: self.delta}
        if self.provider_metadata is not None:
            wire["providerMetadata"] = self.provider_metadata
        return wire


@attrs.frozen
class TextStart(Chunk):
    """Opens a text part."""

    TYPE = "text-start"
    id: str
    provider_metadata: ProviderMetadata | None = None


class TextDelta(Delta):
    """More text."""

    __slots__ = ()
    TYPE = "text-delta"


@attrs.frozen
class TextEnd(Chunk):
    """Closes a text part."""

    TYPE = "text-end"
    id: str
    provider_metadata: ProviderMetadata | None = None
    citations: list[Citation] | None = None


@attrs.frozen
class ReasoningStart(Chunk):
    """Opens a reasoning part."""

    TYPE = "reasoning-start"
    id: str
    provider_metadata: ProviderMetadata | None = None


class ReasoningDelta(Delta):
    """More reasoning."""

    __slots__ = ()
    TYPE = "reasoning-delta"


@attrs.frozen
class ReasoningEnd(Chunk):
    """Closes a reasoning part."""

    TYPE = "reasoning-end"
    id: str
    provider_metadata: ProviderMetadata | None = None


START_STEP, FINISH_STEP = StartStep().frozen(), FinishStep().frozen()
"""Every step writes these, so they are checked and encoded once."""


def join_deltas(items: Iterable[Item]) -> Iterator[Item | Delta]:
    """Join consecutive deltas of the same part into one. All else passes as it is."""
    row: list[Delta] = []
    for item in items:
        if isinstance(item, Delta) and item.provider_metadata is None:
            if row and (item.id != row[0].id or item.TYPE != row[0].TYPE):
                yield _joined(row)
            row.append(item)
            continue
        if row:
            yield _joined(row)
        yield item
    if row:
        yield _joined(row)


def _joined(row: list[Delta]) -> Delta:
    first = row[0]
    if len(row) > 1:
        first = type(first)(first.id, codec.join_text([chunk.delta for chunk in row]))
    row.clear()
    return first
