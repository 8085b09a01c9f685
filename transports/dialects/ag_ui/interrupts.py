"""Approvals and questions as AG-UI's interrupts, and the replies that a `resume` gives them."""

from ....core.chats.commands import ApprovalReply, ToolReply
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import BadRequest
from ....core.protocol.messages import Message, ToolPart
from ....core.protocol.records import UNSET
from ..questions import question_in

_DECISION = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "reason": {"type": "string"},
        "editedArgs": {"type": "object", "description": "Only for a tool that is editable."},
    },
    "required": ["approved"],
}


def outcome_of(answer: Message) -> JsonObject:
    """Return the `outcome` of a run that has left the answer like this."""
    waiting = [call for call in answer.tool_calls if call.is_waiting]
    if interrupts := [_interrupt(call) for call in waiting if interrupt_id(call)]:
        return {"type": "interrupt", "interrupts": interrupts}
    pending = [call.tool_call_id for call in waiting]
    return {"type": "success"} | ({"pendingToolCallIds": pending} if pending else {})


def interrupt_id(call: ToolPart) -> str | None:
    """Return the id of a call's interrupt, or `None` if it waits for a plain result, if any."""
    if call.approval and not (call.is_waiting and call.approval.approved):
        return call.approval.id
    return call.tool_call_id if question_in(call) else None


def read_reply(
    call: ToolPart, is_cancelled: bool, payload: Json, shown_input: Json
) -> ApprovalReply | ToolReply:
    """Return the reply that a `resume` entry gives. `shown_input` is the input in the client."""
    call_id = call.tool_call_id
    if call.approval is None:
        return (
            ToolReply(call_id, None, "Cancelled.") if is_cancelled else ToolReply(call_id, payload)
        )
    if is_cancelled:
        return ApprovalReply(call_id, call.approval.id, False)
    match payload:
        case {"approved": bool(approved)} if isinstance(payload.get("reason") or "", str):
            edited = payload.get("editedArgs")
            if edited is None or edited.__class__ is dict:
                given = shown_input if edited is None else edited
                reason = payload.get("reason") or None
                return ApprovalReply(
                    call_id, call.approval.id, approved, reason, given if approved else UNSET
                )
        case _:
            pass
    raise BadRequest(
        f"resume: the payload for {call.tool_name} is an object with approved (true or false), "
        "and optionally reason (a string) and editedArgs (an object)."
    )


def _interrupt(call: ToolPart) -> JsonObject:
    if call.approval is None and (question := question_in(call)):
        reason, (message, schema) = "input_required", question
    else:
        asked = call.approval and call.approval.request_reason
        reason, message, schema = "tool_call", asked or f"Allow {call.tool_name}?", _DECISION
    names = {"id": interrupt_id(call), "toolCallId": call.tool_call_id}
    return names | {"reason": reason, "message": message, "responseSchema": schema}
