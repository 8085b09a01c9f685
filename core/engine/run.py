"""One execution of a handler, from `start` to its one ending."""

from collections.abc import Awaitable, Callable, Iterator

import anyio
from anyio.abc import TaskGroup
from attrs import evolve

from ..protocol import notes
from ..protocol.chunks import Abort, Chunk, Error, Start
from ..protocol.codec import JsonObject
from ..protocol.errors import PublicError
from ..protocol.messages import Message, call_ids_in, new_id
from ..protocol.reducer import merge_metadata
from ..protocol.usage import Usage
from .checkpoints import Checkpoints
from .conclusion import Conclusion
from .context import Context, Handler, Paused, RunState, call_handler
from .draft import Draft, Listener, now
from .endings import Outcome
from .files import Files, FileStorage
from .hooks import HookCaller, Hooks, RunResult
from .inline_files import InlineFiles
from .limits import Limits
from .log import report, run_ids
from .meter import Account, Meter
from .recorder import Recorder
from .recovery import is_durable
from .resources import Resources
from .shared import unwrap
from .source import Source
from .tasks import Latch, first_cause, is_cancelled
from .tracing import span
from .turn import Turn
from .writer import StreamWriter

_OF_AN_ENDING = ("errorText", "errorCode", "finishReason")


def first_draft(turn: Turn, hooks: Hooks) -> Message:
    """Return the message that a run starts from."""
    base = turn.continues or Message(
        hooks.get("generate_id", new_id)(),
        "assistant",
        (),
        {"createdAt": now()},
        author=turn.user.id,
    )
    # Clients merge metadata, so a key can be cleared but not removed.
    earlier = base.metadata if base.metadata.__class__ is dict else ()
    cleared = {key: None for key in _OF_AN_ENDING if key in earlier}
    metadata = merge_metadata(base.metadata, {"outcome": "running", **cleared})
    if turn.is_resumed and notes.PASS in base.notes:
        return evolve(base, metadata=metadata)
    this_pass: JsonObject = {"start": len(base.parts), "isContinuation": turn.is_continuation}
    if "usage" in earlier:
        this_pass["earlierUsage"] = Usage.from_wire(base.metadata["usage"]).to_wire()
    return evolve(base, metadata=metadata, notes={**base.notes, notes.PASS: this_pass})


