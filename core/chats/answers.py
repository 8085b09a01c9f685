"""A client's answers to a paused message: tool results and approval decisions."""

from ..engine.endings import close_call
from ..protocol import notes
from ..protocol.chunks import Chunk, MessageMetadata
from ..protocol.errors import BadRequest, ChunkError, Conflict
from ..protocol.messages import Message, ToolPart
from ..protocol.records import UNSET
from ..protocol.reducer import Reducer
from ..protocol.tool_chunks import Decision, ToolOutputAvailable, ToolOutputError

_EXPIRED = "The user went on before this call was made."


def apply_answers(stored: Message, sent: Message, user: str, *, live: bool) -> tuple[Message, bool]:
    """Copy the answers that `stored` waits for out of `sent`, and say whether the last is now in.

    Nothing else is taken: no input, no new call, no decision that was not asked for. While the
    message is `live`, a call may be too new to be stored, so it is passed over and not refused.
    """
    reducer, answered, stale = Reducer(stored), False, None
    for part in sent.tool_calls:
        call = reducer.call(part.tool_call_id)
        if call is None and live:
            continue
        if part.state == "approval-responded":
            chunk = _decision(call, part)
            if chunk is None:
                stale = Conflict(f"The approval of {part.tool_name} is already decided.")
                continue
            reducer.notes[notes.decided_by(part.tool_call_id)] = user
        elif call and call.is_waiting and part.is_settled:
            chunk = _result(call, part)
        else:
            continue
        try:
            reducer.apply(chunk.frozen())
        except ChunkError as error:
            raise BadRequest(f"The result of {part.tool_name}: {error}") from None
        answered = True
    if stale and not answered:
        raise stale
    return reducer.message, answered and not reducer.waiting


def expire(message: Message) -> Message | None:
    """Close the calls of a paused message as the chat moves on. Gives `None` if it has none."""
    if not (calls := [call for call in message.tool_calls if not call.is_settled]):
        return None
    reducer = Reducer(message)
    for call in calls:
        reducer.apply(close_call(call, _EXPIRED))
    reducer.apply(MessageMetadata({"outcome": "stopped"}))
    return reducer.message


def _decision(call: ToolPart | None, part: ToolPart) -> Chunk | None:
    """Give the decision to record, or `None` if the same one is recorded already."""
    given, asked = part.approval, call and call.approval
    if not (call and given and asked and given.id == asked.id):
        raise Conflict(
            f"approval.id: the server did not ask for this approval of {part.tool_name}."
        )
    if given.approved is None:
        raise BadRequest("approval.approved: missing")
    if call.state == "approval-requested":
        return Decision(asked.id, given.approved, given.reason)
    if asked.approved != given.approved:
        raise Conflict(f"The approval of {part.tool_name} is already decided.")
    return None


def _result(call: ToolPart, part: ToolPart) -> Chunk:
    if call.state == "approval-requested":
        raise Conflict(f"{call.tool_name} waits for a decision, not for a result from the client.")
    if part.state != "output-available":
        return ToolOutputError(call.tool_call_id, part.error_text or "")
    return ToolOutputAvailable(call.tool_call_id, None if part.output is UNSET else part.output)
