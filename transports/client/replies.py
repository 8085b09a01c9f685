"""What a client can say to a call that waits. `Client.reply` sends it."""

from ...core.protocol.codec import Json
from ...core.protocol.errors import UsageError
from ...core.protocol.messages import ToolPart
from ...core.protocol.tool_chunks import ToolApprovalResponse, ToolOutputAvailable, ToolOutputError

Reply = ToolApprovalResponse | ToolOutputAvailable | ToolOutputError


def approve(call: ToolPart) -> Reply:
    """Let a call run."""
    return ToolApprovalResponse(_approval_id(call), True)


def deny(call: ToolPart, reason: str | None = None) -> Reply:
    """Refuse a call. The model sees the reason."""
    return ToolApprovalResponse(_approval_id(call), False, reason)


def tool_result(call: ToolPart, output: Json) -> Reply:
    """Give a client tool's result."""
    return ToolOutputAvailable(call.tool_call_id, output)


def tool_error(call: ToolPart, text: str) -> Reply:
    """Say that a client tool failed. The model sees the text."""
    return ToolOutputError(call.tool_call_id, text)


def _approval_id(call: ToolPart) -> str:
    if call.approval is None:
        raise UsageError(f"{call.tool_name} asked for no approval. A client tool takes a result.")
    return call.approval.id
