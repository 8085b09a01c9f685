"""Asks a session's user for what a paused answer needs: a permission, or a filled form."""

from typing import Any

from acp import RequestError, schema
from pydantic import TypeAdapter, ValidationError

from ....core.chats.commands import ApprovalReply, ToolReply
from ....core.protocol.codec import JsonObject
from ....core.protocol.errors import BadRequest
from ....core.protocol.messages import ToolPart
from ..forms import Form
from .connection import Peer
from .content import text_block
from .tool_calls import ToolCalls

_OPTIONS = {
    "allow_once": "Allow",
    "allow_always": "Always allow in this session",
    "reject_once": "Reject",
    "reject_always": "Always reject in this session",
}
_FORM_RESPONSE = TypeAdapter[Any](schema.CreateElicitationResponse)


class Asker:
    """Each method returns the user's reply, or `None` if the user cancelled.

    It raises `BadRequest` if the client's response says neither, and the call then still waits.
    """

    def __init__(self, peer: Peer, session_id: str) -> None:
        self._peer = peer
        self._session_id = session_id
        self._always: dict[tuple[str, frozenset[str]], bool] = {}

    async def ask_permission(self, call: ToolPart, calls: ToolCalls) -> ApprovalReply | None:
        """Ask whether a call may run, unless the user has decided for all calls of its tool."""
        assert call.approval
        tool = call.tool_name, calls.askers(call)
        if (approved := self._always.get(tool)) is None:
            shown = calls.describe(call)
            if reason := call.approval.request_reason:
                shown["content"] = [{"type": "content", "content": text_block(reason)}]
            options = [{"optionId": key, "kind": key, "name": n} for key, n in _OPTIONS.items()]
            response = await self._request(
                "session/request_permission",
                schema.RequestPermissionResponse.model_validate,
                {"toolCall": shown, "options": options},
            )
            if isinstance(response.outcome, schema.DeniedOutcome):
                return None
            if (choice := response.outcome.option_id) not in _OPTIONS:
                raise BadRequest("optionId: it is not one of the options that were offered")
            approved = choice.startswith("allow")
            if choice.endswith("always"):
                self._always[tool] = approved
        return ApprovalReply(call.tool_call_id, call.approval.id, approved)

    async def ask_question(
        self, call: ToolPart, calls: ToolCalls, text: str, form: Form
    ) -> ToolReply | None:
        """Show a question as a form."""
        params = {"mode": "form", "message": text, "requestedSchema": form.requested_schema}
        params["toolCallId"] = calls.shown_id(call.tool_call_id)
        response = await self._request("elicitation/create", _FORM_RESPONSE.validate_python, params)
        if response.action == "accept":
            return ToolReply(call.tool_call_id, form.read_content(response.content or {}))
        if response.action == "decline":
            return ToolReply(call.tool_call_id, error_text="The user declined to answer.")
        return None

    async def _request(self, method: str, read: Any, params: JsonObject) -> Any:
        try:
            return read(await self._peer.request(method, {"sessionId": self._session_id, **params}))
        except RequestError as error:
            raise BadRequest(f"The client failed {method}: {error}") from None
        except ValidationError:
            raise BadRequest(f"The client's response to {method} is malformed.") from None
