"""One execution of a handler, from `start` to its one ending."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio
from anyio.abc import TaskGroup
from attrs import evolve

from ..protocol.chunks import Abort, Chunk, Error, MessageMetadata, Start
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import PublicError
from ..protocol.messages import Message, new_id
from ..protocol.reducer import merge_metadata
from .context import Context, Handler, Paused, Scene, Turn, call_handler
from .draft import Draft, now
from .endings import RUN_INTERRUPTED, Outcome, closing_chunks, ending_for
from .hooks import Hooks, RunResult
from .limits import Limits
from .log import logger, report, run_ids
from .resources import Resources
from .source import Source
from .tasks import Latch, first_cause, is_cancelled, resolve
from .tracing import span
from .writer import StreamWriter


class Keeper:
    """Stores what a run writes. This one stores nothing."""

    def note(self, key: str, value: Json) -> None:
        """Take a note, in order with the chunks."""

    async def save(self, message: Message, last_chunks: Sequence[Chunk]) -> None:
        """Commit the final message. `last_chunks` go out only if this succeeds."""

    def end(self, message: Message) -> None:
        """Learn that the ending is out, and which message the viewers were left with."""


def first_draft(turn: Turn, hooks: Hooks) -> Message:
    """Return the message that a run starts from."""
    base = turn.continues or Message(
        hooks.get("generate_id", new_id)(),
        "assistant",
        (),
        {"createdAt": now()},
        author=turn.user.id,
    )
    return evolve(base, metadata=merge_metadata(base.metadata, {"outcome": "running"}))


class Run:
    """Owns every task of a handler. The first stop or failure decides the outcome."""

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
        keeper: Keeper,
    ) -> None:
        calls = (call.tool_call_id for m in (*turn.messages, base) for call in m.tool_calls)
        self.draft = Draft(base, out, limits, calls, keeper.note)
        self.draft.describe = hooks.get("message_metadata")
        if "on_step_finish" in hooks:
            self.draft.on_step_finish = self._queue_step
        self.start = Start(base.id, base.metadata).frozen()
        """The first chunk. The caller writes it, since a viewer may need a replay in its place."""
        self._handler = handler
        self._hooks = hooks
        self._keeper = keeper
        self._scene = Scene(turn, limits, resources, self._spawn)
        self._root = Source(self.draft, self._take_ending)
        self._tasks: TaskGroup | None = None
        self._working = Latch()
        self._outcome: Outcome | None = None
        self._error: BaseException | None = None
        self._steps: deque[Message] = deque()
        self._steps_told: anyio.Event | None = None

    def stop(self, outcome: Outcome = "stopped", error: BaseException | None = None) -> bool:
        """Cancel the run's work and drop what it writes from now on. False if it had ended."""
        if self._outcome is not None:
            return False
        self._outcome, self._error = outcome, error
        self.draft.halted = True
        self._root.cancel_work()
        if self._tasks and not self._working.is_empty:
            self._tasks.cancel_scope.cancel()
        return True

    async def execute(self, run_id: str) -> RunResult:
        """Run to the end. Cancelling this stops the run, which is still saved and ended.

        Give it a task that no other code holds, since no shield keeps asyncio's Task.cancel() out.
        """
        turn = self._scene.turn
        token = run_ids.set({"chat": turn.chat_id, "run": run_id})
        name = getattr(self._handler, "__name__", type(self._handler).__name__)
        facts = {"gen_ai.workflow.name": name, "gen_ai.conversation.id": turn.chat_id}
        try:
            with span("invoke_workflow", name, facts) as describe:
                result = await self._supervise()
                failure = result.error and type(result.error).__name__
                describe({"manywire.outcome": result.outcome, "error.type": failure})
                return result
        finally:
            run_ids.reset(token)
            self._let_go()

    def _let_go(self) -> None:
        """Break the cycles, so that the chat is freed now and not at some later collection."""
        self._root.forget_children()
        self.draft.on_step_finish = lambda: None
        self._tasks = None
        del self._scene, self._root

    async def _supervise(self) -> RunResult:
        results: list[RunResult] = []

        async def see_out() -> None:
            with anyio.CancelScope(shield=True):
                if not self._working.is_empty:
                    # Work that ignores the stop may keep its task, but not the chat.
                    with anyio.move_on_after(self._scene.limits.stop_grace):
                        await self._working.until_empty()
                results.append(await self._conclude())

        async with anyio.create_task_group() as self._tasks:
            try:
                self._spawn(self._handle)
                await self._working.until_empty()
            except BaseException:
                self.stop()
                # asyncio counts this task as cancelling, which would break a hook's own timeouts.
                self._tasks.start_soon(see_out)
                raise
            self.stop("paused" if self.draft.reducer.waiting else "completed")
            await see_out()
        return results[0]

    async def _handle(self) -> None:
        if self._outcome is None:
            if self.draft.describe:
                self.draft.add_metadata(self.draft.describe(self.start))
            context = Context(self._scene, self._root)
            with context.working():
                await call_handler(self._handler, context)

    def _spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        if self._tasks and self._outcome is None:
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
        except (Exception, SystemExit, BaseExceptionGroup) as error:
            cause = first_cause(error)
            if not self.stop("failed", cause) and self._outcome != "failed":
                report("clean-up failed", cause)
        except BaseException:
            self.stop()
            raise
        finally:
            self._working.leave()

    def _take_ending(self, chunk: Abort | Error) -> None:
        if isinstance(chunk, Error):
            self.stop("failed", PublicError(chunk.error_text))
        else:
            self.stop()

    def _queue_step(self) -> None:
        self._steps.append(self.draft.reducer.message)
        if self._tasks and len(self._steps) == 1:
            self._steps_told = anyio.Event()
            self._tasks.start_soon(self._tell_steps, self._steps_told)

    async def _tell_steps(self, told: anyio.Event) -> None:
        while self._steps:
            await self._call_hook("on_step_finish", self._steps[0])
            self._steps.popleft()
        told.set()

    async def _call_hook(self, name: str, argument: object) -> Any:
        if (hook := self._hooks.get(name)) is None:
            return None
        try:
            with anyio.fail_after(self._scene.limits.hook_timeout, shield=True):
                return await resolve(hook(argument))
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as error:
            # Behind the shield, a cancellation can only be that of a task which the hook awaited.
            report(f"{name} failed", error)
            return None

    async def _conclude(self) -> RunResult:
        if self._steps_told:
            await self._steps_told.wait()
        facts = await self._wind_up()
        try:
            if self.draft.describe:
                extra = MessageMetadata(self.draft.describe(ending_for(facts)) or {}).frozen()
                facts = merge_metadata(extra.message_metadata, facts)
        except Exception as error:
            facts = await self._fail_late(error)
        try:
            message, last = self._end_with(facts)
            await self._keeper.save(message, last)
        except Exception as error:
            message, last = self._end_with(facts := await self._fail_late(error))
        turn = self._scene.turn
        result = RunResult(
            outcome=facts["outcome"],
            message=message,
            messages=[*turn.messages, message],
            error=self._error,
            is_continuation=turn.continues is not None,
            chat_id=turn.chat_id,
            user=turn.user,
        )
        await self._call_hook("on_finish", result)
        for chunk in last:
            self.draft.emit(chunk)
        self._keeper.end(message)
        return result

    def _end_with(self, facts: JsonObject) -> tuple[Message, list[Chunk]]:
        """Return the final message, and the chunks that bring the draft to it."""
        message = self.draft.reducer.message
        message = evolve(message, metadata=merge_metadata(message.metadata, facts))
        return message, [MessageMetadata(facts).frozen(), ending_for(facts).frozen()]

    async def _fail_late(self, error: Exception) -> JsonObject:
        if self._outcome == "failed":
            report("ending the run failed", error)
        else:
            self._outcome, self._error = "failed", error
        return await self._wind_up()

    async def _wind_up(self) -> JsonObject:
        """Close what is open, report a failure once, and return the metadata of the ending."""
        if self._outcome == "completed" and self._scene.turn.continues:
            self._warn_of_dropped_approvals()
        for chunk in closing_chunks(self.draft.reducer, paused=self._outcome == "paused"):
            self.draft.emit(chunk)
        facts = self.draft.facts
        facts["outcome"] = self._outcome
        if self._outcome == "interrupted":
            return facts | {"errorText": RUN_INTERRUPTED}
        if self._error is not None:
            if "errorText" not in facts:
                text = report("run failed", self._error)
                custom = await self._call_hook("on_error", self._error)
                facts["errorText"] = custom if isinstance(custom, str) else text
            return facts | {"finishReason": "error"}
        if self._outcome == "stopped":
            return facts | {"finishReason": "other"}
        paused = self._outcome == "paused"
        return facts | {"finishReason": "tool-calls" if paused else self.draft.finish_reason}

    def _warn_of_dropped_approvals(self) -> None:
        for call in self.draft.reducer.message.tool_calls:
            if call.state == "approval-responded" and call.approval and call.approval.approved:
                logger().warning(
                    "an approved call did not run: the handler did not reach its agent again",
                    tool=call.tool_name,
                )
