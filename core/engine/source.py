"""One of the things that write to a message: the handler, a merged stream, an agent or a tool.

Each source picks its ids as if it were alone. They are mapped here to ids that are unique in the
chat, and its `start` and ending are absorbed, so any number of whole streams make one message.
"""

import anyio
from attrs import evolve

from ..protocol import notes
from ..protocol.chunks import (
    FINISH_STEP,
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
from ..protocol.content import Content, Data
from ..protocol.errors import ChunkError
from ..protocol.reducer import OpenPart
from .call_ids import CallIds, ToolChunk
from .checkpoints import Checkpoints, content_of
from .draft import Draft
from .echo import Echo
from .endings import close_text, settle_call


class Source:
    """Writes to a draft. `key` names it, and is the same when the handler runs again."""

    def __init__(
        self, draft: Draft, checkpoints: Checkpoints, key: str = "", parent: "Source | None" = None
    ) -> None:
        self.key = key
        self.draft = draft
        self.checkpoints = checkpoints
        self.cursor = checkpoints.cursor(key, parent.cursor if parent else None)
        self.scope: anyio.CancelScope | None = None
        """Around its work, which may be in a task that the run does not own."""
        self._parent = parent
        self._muted = parent is not None and parent._muted
        self._is_stage = notes.task(key) in draft.notes
        self._in_step = self._step_deferred = False
        self._open: dict[OpenPart, str] = {}
        self._echoes: dict[OpenPart, Echo] = {}
        self._calls = CallIds(draft, checkpoints, self.cursor, parent._calls if parent else None)
        self._children: list[Source] = []
        self._labels: dict[str, int] = {}

    @property
    def muted(self) -> bool:
        """Whether it was cut off, so that its writes are dropped."""
        return self._muted or self.draft.halted

    def child(self, label: str) -> "Source":
        """Make a source under this one."""
        number = self._labels[label] = self._labels.get(label, 0) + 1
        return self.child_with_key(f"{self.key}/{label}#{number}")

    def child_with_key(self, key: str) -> "Source":
        """Make a source under this one, for a key that `Checkpoints` chose."""
        self._children.append(child := Source(self.draft, self.checkpoints, key, self))
        return child

    def cancel_work(self) -> None:
        """Cancel the scopes of this source and those under it."""
        for child in self._children:
            child.cancel_work()
        if self.scope:
            self.scope.cancel()

    def forget_children(self) -> None:
        """Drop the links to the sources under this one, once nothing more will be written."""
        while self._children:
            self._children.pop().forget_children()

    def write(self, chunk: Chunk) -> None:
        """Take a frozen chunk, or raise `ChunkError` if it is out of order."""
        draft = self.draft
        if self._muted or draft.halted:
            return
        if not isinstance(chunk, Delta):
            self._route(draft.inline_files.with_links(chunk))
            draft.release_markers()
        elif self._open.get((type(chunk), chunk.id)) == chunk.id:
            draft.write(chunk)
        else:
            self._write_mapped(chunk)

    def keep_step(self) -> None:
        """Record that what this source has written is whole, so that a crash does not drop it."""
        self.draft.drop_note(notes.streaming(self.key))

    def close(self, *, failed: bool = False) -> None:
        """End what this source left open.

        After a failure, settle its calls too and mute it, along with every source under it.
        """
        if self.muted:
            return
        if failed:
            for child in self._children:
                child.close(failed=True)
            if self.scope:
                self.scope.cancel()
        draft, self._muted = self.draft, failed
        for part, echo in list(self._echoes.items()):
            if not echo.take_repeat():
                self._release(part)
        self._echoes.clear()
        while self._open:
            (kind, _), part_id = self._open.popitem()
            if kind in (TextDelta, ReasoningDelta):
                draft.emit(close_text((kind, part_id)))
                draft.note(notes.left_open(self.key), True)
        for call in self._calls.unsettled():
            if failed or call.state == "input-streaming":
                draft.emit(settle_call(draft.reducer, call))
        self._finish_step(FINISH_STEP)
        draft.release_markers()

    def _route(self, chunk: Chunk) -> None:
        draft = self.draft
        match chunk:
            case _ if isinstance(chunk, ToolChunk):
                self._calls.write(chunk, self._add_part)
            case TextStart():
                self._begin((TextDelta, chunk.id), chunk)
            case ReasoningStart():
                self._begin((ReasoningDelta, chunk.id), chunk)
            case TextEnd():
                self._end((TextDelta, chunk.id), chunk)
            case ReasoningEnd():
                self._end((ReasoningDelta, chunk.id), chunk)
            case Data(transient=True):
                draft.write_transient(chunk)
            case Content():
                is_repeat = self.checkpoints.take_repeat(self.cursor, content_of(chunk))
                index = draft.reducer.position(chunk) if isinstance(chunk, Data) else None
                if isinstance(chunk, Data) and index is not None:
                    self.checkpoints.replace_data(self.cursor, index, chunk)
                elif not is_repeat:
                    self._add_part(chunk)
            case StartStep():
                self._finish_step(FINISH_STEP)
                self.cursor.step += 1
                self._step_deferred = True
                # A step that holds only repeats must leave no marker.
                if not any(self.checkpoints.unrepeated(self.cursor)):
                    self._start_step()
            case FinishStep():
                self._finish_step(chunk)
            case ResetStep():
                self._reset_step()
            case Start() | Finish() | MessageMetadata():
                draft.add_metadata(chunk.message_metadata)
                if isinstance(chunk, Finish) and chunk.finish_reason:
                    draft.add_facts({"finishReason": chunk.finish_reason})
            case Abort() | Error():
                draft.listener.on_ending(chunk)
            case _:
                raise ChunkError(f"{type(chunk).__name__} is not a chunk of the protocol")

    def _add_part(self, chunk: Chunk) -> None:
        """Write a chunk that begins a part, and record who wrote the part."""
        draft = self.draft
        if self._step_deferred:
            self._start_step()
            draft.release_markers()
        if not draft.halted:
            index = len(draft.reducer)
            draft.note(notes.origin(index), [self.key, self.cursor.step])
            try:
                draft.write(chunk)
            finally:
                if len(draft.reducer) > index:
                    self.cursor.positions.append(index)
                else:
                    draft.drop_note(notes.origin(index))

    def _start_step(self) -> None:
        draft, self._step_deferred = self.draft, False
        if not draft.markers.open_steps:
            draft.listener.on_step_start()
        if not draft.halted:
            self._in_step = True
            draft.note(notes.streaming(self.key), self.cursor.step)
            draft.markers.start()

    def _finish_step(self, chunk: FinishStep) -> None:
        self._step_deferred = False
        if self._in_step:
            self._in_step = False
            self.keep_step()
            self.draft.markers.finish(chunk)
            self.draft.listener.on_step_finish()

    def _reset_step(self) -> None:
        draft, own = self.draft, [self.key, self.cursor.step]
        origins = [notes.origin(index) for index in draft.reducer.current_step]
        if any(draft.notes.get(origin) != own for origin in origins):
            raise ChunkError("reset-step: it would erase parts of another source or step")
        draft.write(ResetStep())
        for origin in origins:
            draft.drop_note(origin)
        self.cursor.positions = [i for i in self.cursor.positions if i < len(draft.reducer)]
        self._open.clear()
        self._echoes.clear()

    def _owner(self, part: OpenPart, chunk: Chunk) -> "Source":
        """Find who has the part open: this source, or one above it."""
        if part in self._open or part in self._echoes:
            return self
        if self._parent is None:
            raise ChunkError(f"{chunk.TYPE}: no such part is open with id {part[1]!r}")
        return self._parent._owner(part, chunk)

    def _write_mapped(self, delta: Delta) -> None:
        """Write a delta whose part has another id, belongs to a parent or is held back."""
        kind = type(delta)
        if kind not in (TextDelta, ReasoningDelta):
            return self._calls.write_input(delta)
        owner = self._owner(part := (kind, delta.id), delta)
        if echo := owner._echoes.get(part):
            if echo.absorb(delta):
                return None
            owner._release(part)
        return self.draft.write(
            kind(owner._open[part], delta.delta, delta.provider_metadata).frozen()
        )

    def _begin(self, part: OpenPart, start: TextStart | ReasoningStart) -> None:
        if part in self._open or part in self._echoes:
            raise ChunkError(f"{start.TYPE}: a part with id {start.id!r} is already open")
        if not self._is_stage:
            was_cut = notes.left_open(self.key) in self.draft.notes
            echo = Echo(self.checkpoints, self.cursor, start, was_cut=was_cut)
            if echo.texts:
                self._echoes[part] = echo
                return
        self._open_part(part, start)

    def _open_part(self, part: OpenPart, start: TextStart | ReasoningStart) -> None:
        part_id = self.draft.claim_id(start.id)
        self.draft.mark_first_token()
        self._add_part(_with_id(start, part_id))
        self._open[part] = part_id

    def _release(self, part: OpenPart) -> None:
        """Write what was held back of a text that has proved new."""
        echo = self._echoes.pop(part)
        self._open_part(part, echo.start)
        for delta in echo.deltas:
            self._write_mapped(delta)

    def _end(self, part: OpenPart, end: TextEnd | ReasoningEnd) -> None:
        owner = self._owner(part, end)
        if echo := owner._echoes.get(part):
            if echo.take_repeat():
                del owner._echoes[part]
                return
            owner._release(part)
        self.draft.write(_with_id(end, owner._open[part]))
        del owner._open[part]


def _with_id(chunk: TextStart | TextEnd | ReasoningStart | ReasoningEnd, part_id: str) -> Chunk:
    return chunk if chunk.id == part_id else evolve(chunk, id=part_id).frozen()
