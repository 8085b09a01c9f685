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
from ..protocol.tool_chunks import (
    ToolInputAvailable,
    ToolInputDelta,
    ToolInputError,
    ToolOutputDenied,
    ToolOutputError,
)

Outcome = Literal["completed", "paused", "stopped", "failed", "interrupted"]

CALL_INTERRUPTED = "The call was interrupted before it gave a result."
RUN_INTERRUPTED = "The answer was interrupted because the server stopped."


def close_text(part: OpenPart) -> Chunk:
    """Return the chunk that ends a text or reasoning part."""
    kind, part_id = part
    return TextEnd(part_id) if kind is TextDelta else ReasoningEnd(part_id)


def close_call(call: ToolPart, reason: str = CALL_INTERRUPTED) -> Chunk:
    """Return the chunk that settles a call which will get no result."""
    call_id, dynamic = call.tool_call_id, call.dynamic or None
    if call.state == "input-streaming":
        text = "" if call.raw_input is UNSET else call.raw_input
        return ToolInputError(
            call_id, call.tool_name, text, reason, dynamic=dynamic, provider_executed=True
        )
    if call.approval and call.approval.approved is False:
        return ToolOutputDenied(call_id)
    # The mark keeps a replay from making the client run a call that was given up.
    return ToolOutputError(call_id, reason, dynamic=dynamic, provider_executed=True)


def closing_chunks(reducer: Reducer, *, paused: bool) -> Iterator[Chunk]:
    """Return the chunks that leave nothing open, apart from the calls that a pause waits for."""
    message, in_step = reducer.message, reducer.in_step
    yield from [close_text(part) for part in reducer.open if part[0] is not ToolInputDelta]
    for call in message.tool_calls:
        # During a pause, a decision that is in waits for the others.
        if not call.is_settled and not (paused and _waits(call)):
            yield close_call(call)
    last_calls = last_step_calls(message)
    for call in last_calls if paused else ():
        if call.state == "output-denied" and not call.provider_executed:
            yield from _set_aside(call)
    if in_step:
        yield FinishStep()
    if last_calls and not paused:
        # The client resubmits a message whose last step holds only finished calls.
        yield StartStep()
        yield FinishStep()


def ending_for(metadata: JsonObject) -> Ending:
    """Return the last chunk of the run that left this metadata."""
    match metadata.get("outcome"):
        case "stopped":
            return Abort()
        case "failed" | "interrupted":
            return Error(metadata["errorText"])
        case _:
            return Finish(metadata.get("finishReason"))


def last_step_calls(message: Message) -> list[ToolPart]:
    """Return the calls after the last step boundary, which are all that a client resubmits for."""
    step = itertools.takewhile(lambda p: not isinstance(p, StepStartPart), reversed(message.parts))
    return [part for part in step if isinstance(part, ToolPart)]


def _waits(call: ToolPart) -> bool:
    return call.is_waiting or call.state == "approval-responded"


def _set_aside(denied: ToolPart) -> Iterator[Chunk]:
    """Mark a denied call as the server's, which a denial itself cannot do.

    It shares its step with a call that waits when open text held the step marker back. Unmarked,
    it would keep the client from ever sending its answer.
    """
    call_id, dynamic = denied.tool_call_id, denied.dynamic or None
    yield ToolInputAvailable(
        call_id, denied.tool_name, denied.input, dynamic=dynamic, provider_executed=True
    )
    yield ToolOutputDenied(call_id)
