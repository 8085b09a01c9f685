"""How each chunk moves a tool part from one state to the next."""

from attrs import evolve

from .chunks import Chunk
from .codec import JsonObject
from .messages import Approval, ToolPart
from .partial_json import parse_partial
from .records import UNSET
from .tool_chunks import (
    CallChunk,
    ToolApprovalRequest,
    ToolApprovalResponse,
    ToolInputAvailable,
    ToolInputError,
    ToolInputStart,
    ToolOutputAvailable,
    ToolOutputError,
)

_CLEARED: JsonObject = {
    "output": UNSET,
    "raw_input": UNSET,
    "error_text": None,
    "preliminary": None,
    "input_encoding": None,
}


def after(part: ToolPart, chunk: Chunk) -> ToolPart:
    """Return the part as it is once the chunk has been applied."""
    if isinstance(chunk, CallChunk):
        changes = _CLEARED | _transition(part, chunk)
        side = "result" if changes["state"].startswith("output-") else "call"
        kept = _given(
            provider_executed=chunk.provider_executed,
            tool_metadata=chunk.tool_metadata,
            tool_name=getattr(chunk, "tool_name", None),
            **{f"{side}_provider_metadata": chunk.provider_metadata},
        )
        return evolve(part, **changes, **kept)
    if isinstance(chunk, ToolApprovalRequest):
        approval = Approval(
            chunk.approval_id,
            request_reason=chunk.reason,
            is_automatic=chunk.is_automatic or None,
            signature=chunk.signature,
            descriptor=chunk.approval_descriptor,
            input_schema_input=chunk.input_schema_input,
        )
        return evolve(part, state="approval-requested", approval=approval)
    if isinstance(chunk, ToolApprovalResponse):
        asked = part.approval or Approval(chunk.approval_id)
        approval = evolve(asked, approved=chunk.approved, **_given(reason=chunk.reason))
        kept = _given(
            provider_executed=chunk.provider_executed,
            call_provider_metadata=chunk.provider_metadata,
        )
        return evolve(part, state="approval-responded", approval=approval, **kept)
    return evolve(part, state="output-denied")


def with_input_text(part: ToolPart, text: str) -> ToolPart:
    """Fill in a streaming call's input from its deltas so far."""
    if not text and part.raw_input is UNSET:
        return part
    value = text if part.input_encoding == "text" else parse_partial(text)
    return evolve(part, input=value, raw_input=text)


def _transition(part: ToolPart, chunk: CallChunk) -> JsonObject:
    match chunk:
        case ToolInputStart(title=title, input_encoding=encoding):
            return _given(
                state="input-streaming", input=UNSET, title=title, input_encoding=encoding
            )
        case ToolInputAvailable():
            return {"state": "input-available", "input": chunk.input, **_given(title=chunk.title)}
        case ToolInputError():
            return {"state": "output-error", "input": chunk.input, "error_text": chunk.error_text}
        case ToolOutputAvailable(output=output, preliminary=preliminary):
            return {"state": "output-available", "output": output, "preliminary": preliminary}
        case ToolOutputError():
            raw_input = UNSET if part.dynamic else part.raw_input
            return {"state": "output-error", "error_text": chunk.error_text, "raw_input": raw_input}
        case _:
            raise TypeError(f"{type(chunk).__name__} is not a chunk of the protocol")


def _given(**fields: object) -> JsonObject:
    return {name: value for name, value in fields.items() if value is not None}
