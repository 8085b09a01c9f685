"""An agent as another agent's tool."""

from typing import Any

import anyio
import attrs

from ..engine.context import Context
from ..engine.draft import Draft
from ..engine.source import Source
from ..engine.tasks import Signal, background
from ..protocol import codec
from ..protocol.chunks import Chunk, MessageMetadata
from ..protocol.codec import Json
from ..protocol.content import Data
from ..protocol.messages import Message, new_id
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
        progress = _Progress(ctx)
        draft = Draft(Message(new_id(), "assistant"), progress, ctx.scene.limits)
        turn = attrs.evolve(ctx.scene.turn, messages=[Message.user(task)], continues=None)
        source = Source(draft, ctx.source.write)
        try:
            async with background() as tasks:
                tasks.start_soon(progress.show, draft)
                async with anyio.create_task_group() as children:
                    scene = attrs.evolve(ctx.scene, turn=turn, spawn=children.start_soon)
                    result = await stage(Context(scene, source, ctx.tool_call_id))
                    source.write(MessageMetadata({"output": result.output}).frozen())
        finally:
            draft.halted = True
            source.cancel_work()
            ctx.source.draft.add_usage(draft.usage, None)
        return draft.reducer.message.to_wire()

    return tool(
        run,
        name=name,
        description=description,
        timeout=timeout,
        to_model=lambda message: message["metadata"]["output"],
    )


class _Progress:
    """Shows the child's message as the call's preliminary output.

    Each update carries the whole message, so a longer one is shown less often. That keeps the bytes
    sent in proportion to the time taken.
    """

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._signal = Signal()
        self._changed = self._signal.next()

    def write(self, chunk: Chunk) -> None:
        self._signal.fire()

    def write_transient(self, data: Data) -> None:
        self._ctx.write_transient(data)

    async def show(self, draft: Draft) -> None:
        while True:
            await self._changed.wait()
            self._changed = self._signal.next()
            encoded = codec.dumps(draft.reducer.message)
            self._ctx.progress(codec.Encoded(encoded))
            await anyio.sleep(max(_PROGRESS_INTERVAL, len(encoded) / _PROGRESS_BYTES_PER_SECOND))
