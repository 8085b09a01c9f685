"""Applies a client's replies, which are tool results and decisions, to a paused message."""

from collections.abc import Sequence

from attrs import evolve

from ..engine.endings import close_call
from ..protocol import notes
from ..protocol.chunks import Chunk, MessageMetadata
from ..protocol.codec import Json
from ..protocol.errors import BadRequest, ChunkError, Conflict
from ..protocol.messages import Message, ToolPart
from ..protocol.records import UNSET
from ..protocol.reducer import Reducer
from ..protocol.tool_chunks import (
    Decision,
    ToolInputAvailable,
    ToolOutputAvailable,
    ToolOutputError,
)
from .chat import as_object
from .commands import ApprovalReply, ToolReply

_EXPIRED = "The user went on before this call was made."


def apply_replies(
    paused: Message, replies: Sequence[ApprovalReply | ToolReply], user_id: str, *, is_live: bool
) -> tuple[Message, bool]:
    """Return the message with the replies that it waits for, and whether the last is now in.

    A reply that was given before is passed over, since clients send earlier ones again. While the
    message `is_live`, a call may be too new to be stored, so its reply is passed over too.
    """
    reducer, answered, repeated = Reducer(paused), False, None
    edited: dict[str, Json] = {}
    for reply in replies:
        call = reducer.call(reply.tool_call_id)
        if call is None and is_live:
            continue
        if isinstance(reply, ApprovalReply):
            call = _call_decided_by(reply, call)
            if call.state != "approval-requested":
                repeated = _already_decided(call)
                continue
            reducer.notes[notes.decided_by(call.tool_call_id)] = user_id
        elif call is None or not call.is_waiting:
            continue
        elif call.approval and _gives_value(reply, paused):
            reducer.notes[notes.decided_by(call.tool_call_id)] = user_id
            reducer.apply(Decision(call.approval.id, True).frozen())
            call = evolve(call, state="approval-responded")
        elif user_id != paused.author:
            reducer.notes[notes.answered_by(call.tool_call_id)] = user_id
        try:
            reducer.apply(_as_chunk(reply, call).frozen())
            if reply.input is not UNSET and not _is_same_json(reply.input, call.input):
                edited[call.tool_call_id] = _edited_input(reply, call, paused)
        except ChunkError as error:
            raise BadRequest(f"The reply to {call.tool_name}: {error}") from None
        answered = True
    if repeated and not answered:
        raise repeated
    return with_inputs(reducer.message, edited), answered and not reducer.waiting


def expire(message: Message) -> Message:
    """Close the calls that a message still waits for, as its chat moves on."""
    calls = [call for call in message.tool_calls if not call.is_settled]
    if not calls and as_object(message.metadata).get("outcome") != "paused":
        return message
    reducer = Reducer(message)
    for call in calls:
        reducer.apply(close_call(call, _EXPIRED))
    reducer.apply(MessageMetadata({"outcome": "stopped"}))
    return reducer.message


def _call_decided_by(reply: ApprovalReply, call: ToolPart | None) -> ToolPart:
    if not (call and call.approval and call.approval.id == reply.approval_id):
        raise Conflict("approval.id: the server did not ask for this approval.")
    if call.state != "approval-requested" and call.approval.approved != reply.approved:
        raise _already_decided(call)
    return call


def _gives_value(reply: ToolReply, paused: Message) -> bool:
    """Whether this is an output for an approval that may be answered with one."""
    return reply.error_text is None and notes.takes_value(reply.tool_call_id) in paused.notes


def _already_decided(call: ToolPart) -> Conflict:
    return Conflict(f"The approval of {call.tool_name} is already decided.")


def _as_chunk(reply: ApprovalReply | ToolReply, call: ToolPart) -> Chunk:
    if isinstance(reply, ApprovalReply):
        return Decision(reply.approval_id, reply.approved, reply.reason)
    if call.state == "approval-requested":
        raise Conflict(f"{call.tool_name} waits for a decision, not for a result from the client.")
    if reply.error_text is not None:
        return ToolOutputError(call.tool_call_id, reply.error_text)
    return ToolOutputAvailable(call.tool_call_id, reply.output)


def _edited_input(reply: ApprovalReply | ToolReply, call: ToolPart, paused: Message) -> Json:
    if not paused.notes.get(notes.editable(call.tool_call_id)):
        raise Conflict(
            f"input: this is not the input that {call.tool_name} was called with, and the tool "
            "does not allow it to be changed. Reload the chat."
        )
    return ToolInputAvailable(call.tool_call_id, call.tool_name, reply.input).frozen().input


def with_inputs(message: Message, inputs: dict[str, Json]) -> Message:
    """Return the message with these inputs, which are by the ids of their calls."""
    parts = [
        evolve(part, input=inputs[part.tool_call_id])
        if isinstance(part, ToolPart) and part.tool_call_id in inputs
        else part
        for part in message.parts
    ]
    return evolve(message, parts=parts)


def _is_same_json(first: Json, second: Json) -> bool:
    """Compare as JavaScript would, where all numbers are floats and `true` is not 1."""
    kinds = {first.__class__, second.__class__}
    if kinds == {dict}:
        return first.keys() == second.keys() and all(
            _is_same_json(value, second[key]) for key, value in first.items()
        )
    if kinds == {list}:
        return len(first) == len(second) and all(map(_is_same_json, first, second))
    if kinds <= {int, float}:
        return float(str(first)) == float(str(second))
    return len(kinds) == 1 and first == second
