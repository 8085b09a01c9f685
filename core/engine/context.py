"""What a handler is given."""

import functools
import inspect
import threading
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Mapping,
    Sequence,
)
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVarTuple, cast

import anyio
import anyio.from_thread
import anyio.lowlevel
import attrs

from ..protocol import codec, notes
from ..protocol.chunks import Chunk, TextDelta, TextEnd, TextStart
from ..protocol.codec import Json
from ..protocol.content import Data
from ..protocol.errors import UsageError
from ..protocol.messages import Message, TextPart, new_id
from ..protocol.raw import RawChunk, freeze, freeze_transient
from ..protocol.tool_chunks import ToolOutputAvailable
from ..protocol.usage import Purpose, Usage
from .boundaries import Boundaries
from .files import Files
from .front_end import FrontEnd
from .identity import checksum
from .limits import Limits
from .merging import read_stream
from .meter import Meter, MeteredCall
from .once import run_once
from .questions import Question, find_question, put_question
from .resources import Resources
from .source import Source
from .tasks import Latch, first_cause
from .turn import Turn, User

Args = TypeVarTuple("Args")
Handler = Callable[["Context"], Awaitable[object]]
"""An async function that takes a `Context` and writes one answer. An `Agent` is one too."""
Mergeable = Handler | AsyncIterable[Chunk | RawChunk]

_THREADS = 40


class Paused(BaseException):
    """Ends a handler while a call waits for the client. `except Exception` does not catch it."""


class Orphaned(UsageError):
    """Ends a stage that outlived its run, or the work that called it."""


@attrs.frozen
class RunState:
    """What all the contexts of one run share."""

    turn: Turn
    limits: Limits
    resources: Resources
    spawn: Callable[[Callable[[], Awaitable[object]]], None]
    is_durable: bool
    files: Files
    meter: Meter
    boundaries: Boundaries = attrs.field(factory=Boundaries)
    thread: int = attrs.field(factory=threading.get_ident)
    loop: anyio.lowlevel.EventLoopToken = attrs.field(factory=anyio.lowlevel.current_token)

    @functools.cached_property
    def threads(self) -> anyio.CapacityLimiter:
        """For sync tools. On the shared limiter, one run's calls would hold up the whole app."""
        return anyio.CapacityLimiter(_THREADS)


