"""How a stream ends: what is closed first, and which chunk comes last."""

import itertools
from collections.abc import Iterator
from typing import Literal

from ..protocol.chunks import (
    Abort,
    Chunk,
    Ending,
    Error,
    Finish,
    FinishStep,
    ReasoningEnd,
    StartStep,
    TextDelta,
    TextEnd,
)
from ..protocol.codec import JsonObject
from ..protocol.messages import Message, StepStartPart, ToolPart
from ..protocol.records import UNSET
from ..protocol.reducer import OpenPart, Reducer
from ..protocol.tool_chunks import ToolInputDelta, ToolInputError, ToolOutputDenied, ToolOutputError

Outcome = Literal["completed", "paused", "stopped", "failed", "interrupted"]

CALL_INTERRUPTED = "The call was interrupted before it gave a result."
RUN_INTERRUPTED = "The answer was interrupted because the server stopped."


def close_text(part: OpenPart) -> Chunk:
    """Give the chunk that ends a text or reasoning part."""
    kind, part_id = part
    return TextEnd(part_id) if kind is TextDelta else ReasoningEnd(part_id)


def close_call(call: ToolPart, reason: str = CALL_INTERRUPTED) -> Chunk:
    """Give the chunk that settles a call which will get no result."""
    call_id, dynamic = call.tool_call_id, call.dynamic or None
    if call.state == "input-streaming":
        text = "" if call.raw_input is UNSET else call.raw_input
        return ToolInputError(
            call_id, call.tool_name, text, reason, dynamic=dynamic, provider_executed=True
        )
    if call.approval and call.approval.approved is False:
        return ToolOutputDenied(call_id)
    return ToolOutputError(call_id, reason, dynamic=dynamic)


def closing_chunks(reducer: Reducer, *, paused: bool) -> Iterator[Chunk]:
    """Give the chunks that leave nothing open, apart from the calls that a pause waits for."""
    message, in_step = reducer.message, reducer.in_step
    yield from [close_text(part) for part in reducer.open if part[0] is not ToolInputDelta]
    for call in message.tool_calls:
        # During a pause, a decision that is in waits for the others.
        if not call.is_settled and not (paused and _waits(call)):
            yield close_call(call)
    if in_step:
        yield FinishStep()
    if not paused and _last_step_has_calls(message):
        # The client resubmits a message whose last step holds only finished calls.
        yield StartStep()
        yield FinishStep()


def ending_for(metadata: JsonObject) -> Ending:
    """Give the last chunk of the run that left this metadata."""
    match metadata.get("outcome"):
        case "stopped":
            return Abort()
        case "failed" | "interrupted":
            return Error(metadata["errorText"])
        case _:
            return Finish(metadata.get("finishReason"))


def _waits(call: ToolPart) -> bool:
    return call.is_waiting or call.state == "approval-responded"


def _last_step_has_calls(message: Message) -> bool:
    step = itertools.takewhile(lambda p: not isinstance(p, StepStartPart), reversed(message.parts))
    return any(isinstance(part, ToolPart) for part in step)