class Run:
    """Owns every task of a handler. The first stop, failure or suspension decides how it ends."""

    def __init__(
        self,
        handler: Handler,
        turn: Turn,
        base: Message,
        out: StreamWriter,
        *,
        hooks: Hooks,
        limits: Limits,
        resources: Resources,
        recorder: Recorder,
        storage: FileStorage | None = None,
        account: Account | None = None,
    ) -> None:
        self.start = Start(base.id, base.metadata).frozen()
        """The first chunk. The caller writes it, since a viewer may need a replay in its place."""
        self.name: str = getattr(handler, "__name__", type(handler).__name__)
        """The handler's name in spans and metrics."""
        self._handler = handler
        self._hooks = HookCaller(hooks, limits.hook_timeout)
        chat, memo = unwrap(turn.messages)
        calls = memo.collect(call_ids_in, chat, call_ids_in)
        self._draft = draft = Draft(
            base, out, recorder, limits, taken_ids=calls, is_resumed=turn.is_resumed
        )
        files = Files(turn.messages, draft.reducer, storage)
        draft.inline_files = InlineFiles(draft, storage, limits, self._spawn)
        self._meter = Meter(account)
        self._state = RunState(
            turn, limits, resources, self._spawn, is_durable(handler), files, self._meter
        )
        self._boundaries = self._state.boundaries
        draft.listener = Listener(
            describe=hooks.get("message_metadata"),
            on_step_start=self._boundaries.step.end_if_idle,
            on_step_finish=self._queue_step if "on_step_finish" in hooks else lambda: None,
            on_ending=self._take_ending,
            on_failure=self._take_failure,
        )
        self._root = Source(draft, Checkpoints(base, draft))
        self._tasks: TaskGroup | None = None
        self._working = Latch()
        self._has_failed_writing = False
        self._conclusion: Conclusion | None = None

    @property
    def result(self) -> RunResult | None:
        """How the run ended. It is set before `on_finish` is called."""
        return self._conclusion and self._conclusion.result

    def replay(self) -> Iterator[Chunk]:
        """Return the chunks that bring a new viewer to where the run is."""
        return self._draft.reducer.replay()

    def stop(self, outcome: Outcome = "stopped", error: BaseException | None = None) -> bool:
        """Cancel the run's work and drop what it writes from now on. False if it had ended."""
        if self._draft.halted:
            return False
        self._conclusion = Conclusion(self._draft, self._state, self._hooks, outcome, error)
        self._meter.cut_open_calls()
        self._halt()
        return True

    def steer(self) -> None:
        """Stop at the next step boundary, once the steps under way have their tool results."""
        if not self._draft.halted:
            self._boundaries.step.end = self.stop

    def wind_down(self) -> None:
        """Suspend at the next step boundary, once the work that cannot be resumed has finished."""
        if not self._draft.halted:
            self._boundaries.work.end = self.suspend

    def suspend(self) -> bool:
        """Cancel all work and write nothing more, not even an ending. False if it has an ending."""
        if not self._draft.halted:
            self._meter.cut_open_calls()
            self._draft.recorder = Recorder()
            self._halt()
        return self._conclusion is None

    async def execute(self, run_id: str) -> RunResult | None:
        """Run to the end, or return `None` once suspended.

        Cancelling this stops the run, which is still saved and ended. Give it a task that no other
        code holds, since no shield keeps asyncio's Task.cancel() out.
        """
        turn = self._state.turn
        token = run_ids.set({"chat": turn.chat_id, "run": run_id})
        facts = {"gen_ai.workflow.name": self.name, "gen_ai.conversation.id": turn.chat_id}
        try:
            with span("invoke_workflow", self.name, facts) as describe:
                await self._supervise()
                if result := self.result:
                    failure = None if result.error is None else type(result.error).__name__
                    describe({"manywire.outcome": result.outcome, "error.type": failure})
                else:
                    describe({"manywire.outcome": "handed-over"})
                return result
        finally:
            run_ids.reset(token)
            self._break_cycles()

    def _halt(self) -> None:
        self._draft.halted = True
        self._root.cancel_work()
        if self._tasks and not self._working.is_empty:
            self._tasks.cancel_scope.cancel()

    def _break_cycles(self) -> None:
        """Let the chat be freed now, and not at some later garbage collection."""
        self._root.forget_children()
        self._draft.detach()
        self._tasks = self._boundaries.step.end = self._boundaries.work.end = None
        del self._state, self._root

    async def _supervise(self) -> None:
        async with anyio.create_task_group() as self._tasks:
            try:
                self._spawn(self._handle)
                await self._working.until_empty()
            except BaseException:
                self.stop()
                # asyncio counts this task as cancelling, which would break a hook's own timeouts.
                self._tasks.start_soon(self._conclude)
                raise
            if not self._draft.reducer.waiting:
                self.stop("completed")
            else:
                self.stop("stopped" if self._boundaries.step.end else "paused")
            await self._conclude()

    async def _conclude(self) -> None:
        if self._conclusion is None:
            return
        with anyio.CancelScope(shield=True):
            if not self._working.is_empty:
                # Work that ignores the stop may keep its task, but not the chat.
                with anyio.move_on_after(self._state.limits.stop_grace):
                    await self._working.until_empty()
            await self._conclusion.carry_out()

    async def _handle(self) -> None:
        draft = self._draft
        if not draft.halted:
            if draft.listener.describe:
                draft.add_metadata(draft.listener.describe(self.start))
            context = Context(self._state, self._root)
            with context.working():
                await call_handler(self._handler, context)

    def _spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        if self._tasks and not self._draft.halted:
            self._working.enter()
            self._tasks.start_soon(self._guard, work)

    async def _guard(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            try:
                await work()
            except* Paused:
                pass
        except anyio.get_cancelled_exc_class() as error:
            # The task ends here either way. Raised further, this would keep the chat in a cycle.
            if is_cancelled():
                self.stop()
            else:
                self.stop("failed", error)
        except KeyboardInterrupt:
            self.stop()
            raise
        except BaseException as error:
            cause = first_cause(error)
            has_failed = self._conclusion and self._conclusion.outcome == "failed"
            if not self.stop("failed", cause) and not has_failed:
                report("clean-up failed", cause)
        finally:
            self._working.leave()

    def _take_ending(self, chunk: Abort | Error) -> None:
        if isinstance(chunk, Error):
            self.stop("failed", PublicError(chunk.error_text))
        else:
            self.stop()

    def _take_failure(self, error: BaseException) -> None:
        if not self._has_failed_writing and not self.stop("failed", error):
            report("writing failed", error)
        self._has_failed_writing = True

    def _queue_step(self) -> None:
        if self._tasks:
            self._hooks.queue_step(self._draft.reducer.message, self._tasks)
