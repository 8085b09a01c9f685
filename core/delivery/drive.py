"""Two ways to run a handler with no store and no server: into a writer, or as a stream."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Self, Unpack

import anyio.lowlevel

from ..engine.context import Handler
from ..engine.hooks import Hooks, RunResult
from ..engine.limits import DEFAULT_LIMITS, Limits
from ..engine.recovery import can_continue, reopen
from ..engine.resources import open_resources
from ..engine.run import Recorder, Run, first_draft
from ..engine.tasks import Signal, background, first_cause
from ..engine.turn import LOCAL_USER, Turn, User
from ..engine.writer import StreamWriter
from ..protocol.chunks import Chunk, Ending
from ..protocol.codec import Json, JsonObject
from ..protocol.content import Data
from ..protocol.errors import UsageError
from ..protocol.messages import Message, new_id
from .backlog import Backlog, Item, too_slow

Messages = str | Sequence[Message | JsonObject]


class Options(Hooks, total=False):
    """The hooks, and what a server would know about the request."""

    chat_id: str
    """The handler's `ctx.chat_id`. Nothing is stored under it."""
    user: User
    """The handler's `ctx.user`."""
    body: Mapping[str, Json]
    """The handler's `ctx.body`."""
    limits: Limits


async def run_handler(
    handler: Handler, writer: StreamWriter, messages: Messages = (), **options: Unpack[Options]
) -> RunResult:
    """Run a handler, write its one stream to `writer`, and return the result.

    `messages` is the chat so far, or the text of one user message. It is trusted: if it ends with
    an assistant's message, that one is continued and its approvals count. A failure of the handler
    is in the result and is not raised. Cancelling this call stops the run, which still ends its
    stream and calls `on_finish`.
    """
    turn = _read_turn(messages, options)
    results: list[RunResult] = []

    async def run() -> None:
        results.append(await _run(handler, writer, turn, options))

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
    except ExceptionGroup as group:
        raise first_cause(group) from None
    return results[0]


def _read_turn(messages: Messages, options: Options) -> Turn:
    if unknown := options.keys() - Options.__annotations__.keys():
        known = ", ".join(Options.__annotations__)
        raise UsageError(f"There is no option {min(unknown)!r}. The options are: {known}.")
    if isinstance(messages, str):
        messages = [Message.user(messages)]
    history = [item if isinstance(item, Message) else Message.from_wire(item) for item in messages]
    continues = history.pop() if history and history[-1].role == "assistant" else None
    calls = continues.tool_calls if continues and not continues.notes else ()
    if any(call.state == "approval-responded" for call in calls):
        raise UsageError(
            "A client's copy of a message does not say who asked for its approvals. "
            "Pass the paused run's result.answer(...), or let a Runtime keep the chat."
        )
    return Turn(
        messages=history,
        continues=reopen(continues) if continues and can_continue(continues) else continues,
        chat_id=options.get("chat_id") or new_id(),
        user=options.get("user", LOCAL_USER),
        body=options.get("body", {}),
    )


async def _run(handler: Handler, writer: StreamWriter, turn: Turn, options: Options) -> RunResult:
    async with open_resources() as resources:
        run = Run(
            handler,
            turn,
            first_draft(turn, options),
            writer,
            hooks=options,
            limits=options.get("limits", DEFAULT_LIMITS),
            resources=resources,
            recorder=Recorder(),
        )
        try:
            writer.write(run.start)
        except Exception as error:
            run.stop("failed", error)
        result = await run.execute(new_id())
        assert result, "nothing suspends this run"
        return result


class ChunkStream:
    """A run's chunks as an async iterator. Transient data has `transient` set.

    A reader that falls behind gets its deltas joined, and `TooSlow` past the backlog limit.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._backlog = Backlog()
        self._taken: list[Item] = []
        self._signal = Signal()
        self._dropped = self._ended = False

    def write(self, chunk: Chunk) -> None:
        limit = self._limits.viewer_backlog + self._limits.answer_size
        self._dropped = self._dropped or not self._backlog.add(chunk, limit)
        self._signal.fire()

    def write_transient(self, data: Data) -> None:
        self.write(data)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if self._ended:
            raise StopAsyncIteration
        await anyio.lowlevel.checkpoint_if_cancelled()
        while not self._taken:
            if self._dropped:
                raise too_slow(self._limits)
            if not self._backlog.items:
                await self._signal.next().wait()
            self._taken = self._backlog.take()[::-1]
        chunk = self._taken.pop()
        assert isinstance(chunk, Chunk)
        self._ended = isinstance(chunk, Ending)
        return chunk


@asynccontextmanager
async def stream(
    handler: Handler, messages: Messages = (), **options: Unpack[Options]
) -> AsyncGenerator[ChunkStream]:
    """Run a handler for the length of a block, which reads its chunks with `async for`.

    Leaving the block stops the run. The arguments are those of `run_handler`.
    """
    chunks = ChunkStream(options.get("limits", DEFAULT_LIMITS))
    turn = _read_turn(messages, options)
    async with background() as tasks:
        tasks.start_soon(_run, handler, chunks, turn, options)
        yield chunks
