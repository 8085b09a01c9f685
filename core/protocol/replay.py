"""Turns a message back into chunks: a few for each part, however many deltas built it."""

from collections.abc import Iterator, Mapping

from . import notes
from .chunks import (
    Chunk,
    FinishStep,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    Start,
    StartStep,
    TextDelta,
    TextEnd,
    TextStart,
)
from .codec import JsonObject
from .messages import Approval, Message, ReasoningPart, StepStartPart, TextPart, ToolPart
from .records import UNSET
from .tool_chunks import (
    Decision,
    SettledInput,
    ToolApprovalRequest,
    ToolApprovalResponse,
    ToolInputAvailable,
    ToolInputDelta,
    ToolInputError,
    ToolInputStart,
    ToolOutputAvailable,
    ToolOutputDenied,
    ToolOutputError,
)


def replay(
    message: Message, open_ids: Mapping[int, str] | None = None, *, in_step: bool = False
) -> Iterator[Chunk]:
    """Return chunks that build the message, from `start` and with no ending.

    `open_ids` has, by position, the ids under which live deltas will go on. `in_step` leaves the
    last step unfinished.
    """
    yield Start(message.id, message.metadata)
    step: StepStartPart | None = None
    for index, part in enumerate(message.parts):
        part_id = (open_ids or {}).get(index, f"replay-{index}")
        match part:
            case StepStartPart():
                if step:
                    yield _finish(step)
                step = part
                yield StartStep()
            case TextPart():
                yield TextStart(part_id, part.provider_metadata)
                if part.text:
                    yield TextDelta(part_id, part.text)
                if part.state != "streaming":
                    yield TextEnd(part_id, citations=part.citations)
            case ReasoningPart():
                part_id = part_id if part.id is None else part.id
                yield ReasoningStart(part_id, part.provider_metadata)
                if part.text:
                    yield ReasoningDelta(part_id, part.text)
                if part.state != "streaming":
                    yield ReasoningEnd(part_id)
            case ToolPart():
                yield from _call(part, by_user=notes.decided_by(part.tool_call_id) in message.notes)
            case _:
                yield part
    # Clients before 7 forget their open parts at a finish-step, which matters only for its fields.
    if step and (step != StepStartPart() or not (in_step or open_ids)):
        yield _finish(step)


def _finish(step: StepStartPart) -> FinishStep:
    return FinishStep(step.running_tool_results, step.late_tool_call_ids)


def _call(part: ToolPart, *, by_user: bool) -> Iterator[Chunk]:
    call_id, name = part.tool_call_id, part.tool_name
    shared: JsonObject = {
        "provider_executed": part.provider_executed,
        "dynamic": part.dynamic or None,
        "tool_metadata": part.tool_metadata,
    }
    opening: JsonObject = shared | {
        "title": part.title,
        "provider_metadata": part.call_provider_metadata,
    }
    closing: JsonObject = shared | {"provider_metadata": part.result_provider_metadata}
    failed, error_text = part.state == "output-error", part.error_text or ""

    if part.input is UNSET or isinstance(part.raw_input, str):
        yield ToolInputStart(call_id, name, input_encoding=part.input_encoding, **opening)
        if isinstance(part.raw_input, str):
            yield ToolInputDelta(call_id, part.raw_input)
    elif failed and part.result_provider_metadata and _is_bare(part):
        # Only in this form does ai 6.0.0 take provider metadata on a failure.
        yield ToolInputError(call_id, name, part.input, error_text, **closing)
        return
    else:
        kind = SettledInput if part.is_settled else ToolInputAvailable
        yield kind(call_id, name, part.input, **opening)

    if part.approval:
        yield from _approval(call_id, part.approval, by_user=by_user)
    if failed:
        yield ToolOutputError(call_id, error_text, **closing)
    elif part.state == "output-available":
        output = None if part.output is UNSET else part.output
        yield ToolOutputAvailable(call_id, output, part.preliminary, **closing)
    elif part.state == "output-denied":
        yield ToolOutputDenied(call_id)


def _is_bare(part: ToolPart) -> bool:
    return part.approval is part.title is part.call_provider_metadata is None


def _approval(call_id: str, approval: Approval, *, by_user: bool) -> Iterator[Chunk]:
    yield ToolApprovalRequest(
        call_id,
        approval.id,
        approval.signature,
        approval.descriptor,
        approval.input_schema_input,
        approval.request_reason,
        approval.is_automatic,
    )
    if approval.approved is not None:
        kind = Decision if by_user else ToolApprovalResponse
        yield kind(approval.id, approval.approved, approval.reason)
