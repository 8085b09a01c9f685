"""Raw chunks: JSON objects from other frameworks, other nodes and the journal."""

from collections.abc import Mapping
from typing import Any

from . import chunks, tool_chunks
from .chunks import Chunk
from .content import CONTENT, Data
from .errors import ChunkError

RawChunk = Mapping[str, Any]

_KINDS: dict[str, type[Chunk]] = {
    kind.TYPE: kind
    for kind in (
        chunks.Start,
        chunks.Finish,
        chunks.Abort,
        chunks.Error,
        chunks.MessageMetadata,
        chunks.StartStep,
        chunks.FinishStep,
        chunks.ResetStep,
        chunks.TextStart,
        chunks.TextDelta,
        chunks.TextEnd,
        chunks.ReasoningStart,
        chunks.ReasoningDelta,
        chunks.ReasoningEnd,
        tool_chunks.ToolInputStart,
        tool_chunks.ToolInputDelta,
        tool_chunks.ToolInputAvailable,
        tool_chunks.ToolInputError,
        tool_chunks.ToolOutputAvailable,
        tool_chunks.ToolOutputError,
        tool_chunks.ToolOutputDenied,
        tool_chunks.ToolApprovalRequest,
        tool_chunks.ToolApprovalResponse,
        *CONTENT.values(),
    )
}


def parse_chunk(raw: RawChunk) -> Chunk:
    """Read a chunk's JSON object. A `ChunkError` names the field at fault."""
    name = raw.get("type") if hasattr(raw, "get") else None
    if not isinstance(name, str):
        raise ChunkError(f"Expected a chunk, or a dict with a type; got {type(raw).__name__}.")
    kind = Data if name.startswith("data-") else _KINDS.get(name)
    if kind is None:
        raise ChunkError(f"type: {name!r} is not a chunk of the UI message stream")
    if unknown := raw.keys() - kind.wire_keys():
        raise ChunkError(f"{name}: unknown field {min(map(str, unknown))!r}")
    try:
        return kind.from_wire(raw)
    except ChunkError as error:
        raise ChunkError(f"{name}: {error}") from None


def freeze(chunk: Chunk | RawChunk) -> Chunk:
    """Turn what was passed to a `write` into a checked chunk that can no longer change."""
    return (chunk if isinstance(chunk, Chunk) else parse_chunk(chunk)).frozen()


def freeze_transient(data: object) -> Data:
    """Do the same for what was passed to a `write_transient`."""
    if not isinstance(data, Data):
        raise ChunkError(f"write_transient takes only Data, not {type(data).__name__}.")
    return data.as_transient()
