"""An agent as another agent's tool.

The child writes a message of its own, which is stored in the notes of the parent's. The calls that
it waits for are put to the client as calls of the parent's message.
"""

from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel
import attrs

from ..engine.checkpoints import Checkpoints
from ..engine.context import Context, Paused
from ..engine.draft import Draft, Listener
from ..engine.endings import CALL_IN_FLIGHT
from ..engine.front_end import FrontEnd
from ..engine.notices import from_subagent, notices_in
from ..engine.questions import find_question, put_question
from ..engine.recorder import Recorder
from ..engine.recovery import progress, rewind
from ..engine.source import Source
from ..engine.tasks import Signal, background
from ..protocol import codec, notes
from ..protocol.chunks import Chunk, MessageMetadata
from ..protocol.codec import Json, JsonObject
from ..protocol.content import Data
from ..protocol.errors import ToolError
from ..protocol.messages import Message, Part, ToolPart, new_id
from ..protocol.records import Record
from ..protocol.reducer import Reducer
from ..protocol.tool_chunks import (
    ToolOutput,
    ToolOutputAvailable,
    ToolOutputDenied,
    ToolOutputError,
)
from .functions import tool
from .stage import Stage
from .tools import Tool

_PROGRESS_INTERVAL = 0.1
_PROGRESS_BYTES_PER_SECOND = 20_000


def delegate(stage: Stage[Any], name: str, description: str, timeout: float | None) -> Tool:
    """Make a tool. Its output is the stage's UI message, with the result in `metadata.output`."""

    async def run(ctx: Context, task: str) -> Json:
        """Do a task.

        Args:
            task: What to do, with all the background it needs. The chat is not passed on.
        """
        return await _Child(ctx).run(stage, task)

    made = tool(
        run,
        name=name,
        description=description,
        timeout=timeout,
        to_model=lambda message: message["metadata"]["output"],
    )
    return attrs.evolve(made, is_agent=True, agent=stage)


