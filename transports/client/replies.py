"""What a client can say to a call that waits. `Client.reply` sends it."""

from collections.abc import Iterable

import attrs

from ...core.chats.answers import with_inputs
from ...core.protocol import codec
from ...core.protocol.codec import Json
from ...core.protocol.errors import UsageError
from ...core.protocol.messages import Message, ToolPart
from ...core.protocol.records import UNSET
from ...core.protocol.reducer import Reducer
from ...core.protocol.tool_chunks import ToolApprovalResponse, ToolOutputAvailable, ToolOutputError


@attrs.frozen
class EditedApproval:
    """An approval of a call with another input than the model gave."""

    approval: ToolApprovalResponse
    tool_call_id: str
    input: Json


Reply = ToolApprovalResponse | EditedApproval | ToolOutputAvailable | ToolOutputError


def approve(call: ToolPart, *, input: Json = UNSET) -> Reply:
    """Let a call run. The server takes another `input` only if the tool is editable."""
    approval = ToolApprovalResponse(_approval_id(call), True)
    if input is UNSET:
        return approval
    return EditedApproval(approval, call.tool_call_id, codec.plain(input))


def deny(call: ToolPart, reason: str | None = None) -> Reply:
    """Refuse a call. The model sees the reason."""
    return ToolApprovalResponse(_approval_id(call), False, reason)


def tool_result(call: ToolPart, output: Json) -> Reply:
    """Answer with a client tool's result."""
    return ToolOutputAvailable(call.tool_call_id, output)


def tool_error(call: ToolPart, text: str) -> Reply:
    """Say that a client tool failed. The model sees the text."""
    return ToolOutputError(call.tool_call_id, text)


def with_replies(paused: Message, replies: Iterable[Reply]) -> Message:
    """Return a paused message as the server is to get it back."""
    reducer = Reducer(paused)
    inputs: dict[str, Json] = {}
    for reply in replies:
        if isinstance(reply, EditedApproval):
            inputs[reply.tool_call_id], reply = reply.input, reply.approval
        reducer.apply(reply.frozen())
    return with_inputs(reducer.message, inputs)


def _approval_id(call: ToolPart) -> str:
    if call.approval is None:
        raise UsageError(f"{call.tool_name} asked for no approval. A client tool takes a result.")
    return call.approval.id
