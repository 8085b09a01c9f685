"""How each chunk moves a tool part from one state to the next."""

from typing import TypeVar

from attrs import evolve

from .chunks import Chunk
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

T = TypeVar("T")


def after(part: ToolPart, chunk: Chunk) -> ToolPart:
    """Return the part as it is once the chunk has been applied."""
    if isinstance(chunk, CallChunk):
        return _after_input_or_output(part, chunk)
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
        reason = _latest(asked.reason, chunk.reason)
        return evolve(
            part,
            state="approval-responded",
            approval=evolve(asked, approved=chunk.approved, reason=reason),
            provider_executed=_latest(part.provider_executed, chunk.provider_executed),
            call_provider_metadata=_latest(part.call_provider_metadata, chunk.provider_metadata),
        )
    return evolve(part, state="output-denied")


def with_input_text(part: ToolPart, text: str) -> ToolPart:
    """Fill in a streaming call's input from its deltas so far."""
    if not text and part.raw_input is UNSET:
        return part
    value = text if part.input_encoding == "text" else parse_partial(text)
    return evolve(part, input=value, raw_input=text)


def _after_input_or_output(part: ToolPart, chunk: CallChunk) -> ToolPart:
    """Such a chunk clears what the last state held, and keeps the facts that it does not give."""
    name, title, call_input = part.tool_name, part.title, part.input
    output = raw_input = UNSET
    error_text = preliminary = encoding = None
    match chunk:
        case ToolInputStart():
            state, name, call_input = "input-streaming", chunk.tool_name, UNSET
            title, encoding = _latest(title, chunk.title), chunk.input_encoding
        case ToolInputAvailable():
            state, name, call_input = "input-available", chunk.tool_name, chunk.input
            title = _latest(title, chunk.title)
        case ToolOutputAvailable():
            state, output, preliminary = "output-available", chunk.output, chunk.preliminary
        case ToolInputError():
            state, name, call_input = "output-error", chunk.tool_name, chunk.input
            error_text = chunk.error_text
        case ToolOutputError():
            state, error_text = "output-error", chunk.error_text
            raw_input = UNSET if part.dynamic else part.raw_input
        case _:
            raise TypeError(f"{type(chunk).__name__} is not a chunk of the protocol")
    of_call, of_result = part.call_provider_metadata, part.result_provider_metadata
    if state.startswith("output-"):
        of_result = _latest(of_result, chunk.provider_metadata)
    else:
        of_call = _latest(of_call, chunk.provider_metadata)
    return ToolPart(
        part.tool_call_id,
        name,
        state,
        call_input,
        output,
        error_text,
        approval=part.approval,
        dynamic=part.dynamic,
        provider_executed=_latest(part.provider_executed, chunk.provider_executed),
        preliminary=preliminary,
        raw_input=raw_input,
        input_encoding=encoding,
        title=title,
        tool_metadata=_latest(part.tool_metadata, chunk.tool_metadata),
        call_provider_metadata=of_call,
        result_provider_metadata=of_result,
    )


def _latest(old: T, new: T | None) -> T:
    return old if new is None else new