class _Child(Recorder):
    """One call of a sub-agent. It is the writer and the recorder of the child's draft."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._parent = ctx.source.draft
        self._call_id = ctx.tool_call_id or ""
        self._prefix = notes.child(f"{self._call_id!r}/")
        self._stored: JsonObject = {}
        """The parts and notes as they were last copied to the parent."""
        self._signal = Signal()
        self._needs_storing = False
        self._changed = self._signal.next()
        base = self._load()
        self._draft = Draft(base, self, self, ctx.limits, is_resumed=True)
        self._draft.listener = Listener(
            on_step_finish=self._store,
            on_usage=self._parent.add_usage,
            on_ending=ctx.source.write,
            on_failure=_raise,
        )
        self._draft.inline_files = self._parent.inline_files
        self._source = Source(self._draft, Checkpoints(base, self._draft))
        self._progress = progress(base)
        for call in base.tool_calls:
            self._relay_result(call)

    async def run(self, stage: Stage[Any], task: str) -> Json:
        """Return the child's message, or raise `Paused` once its questions are put."""
        ctx, draft = self._ctx, self._draft
        turn = attrs.evolve(
            ctx.run.turn, messages=[Message.user(task)], front_end=FrontEnd(), continues=None
        )
        try:
            async with background() as tasks:
                tasks.start_soon(self._show_progress)
                async with anyio.create_task_group() as children:
                    state = attrs.evolve(ctx.run, turn=turn, spawn=children.start_soon)
                    with suppress(Paused):
                        result = await stage(Context(state, self._source))
                        self._source.write(MessageMetadata({"output": result.output}).frozen())
        finally:
            draft.halted = True
            self._source.cancel_work()
            self._store()
        message = draft.reducer.message
        if not draft.reducer.waiting:
            return message.to_wire()
        ctx.progress(message)
        for call in (call for call in message.tool_calls if call.is_waiting):
            shown = put_question(ctx.source, self._call_id, call.tool_call_id, call)
            if message.notes.get(notes.editable(call.tool_call_id)):
                self._parent.allow_editing(shown)
        raise Paused

    def write(self, chunk: Chunk) -> None:
        self._signal.fire()
        if isinstance(chunk, ToolOutput | ToolOutputDenied):
            self._relay_result(self._draft.reducer.call(chunk.tool_call_id))
        elif isinstance(chunk, MessageMetadata):
            for notice in notices_in(chunk.message_metadata):
                self._ctx.add_notice(*from_subagent(notice.get("code", ""), notice.get("text", "")))

    def write_transient(self, data: Data) -> None:
        self._ctx.write_transient(data)

    async def commit(self) -> None:
        # `_store` goes through the whole message, so calls that start together share one.
        self._needs_storing = True
        await anyio.lowlevel.checkpoint()
        if self._needs_storing:
            self._needs_storing = False
            self._store()
        await self._parent.commit()

    def _store(self) -> None:
        """Copy what has changed to the parent's notes, and count the child's progress there."""
        message, parent = self._draft.reducer.message, self._parent
        parts = {f"part:{index}": part for index, part in enumerate(message.parts)}
        items: JsonObject = {
            "id": message.id,
            "metadata": message.metadata,
            **parts,
            **message.notes,
        }
        for key in self._stored.keys() - items.keys():
            parent.drop_note(self._prefix + key)
        for key, item in items.items():
            if key not in self._stored or self._stored[key] is not item:
                parent.note(
                    self._prefix + key, item.to_wire() if isinstance(item, Record) else item
                )
        self._stored = items
        if (done := progress(message)) > self._progress:
            parent.count_progress(done - self._progress)
        self._progress = done

    def _load(self) -> Message:
        """Return the child's stored message with the user's answers in it, or else a new one."""
        prefix, noted = self._prefix, self._parent.notes
        if f"{prefix}id" not in noted:
            return Message(new_id(), "assistant", notes={notes.PASS: {}})
        self._stored = {k.removeprefix(prefix): v for k, v in noted.items() if k.startswith(prefix)}
        items, parts = self._stored.copy(), list[Json]()
        while part := items.pop(f"part:{len(parts)}", None):
            parts.append(part)
        wire = {"id": items.pop("id"), "metadata": items.pop("metadata"), "parts": parts}
        message = rewind(Reducer(Message.from_wire({"role": "assistant", **wire}, notes=items)))
        if message is None:
            raise ToolError(CALL_IN_FLIGHT)
        return attrs.evolve(message, parts=[self._with_answer(part) for part in message.parts])

    def _with_answer(self, part: Part) -> Part:
        if not (isinstance(part, ToolPart) and part.is_waiting):
            return part
        if (shown := find_question(self._ctx.source, part.tool_call_id)) is None:
            return part
        if shown.state == "approval-responded":
            self._parent.note(notes.started(shown.tool_call_id), True)
        answer = ("state", "input", "output", "error_text", "approval")
        return attrs.evolve(part, **{field: getattr(shown, field) for field in answer})

    def _relay_result(self, call: ToolPart | None) -> None:
        """Show the result of a call that the user decided on, where the user saw that call."""
        shown = call and call.is_settled and find_question(self._ctx.source, call.tool_call_id)
        if not (call and shown) or shown.state == call.state:
            return
        call_id = shown.tool_call_id
        if call.state == "output-denied":
            self._ctx.write(ToolOutputDenied(call_id))
        elif call.state == "output-error":
            self._ctx.write(ToolOutputError(call_id, call.error_text or "", provider_executed=True))
        else:
            self._ctx.write(ToolOutputAvailable(call_id, call.output, provider_executed=True))

    async def _show_progress(self) -> None:
        """Show the child's message as the call's preliminary output.

        Each update carries the whole message, so a longer one is shown less often. That keeps the
        bytes sent in proportion to the time taken.
        """
        while True:
            await self._changed.wait()
            self._changed = self._signal.next()
            encoded = codec.dumps(self._draft.reducer.message)
            self._ctx.progress(codec.Encoded(encoded))
            await anyio.sleep(max(_PROGRESS_INTERVAL, len(encoded) / _PROGRESS_BYTES_PER_SECOND))


def _raise(error: BaseException) -> None:
    raise error
