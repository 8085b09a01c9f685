"""How a stream ends: what is closed first, and which chunk comes last."""

import itertools
from collections.abc import Iterator
from typing import Literal

from attrs import evolve

from ..protocol import notes
from ..protocol.chunks import (
    FINISH_STEP,
    START_STEP,
    Abort,
    Chunk,
    Ending,
    Error,
    Finish,
    ReasoningEnd,
    TextDelta,
    TextEnd,
)
from ..protocol.codec import JsonObject
from ..protocol.messages import Message, StepStartPart, ToolPart
from ..protocol.raw import parse_chunk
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
CALL_IN_FLIGHT = f"{CALL_INTERRUPTED} It may have taken effect."
ON_HOLD = "This call has no result yet, because the run paused for the user's answer."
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


def settle_call(reducer: Reducer, call: ToolPart) -> Chunk:
    """Return the chunk that ends a call which was cut off, with its result if that is on record."""
    call_id = call.tool_call_id
    if result := reducer.notes.get(notes.unshown(call_id)):
        return parse_chunk(result | ({"dynamic": True} if call.dynamic else {}))
    if (text := reducer.input_text(call_id)) is not None:
        return close_call(evolve(call, raw_input=text))
    is_running = call.state != "input-streaming" and (call.provider_executed or call.preliminary)
    in_flight = is_running or notes.started(call_id) in reducer.notes
    return close_call(call, CALL_IN_FLIGHT if in_flight else CALL_INTERRUPTED)


def closing_chunks(reducer: Reducer, *, paused: bool) -> Iterator[Chunk]:
    """Yield the chunks that leave nothing open, apart from the calls that a pause waits for.

    Apply each to the reducer before taking the next.
    """
    in_step = reducer.in_step
    for kind, part_id in list(reducer.open):
        call = reducer.call(part_id) if kind is ToolInputDelta else None
        yield settle_call(reducer, call) if call else close_text((kind, part_id))
    message = reducer.message
    for call in message.tool_calls:
        is_on_hold = notes.on_hold(call.tool_call_id) in message.notes
        # During a pause, a decision that is in waits for the others.
        if not call.is_settled and not (paused and (_waits(call) or is_on_hold)):
            yield settle_call(reducer, call)
    last_calls = last_step_calls(message)
    for call in last_calls if paused else ():
        if notes.on_hold(call.tool_call_id) in message.notes:
            # An open call in the last step would keep the client from sending its answers.
            yield close_call(call, ON_HOLD)
        elif call.state == "output-denied" and not call.provider_executed:
            yield from _set_aside(call)
    if in_step:
        yield FINISH_STEP
    if last_calls and not paused:
        # The client resubmits a message whose last step holds only finished calls.
        yield START_STEP
        yield FINISH_STEP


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