class Context:
    """A `StreamWriter` that also knows the chat and can run more work in the same message.

    Its synchronous methods may be called from any thread. Once the run or tool is stopped they do
    nothing. `run`, `source` and `stages_at_work` belong to the engine.
    """

    def __init__(self, run: RunState, source: Source, tool_call_id: str | None = None) -> None:
        self.run = run
        self.source = source
        self.tool_call_id = tool_call_id
        """In a tool, the id of its call."""
        self.stages_at_work = Latch()
        self._asked: dict[int, int] = {}
        self._workers = 0

    @property
    def messages(self) -> Sequence[Message]:
        """The chat before this answer. A change to it holds for this run alone."""
        return self.run.turn.messages

    @property
    def message(self) -> Message:
        """This answer so far, with what it held before a pause."""
        return self.source.draft.reducer.message

    @property
    def chat_id(self) -> str:
        """The chat's id."""
        return self.run.turn.chat_id

    @property
    def user(self) -> User:
        """Who sent the request."""
        return self.run.turn.user

    @property
    def body(self) -> Mapping[str, Json]:
        """The request's extra body. It comes from the client, so check it before you trust it."""
        return self.run.turn.body

    @property
    def front_end(self) -> FrontEnd:
        """The tools and instructions that the client brought. An agent inside a tool has none."""
        return self.run.turn.front_end if self.tool_call_id is None else FrontEnd()

    @property
    def is_continuation(self) -> bool:
        """Whether the handler is running again after a pause or Continue.

        After a crash it is what it was in the run that was cut off.
        """
        return self.run.turn.is_continuation

    @property
    def files(self) -> Files:
        """The chat's files. Reading one does not put it in a prompt."""
        return self.run.files

    @property
    def limits(self) -> Limits:
        """The limits in force."""
        return self.run.limits

    @property
    def resources(self) -> Resources:
        """Where a model or a toolset keeps connections that outlive the run."""
        return self.run.resources

    @property
    def stopped(self) -> bool:
        """Whether the run ended or the tool timed out. A thread has to poll this."""
        return self.source.muted

    def write(self, chunk: Chunk | RawChunk) -> None:
        """Add a chunk to the message. Raises `ChunkError` if it would break the client."""
        if threading.get_ident() == self.run.thread:
            self.source.write(freeze(chunk))
        else:
            self._on_loop(self.source.write, freeze(chunk))

    def write_transient(self, data: Data) -> None:
        """Show data once. It reaches no store, replay or `on_finish`."""
        self.write(freeze_transient(data))

    def write_text(self, text: str) -> None:
        """Add a whole text part. Like data, it is not doubled when written again after a pause."""
        self._on_loop(self._write_whole, TextDelta(new_id(), text).frozen())

    def add_notice(self, code: str, text: str) -> None:
        """Tell the user that something was left out, guessed or cut short. Repeats are dropped."""
        self._on_loop(self.source.draft.add_notice, code, text)

    def add_usage(self, usage: Usage, model: str | None = None) -> None:
        """Count a model call that you made yourself, in the message and in the usage record.

        Unlike a write, it also counts after a stop.
        """
        if not isinstance(cast(object, usage), Usage):
            raise UsageError(f"add_usage() takes a Usage, not {type(usage).__name__}.")
        if usage.total_tokens:
            self._call_on_loop(lambda: self.begin_model_call(model or "", 0, int).finish(usage))

    def begin_model_call(
        self,
        model: str,
        input_tokens: int,
        count_output: Callable[[], int],
        purpose: Purpose = "answer",
    ) -> MeteredCall:
        """On the event loop, count a call from its start. The tokens given here are estimates."""
        draft = self.source.draft

        def add(served_by: str, usage: Usage) -> None:
            draft.add_usage(usage, served_by if purpose == "answer" else None)

        return self.run.meter.begin(model, purpose, input_tokens, count_output, add)

    def progress(self, output: Json) -> None:
        """In a tool, show a preliminary result. The model sees only the final one."""
        if self.tool_call_id is None:
            raise UsageError("progress() is for tools. Elsewhere, use write_transient().")
        chunk = ToolOutputAvailable(self.tool_call_id, output, True, provider_executed=True)
        self._on_loop(self._show, chunk.frozen())

    def merge(self, source: Mergeable) -> None:
        """Run a handler, or read a stream of chunks, beside this one. The run waits for it."""
        self._on_loop(self._merge, source)

    async def drain(self, source: Mergeable) -> None:
        """Like `merge`, but return when the source is done. Its failure is raised here."""
        branch = self._branch_for(source)
        try:
            await branch._consume(source)
        finally:
            mine, its = self.source.cursor, branch.source.cursor
            mine.resume_point = max(mine.resume_point, its.resume_point)

    def start_soon(self, function: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Start a task that the run owns: it waits for it, stops it, and fails if it fails."""
        self._on_loop(self._start, lambda: function(*args))

    def remember(self, value: Json) -> None:
        """Store JSON beside the message, unseen by clients, for `recall` after a pause."""
        self._on_loop(self.source.draft.note, notes.memory(self.source.key), codec.plain(value))

    def recall(self) -> Json:
        """Return what this handler last passed to `remember` in this message, or `None`."""
        return self.source.draft.reducer.notes.get(notes.memory(self.source.key))

    async def once(
        self, key: str, function: Callable[[], object], *, idempotent: bool = False
    ) -> Json:
        """Run a function once for this answer, and return its result as JSON on every pass.

        A sync function runs in a thread. An exception is not recorded, so the next call tries
        again. One that a crash or a stop cut off raises `Interrupted`, unless it is `idempotent`.
        """
        if not callable(function):
            raise UsageError(f"once() takes a function, not {type(function).__name__}.")
        await self.raise_if_stopped(key)
        run = self.run
        return await run_once(
            self.source,
            key,
            function,
            idempotent=idempotent,
            boundaries=run.boundaries,
            threads=run.threads,
        )

    async def ask(self, question: str, schema: Any = str) -> Any:
        """In a tool, pause the run until the user answers with a value of this type.

        The tool then runs again from its top, and this returns the answer. Raises `ToolError` if
        the user gives none that fits.
        """
        if self.tool_call_id is None:
            raise UsageError("ask() is for tools. In a handler, use an agent with a client tool.")
        await self.raise_if_stopped("ask()")
        asked = Question(question, schema)
        number = checksum(question)
        self._asked[number] = self._asked.get(number, 0) + 1
        name = f"{number}#{self._asked[number]}"
        if (call := find_question(self.source, name)) and call.is_settled:
            return asked.read_answer(call)
        put_question(self.source, self.tool_call_id, name, asked.call)
        raise Paused

    async def raise_if_stopped(self, subject: str) -> None:
        """Keep work from beginning when nothing that it writes would be taken."""
        if self.stopped:
            await anyio.lowlevel.checkpoint()  # A task that the run owns ends here, as cancelled.
            raise Orphaned(f"{subject} was stopped, since its run or its caller had ended.")

    def branch(self, label: str) -> Self:
        """Make a context whose ids, steps and memory are its own. Use it within `working()`."""
        return type(self)(self.run, self.source.child(label), self.tool_call_id)

    @contextmanager
    def working(self) -> Generator[Self]:
        """Mark a stretch of work. After the last one, what this context left open is closed."""
        self._workers += 1
        try:
            yield self
        except BaseException as error:
            self._leave(failed=not isinstance(first_cause(error), Paused))
            raise
        self._leave(failed=False)

    def _leave(self, *, failed: bool) -> None:
        self._workers -= 1
        if failed or not self._workers:
            self.source.close(failed=failed)

    def _on_loop(self, function: Callable[[*Args], None], *args: *Args) -> None:
        if not self.stopped:
            self._call_on_loop(function, *args)

    def _call_on_loop(self, function: Callable[[*Args], object], *args: *Args) -> None:
        if threading.get_ident() == self.run.thread:
            function(*args)
        else:
            with suppress(anyio.RunFinishedError):
                anyio.from_thread.run_sync(function, *args, token=self.run.loop)

    def _write_whole(self, text: TextDelta) -> None:
        if not self.source.checkpoints.take_repeat(self.source.cursor, (TextPart, text.delta)):
            for chunk in (TextStart(text.id), text, TextEnd(text.id)):
                self.write(chunk)

    def _show(self, chunk: ToolOutputAvailable) -> None:
        # A task that the tool left behind must not reopen the call.
        if (call := self.source.draft.reducer.call(chunk.tool_call_id)) and not call.is_settled:
            self.source.write(chunk)

    def _branch_for(self, source: object) -> "Context":
        kind = type(source).__name__
        if not callable(source) and not hasattr(source, "__aiter__"):
            raise UsageError(
                f"Expected a handler or an async iterable of chunks, got {kind}. "
                "Pass the handler itself, as in ctx.merge(agent)."
            )
        return self.branch(getattr(source, "__name__", kind))

    def _merge(self, source: Mergeable) -> None:
        branch = self._branch_for(source)
        self._spawn(lambda: branch._consume(source))

    def _start(self, work: Callable[[], Awaitable[object]]) -> None:
        async def task() -> None:
            with self.working():
                self._workers -= 1
                await work()

        # Counted now, so that parts stay open until the task has had its turn.
        self._workers += 1
        self._spawn(task)

    def _spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        async def task() -> None:
            with suppress(Orphaned):
                await work()

        self.run.spawn(task)

    async def _consume(self, source: Mergeable) -> None:
        with self.working():
            if callable(source):
                await call_handler(source, self)
            else:
                await read_stream(source, self.write, self.limits.stop_grace)


async def call_handler(handler: Handler, ctx: Context) -> None:
    """Await a handler, or say why it is not one.

    Nobody reads its result here. A stage that would then show nothing has an `as_handler` to call.
    """
    handler = getattr(handler, "as_handler", handler)
    if not inspect.isawaitable(work := handler(ctx)):
        raise UsageError(
            f"A handler is an async function that writes to its context, but this one gave "
            f"{type(work).__name__}. To yield chunks, pass the generator to ctx.merge()."
        )
    await work
