"""One of the things that write to a message: the handler, a merged stream, an agent or a tool.

Each source picks its ids as if it were alone. They are mapped here to ids that are unique in the
chat, and its `start` and ending are absorbed, so any number of whole streams make one message.
"""

import itertools
from collections.abc import Callable

import anyio
from attrs import evolve

from ..protocol import notes
from ..protocol.chunks import (
    Abort,
    Chunk,
    Delta,
    Error,
    Finish,
    FinishStep,
    MessageMetadata,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    ResetStep,
    Start,
    StartStep,
    TextDelta,
    TextEnd,
    TextStart,
)
from ..protocol.codec import JsonObject
from ..protocol.content import Content, Data
from ..protocol.errors import ChunkError
from ..protocol.reducer import OpenPart
from ..protocol.tool_chunks import (
    CallChunk,
    ToolApprovalRequest,
    ToolApprovalResponse,
    ToolInput,
    ToolInputDelta,
    ToolInputStart,
    ToolOutputDenied,
)
from .draft import Draft
from .endings import close_call, close_text


class Source:
    """Writes to a draft. `key` names it, and is the same when the handler runs again."""

    def __init__(
        self,
        draft: Draft,
        on_ending: Callable[[Abort | Error], None],
        key: str = "",
        parent: "Source | None" = None,
    ) -> None:
        self.key = key
        self.draft = draft
        self.step = draft.steps_before.get(key, 0)
        """How many steps this source has begun."""
        self.scope: anyio.CancelScope | None = None
        """Around its work, which may be in a task that the run does not own."""
        self._on_ending = on_ending
        self._parent = parent
        self._muted = parent is not None and parent._muted
        self._in_step = False
        self._open: dict[OpenPart, str] = {}
        self._calls: dict[str, str] = {}
        self._approvals: dict[str, str] = {}
        self._children: dict[str, list[Source]] = {}

    @property
    def muted(self) -> bool:
        """Whether it was cut off, so that its writes are dropped."""
        return self._muted or self.draft.halted

    def child(self, label: str) -> "Source":
        """Make a source under this one."""
        namesakes = self._children.setdefault(label, [])
        key = f"{self.key}/{label}#{len(namesakes) + 1}"
        namesakes.append(child := Source(self.draft, self._on_ending, key, self))
        return child

    def cancel_work(self) -> None:
        """Cancel the scopes of this source and those under it."""
        for child in itertools.chain(*self._children.values()):
            child.cancel_work()
        if self.scope:
            self.scope.cancel()

    def forget_children(self) -> None:
        """Drop the links to the sources under this one, once nothing more will be written."""
        for child in itertools.chain(*self._children.values()):
            child.forget_children()
        self._children.clear()

    def write(self, chunk: Chunk) -> None:
        """Take a frozen chunk, or raise `ChunkError` if it is out of order."""
        draft = self.draft
        if self._muted or draft.halted:
            return
        if isinstance(chunk, Delta):
            kind = type(chunk)
            if self._open.get((kind, chunk.id)) != chunk.id:
                _, part_id = self._owner((kind, chunk.id), chunk)
                chunk = kind(part_id, chunk.delta, chunk.provider_metadata).frozen()
            draft.write(chunk)
            return
        position = len(draft.reducer)
        self._route(chunk)
        if len(draft.reducer) > position:
            draft.credit(position, [self.key, self.step])
        draft.release_markers()

    def close(self, *, failed: bool = False) -> None:
        """End what this source left open.

        After a failure, settle its calls too and mute it, along with every source under it.
        """
        if self.muted:
            return
        if failed:
            for child in itertools.chain(*self._children.values()):
                child.close(failed=True)
            if self.scope:
                self.scope.cancel()
        self._muted = failed
        streaming, self._open = self._open, {}
        calls = list(self._calls.values()) if failed else []
        for (kind, _), part_id in streaming.items():
            if kind is ToolInputDelta:
                calls.append(part_id)
            else:
                self.draft.emit(close_text((kind, part_id)))
                self.draft.note(notes.left_open(self.key), True)
        for call_id in calls:
            if (call := self.draft.reducer.call(call_id, with_input=True)) and not call.is_settled:
                self.draft.emit(close_call(call))
        self._finish_step(FinishStep())
        self.draft.release_markers()

    def _route(self, chunk: Chunk) -> None:
        match chunk:
            case TextStart():
                self._begin(TextDelta, chunk)
            case ReasoningStart():
                self._begin(ReasoningDelta, chunk)
            case TextEnd():
                self._end(TextDelta, chunk)
            case ReasoningEnd():
                self._end(ReasoningDelta, chunk)
            case CallChunk() | ToolApprovalRequest() | ToolOutputDenied():
                self._write_call(chunk)
            case ToolApprovalResponse(approval_id):
                approval_id = self._approvals.get(approval_id, approval_id)
                self.draft.write(_changed(chunk, approval_id=approval_id))
            case Data(transient=True):
                self.draft.write_transient(chunk)
            case Data() if (index := self.draft.reducer.position(chunk)) is not None:
                self.draft.replace(index, chunk, [self.key, self.step])
            case Content():
                if not self.draft.repeats.excuse(self.key, chunk.json):
                    self.draft.write(chunk)
            case StartStep():
                self._finish_step(FinishStep())
                self._in_step = True
                self.step += 1
                self.draft.start_step()
            case FinishStep():
                self._finish_step(chunk)
            case ResetStep():
                self.draft.reset_step([self.key, self.step])
                self._open.clear()
            case Start() | Finish() | MessageMetadata():
                self.draft.add_metadata(chunk.message_metadata)
                if isinstance(chunk, Finish) and chunk.finish_reason:
                    self.draft.finish_reason = chunk.finish_reason
            case Abort() | Error():
                self._on_ending(chunk)
            case _:
                raise ChunkError(f"{type(chunk).__name__} is not a chunk of the protocol")

    def _finish_step(self, chunk: FinishStep) -> None:
        if self._in_step:
            self._in_step = False
            self.draft.finish_step(chunk)

    def _owner(self, part: OpenPart, chunk: Chunk) -> "tuple[Source, str]":
        """Find who has the part open, this source or one above it, and under which id."""
        if part in self._open:
            return self, self._open[part]
        if self._parent is None:
            raise ChunkError(f"{chunk.TYPE}: no such part is open with id {part[1]!r}")
        return self._parent._owner(part, chunk)

    def _begin(self, kind: type[Delta], chunk: TextStart | ReasoningStart) -> None:
        if (kind, chunk.id) in self._open:
            raise ChunkError(f"{chunk.TYPE}: a part with id {chunk.id!r} is already open")
        part_id = self.draft.claim_id(chunk.id)
        self.draft.mark_first_token()
        if isinstance(start := _changed(chunk, id=part_id), TextStart):
            self.draft.begin_text(start, [self.key, self.step])
        else:
            self.draft.write(start)
        self._open[kind, chunk.id] = part_id

    def _end(self, kind: type[Delta], chunk: TextEnd | ReasoningEnd) -> None:
        owner, part_id = self._owner((kind, chunk.id), chunk)
        self.draft.write(_changed(chunk, id=part_id))
        del owner._open[kind, chunk.id]

    def _call_id(self, local_id: str) -> str:
        if local_id in self._calls or self._parent is None:
            return self._calls.get(local_id, local_id)
        return self._parent._call_id(local_id)

    def _takes_input(self, local_id: str) -> bool:
        """Whether input under this id goes to a call that it has begun, and not to a new one."""
        call = self.draft.reducer.call(self._calls.get(local_id, ""))
        if call is None:
            return False
        return call.state == "input-streaming" or (call.is_waiting and not call.approval)

    def _write_call(self, chunk: CallChunk | ToolApprovalRequest | ToolOutputDenied) -> None:
        local_id = chunk.tool_call_id
        streaming = (ToolInputDelta, local_id)
        if isinstance(chunk, ToolInputStart) and streaming in self._open:
            raise ChunkError(f"{chunk.TYPE}: the input of {local_id!r} is already open")
        if isinstance(chunk, ToolInput) and not self._takes_input(local_id):
            self._calls[local_id] = self.draft.claim_id(local_id)
            self.draft.mark_first_token()
        changes: JsonObject = {"tool_call_id": self._call_id(local_id)}
        call = self.draft.reducer.call(changes["tool_call_id"])
        if call and isinstance(chunk, ToolApprovalRequest):
            if call.state != "input-available":
                raise ChunkError(f"{chunk.TYPE}: the call is {call.state}, not input-available")
            changes["approval_id"] = self.draft.claim_id(chunk.approval_id)
            self._approvals[chunk.approval_id] = changes["approval_id"]
        if call and isinstance(chunk, CallChunk):
            # ai 5 loses a call whose chunks disagree on this.
            changes["dynamic"] = call.dynamic or None
        self.draft.write(_changed(chunk, **changes))
        if isinstance(chunk, ToolInputStart):
            self._open[streaming] = changes["tool_call_id"]
        else:
            self._open.pop(streaming, None)


def _changed(chunk: Chunk, **fields: object) -> Chunk:
    if all(getattr(chunk, name) == value for name, value in fields.items()):
        return chunk
    return evolve(chunk, **fields).frozen()
