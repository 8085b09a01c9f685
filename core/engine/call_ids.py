"""Maps one source's tool call and approval ids to those of the message."""

from collections.abc import Callable

from attrs import evolve

from ..protocol.chunks import Chunk, Delta
from ..protocol.codec import JsonObject
from ..protocol.errors import ChunkError
from ..protocol.messages import ToolPart
from ..protocol.tool_chunks import (
    CallChunk,
    ToolApprovalRequest,
    ToolApprovalResponse,
    ToolInput,
    ToolInputDelta,
    ToolInputStart,
    ToolOutputDenied,
)
from .checkpoints import Checkpoints, Cursor
from .draft import Draft

ToolChunk = CallChunk | ToolApprovalRequest | ToolApprovalResponse | ToolOutputDenied


class CallIds:
    """Writes a source's tool chunks. A source may also write to a call of one above it."""

    def __init__(
        self, draft: Draft, checkpoints: Checkpoints, cursor: Cursor, parent: "CallIds | None"
    ) -> None:
        self._draft = draft
        self._checkpoints = checkpoints
        self._cursor = cursor
        self._parent = parent
        self._calls: dict[str, str | None] = {}
        """A call that repeats one from before a crash has `None`, and its chunks are dropped."""
        self._approvals: dict[str, str | None] = {}
        self._streaming_repeats: set[str] = set()

    def unsettled(self) -> list[ToolPart]:
        """Return the calls that this source began and that have no result."""
        calls = (self._draft.reducer.call(call_id or "") for call_id in self._calls.values())
        return [call for call in calls if call and not call.is_settled]

    def write_input(self, delta: Delta) -> None:
        """Write more of a call's input."""
        if (call_id := self._call_id(delta.id)) == delta.id:
            self._draft.write(delta)
        elif call_id is not None:
            self._draft.write(ToolInputDelta(call_id, delta.delta).frozen())

    def write(self, chunk: ToolChunk, add_part: Callable[[Chunk], None]) -> None:
        """Write any other tool chunk. One that begins a call goes through `add_part`."""
        draft = self._draft
        if isinstance(chunk, ToolApprovalResponse):
            if approval_id := self._approvals.get(chunk.approval_id, chunk.approval_id):
                draft.write(_changed(chunk, {"approval_id": approval_id}))
            return
        is_new = isinstance(chunk, ToolInput) and self._begin(chunk)
        if (call_id := self._call_id(chunk.tool_call_id)) is None:
            (
                self._streaming_repeats.add
                if isinstance(chunk, ToolInputStart)
                else self._streaming_repeats.discard
            )(chunk.tool_call_id)
            if isinstance(chunk, ToolApprovalRequest):
                self._approvals[chunk.approval_id] = None
            return
        changes: JsonObject = {"tool_call_id": call_id}
        call = draft.reducer.call(call_id)
        if call and isinstance(chunk, ToolApprovalRequest):
            if call.state != "input-available":
                raise ChunkError(f"{chunk.TYPE}: the call is {call.state}, not input-available")
            changes["approval_id"] = draft.claim_id(chunk.approval_id)
            self._approvals[chunk.approval_id] = changes["approval_id"]
        if call and isinstance(chunk, CallChunk):
            # ai 5 loses a call whose chunks disagree on this.
            changes["dynamic"] = call.dynamic or None
        (add_part if is_new else draft.write)(_changed(chunk, changes))

    def _call_id(self, local_id: str) -> str | None:
        if local_id in self._calls or self._parent is None:
            return self._calls.get(local_id, local_id)
        return self._parent._call_id(local_id)

    def _begin(self, chunk: ToolInput) -> bool:
        """Begin a call, unless this input is for one that is under way. Return whether it did."""
        local_id = chunk.tool_call_id
        call = self._draft.reducer.call(self._calls.get(local_id) or "")
        if local_id in self._streaming_repeats or (call and call.state == "input-streaming"):
            if isinstance(chunk, ToolInputStart):
                raise ChunkError(f"{chunk.TYPE}: the input of {local_id!r} is already open")
            return False
        if call and call.is_waiting and not call.approval:
            return False
        is_repeat = self._checkpoints.take_repeat(self._cursor, (ToolPart, chunk.tool_name))
        self._calls[local_id] = None if is_repeat else self._draft.claim_id(local_id)
        self._draft.mark_first_token()
        return True


def _changed(chunk: Chunk, fields: JsonObject) -> Chunk:
    for name, value in fields.items():
        if getattr(chunk, name) != value:
            return evolve(chunk, **fields).frozen()
    return chunk
