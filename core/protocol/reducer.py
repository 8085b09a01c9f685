"""Folds chunks into the message that the client of `ai` 7 builds from them.

Every chunk costs constant time. Parts are found through indexes, and deltas go into a buffer that
is read only when the part ends or somebody looks.
"""

from collections.abc import Iterator
from io import StringIO

from attrs import evolve

from . import codec
from .chunks import (
    Chunk,
    Delta,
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
from .codec import Json, JsonObject
from .content import Content, Data
from .errors import ChunkError
from .messages import Message, Part, ReasoningPart, StepStartPart, TextPart, ToolPart
from .replay import replay
from .tool_chunks import (
    CallChunk,
    ToolApprovalRequest,
    ToolApprovalResponse,
    ToolInputDelta,
    ToolInputError,
    ToolInputStart,
    ToolOutputDenied,
)
from .tool_states import after, with_input_text

OpenPart = tuple[type[Delta], str]
"""Names a part that is streaming: the kind of delta that it takes, and its id."""


class Reducer:
    """Builds one assistant message, from nothing or on top of `base`. It does no I/O."""

    def __init__(self, base: Message | None = None) -> None:
        base = base or Message("", "assistant")
        self.id = base.id
        self.author = base.author
        self.metadata: Json = base.metadata
        self.notes: JsonObject = dict(base.notes)
        self.open: dict[OpenPart, tuple[int, StringIO]] = {}
        """For each part that is streaming, its position and its text so far."""
        self.waiting: set[str] = set()
        """The calls for which the client owes a decision or a result."""
        self.in_step = False
        self._parts: list[Part] = []
        self._steps: list[int] = []
        self._calls: dict[str, int] = {}
        self._approvals: dict[str, str] = {}
        self._data: dict[tuple[str, str], int] = {}
        for part in base.parts:
            self._put(len(self._parts), part)

    def __len__(self) -> int:
        """Count the parts."""
        return len(self._parts)

    @property
    def message(self) -> Message:
        """The message so far. Later chunks do not change it."""
        # In this order, so that a thread may look while the event loop appends.
        streaming, parts, notes = list(self.open.values()), self._parts[:], self.notes.copy()
        for index, buffer in streaming:
            parts[index] = _with_text(parts[index], buffer)
        return Message(self.id, "assistant", parts, self.metadata, author=self.author, notes=notes)

    @property
    def current_step(self) -> range:
        """The positions of the parts after the last step boundary."""
        return range(self._step + 1, len(self._parts))

    @property
    def _step(self) -> int:
        return self._steps[-1] if self._steps else -1

    def part(self, index: int) -> Part:
        """Return the part at this position. One that is streaming lacks its deltas."""
        return self._parts[index]

    def position(self, data: Data) -> int | None:
        """Return the position of the part that this data would replace, if there is one."""
        return None if data.id is None else self._data.get((data.name, data.id))

    def call(self, tool_call_id: str) -> ToolPart | None:
        """Find a tool call. One that is streaming lacks its input."""
        index = self._calls.get(tool_call_id)
        return (
            part if index is not None and isinstance(part := self._parts[index], ToolPart) else None
        )

    def input_text(self, tool_call_id: str) -> str | None:
        """Return a call's input so far, if it is streaming."""
        streaming = self.open.get((ToolInputDelta, tool_call_id))
        return _text_in(streaming[1]) if streaming else None

    def replay(self) -> Iterator[Chunk]:
        """Return the few chunks that bring a new client to where this reducer is."""
        ids = {index: part_id for (_, part_id), (index, _) in self.open.items()}
        return replay(self.message, ids, in_step=self.in_step)

    def apply(self, chunk: Chunk) -> None:
        """Fold in one chunk, or raise `ChunkError` and change nothing if it is out of order."""
        if isinstance(chunk, Delta):
            index, buffer = self.open.get((type(chunk), chunk.id)) or _not_open(chunk, chunk.id)
            if not buffer.write(chunk.delta) and isinstance(chunk, ToolInputDelta):
                # The client has raw input from the first delta on, even if that is empty.
                self._parts[index] = evolve(self._parts[index], raw_input="")
            if chunk.provider_metadata is not None:
                part = self._parts[index]
                self._parts[index] = evolve(part, provider_metadata=chunk.provider_metadata)
            return
        match chunk:
            case TextStart(part_id, metadata):
                self._begin((TextDelta, part_id), TextPart("", "streaming", metadata))
            case ReasoningStart(part_id, metadata):
                part = ReasoningPart("", "streaming", metadata, part_id)
                self._begin((ReasoningDelta, part_id), part)
            case TextEnd():
                self._end(TextDelta, chunk, citations=chunk.citations)
            case ReasoningEnd():
                self._end(ReasoningDelta, chunk)
            case CallChunk() | ToolApprovalRequest() | ToolOutputDenied():
                self._update_call(chunk.tool_call_id, chunk)
            case ToolApprovalResponse():
                self._update_call(self._asker(chunk.approval_id), chunk)
            case Data(transient=True):
                pass
            case Data(name, id=str(part_id)):
                self._put(self._data.get((name, part_id), len(self._parts)), chunk)
            case Content():
                self._put(len(self._parts), chunk)
            case StartStep():
                self.in_step = True
                self._put(len(self._parts), StepStartPart())
            case FinishStep():
                self.in_step = False
                self._acknowledge(chunk)
            case ResetStep():
                self._reset_step()
            case Start() | Finish() | MessageMetadata():
                if isinstance(chunk, Start) and chunk.message_id is not None:
                    self.id = chunk.message_id
                if chunk.message_metadata is not None:
                    self.metadata = merge_metadata(self.metadata, chunk.message_metadata)
            case _:
                pass

    def _put(self, index: int, part: Part) -> None:
        self._parts[index : index + 1] = [part]
        if isinstance(part, ToolPart):
            self._calls[part.tool_call_id] = index
            (self.waiting.add if part.is_waiting else self.waiting.discard)(part.tool_call_id)
            if part.approval:
                self._approvals[part.approval.id] = part.tool_call_id
        elif isinstance(part, Data) and part.id is not None:
            self._data[part.name, part.id] = index
        elif isinstance(part, StepStartPart):
            self._steps.append(index)

    def _begin(self, key: OpenPart, part: Part) -> None:
        self._close(key)
        self.open[key] = (len(self._parts), StringIO())
        self._parts.append(part)

    def _close(self, key: OpenPart) -> None:
        if key in self.open:
            index, buffer = self.open.pop(key)
            self._parts[index] = _with_text(self._parts[index], buffer)

    def _end(self, kind: type[Delta], chunk: TextEnd | ReasoningEnd, **fields: Json) -> None:
        index, buffer = self.open.pop((kind, chunk.id), None) or _not_open(chunk, chunk.id)
        if chunk.provider_metadata is not None:
            fields["provider_metadata"] = chunk.provider_metadata
        text = _text_in(buffer)
        self._parts[index] = evolve(self._parts[index], text=text, state="done", **fields)

    def _asker(self, approval_id: str) -> str:
        call = self.call(self._approvals.get(approval_id, ""))
        if not (call and call.approval and call.approval.id == approval_id):
            raise ChunkError(f"tool-approval-response: there is no request {approval_id!r}")
        return call.tool_call_id

    def _update_call(self, call_id: str, chunk: Chunk) -> None:
        index, part = self._calls.get(call_id, -1), self.call(call_id)
        key = (ToolInputDelta, call_id)
        if isinstance(chunk, CallChunk) and (name := getattr(chunk, "tool_name", None)) is not None:
            # Input finds its part only within the step, and only if it is of the same kind.
            dynamic = bool(chunk.dynamic)
            any_kind = isinstance(chunk, ToolInputError)
            if part and index > self._step and (any_kind or part.dynamic == dynamic):
                self.open.pop(key, None)
            else:
                self._close(key)
                index = len(self._parts)
                part = ToolPart(call_id, name, "input-streaming", dynamic=dynamic)
        elif part is None:
            raise ChunkError(f"{chunk.TYPE}: there is no tool call {call_id!r}")
        elif key in self.open:
            part = with_input_text(part, _text_in(self.open.pop(key)[1]))
        self._put(index, after(part, chunk))
        if isinstance(chunk, ToolInputStart):
            self.open[key] = (index, StringIO())

    def _acknowledge(self, chunk: FinishStep) -> None:
        for result in chunk.running_tool_results or ():
            call = self._calls.get(result["toolCallId"], -1)
            step = next((index for index in reversed(self._steps) if index < call), -1)
            self._extend_step(step, "running_tool_results", [result])
        if chunk.late_tool_call_ids is not None:
            self._extend_step(self._step, "late_tool_call_ids", chunk.late_tool_call_ids)

    def _extend_step(self, index: int, field: str, items: list[Json]) -> None:
        if index >= 0:
            step = self._parts[index]
            self._parts[index] = evolve(step, **{field: [*(getattr(step, field) or ()), *items]})

    def _reset_step(self) -> None:
        for key in list(self.open):
            self._close(key)
        while len(self._parts) > self._step + 1:
            part = self._parts.pop()
            if isinstance(part, ToolPart):
                self._calls.pop(part.tool_call_id, None)
                self.waiting.discard(part.tool_call_id)
            elif isinstance(part, Data) and part.id is not None:
                self._data.pop((part.name, part.id), None)


def merge_metadata(base: Json, update: Json) -> Json:
    """Merge objects deeply, and let anything else overwrite. Neither argument is changed."""
    if not (base.__class__ is update.__class__ is dict):
        return update
    merged = base.copy()
    for key, value in update.items():
        # The client skips these two keys, to protect its prototypes.
        if key not in ("constructor", "prototype"):
            merged[key] = merge_metadata(base[key], value) if key in base else value
    return merged


def _text_in(buffer: StringIO) -> str:
    return codec.join_text([buffer.getvalue()])


def _with_text(part: Part, buffer: StringIO) -> Part:
    if isinstance(part, ToolPart):
        return with_input_text(part, _text_in(buffer))
    return evolve(part, text=_text_in(buffer))


def _not_open(chunk: Chunk, part_id: str) -> tuple[int, StringIO]:
    raise ChunkError(f"{chunk.TYPE}: no such part is open with id {part_id!r}; start it first")
