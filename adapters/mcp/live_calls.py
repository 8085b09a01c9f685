"""The calls that are open on one server, and which of them a question from the server is for.

Before protocol 2026-07-28 a server asks in the middle of a call, which stays open until the user
has answered. So each call runs in a task of the connection's, and can outlast the run that made it.

Over streamable HTTP a question arrives on its call's own response. Elsewhere nothing names the
call, and all users share the connection. A question is then shown only if every open call is from
one user, and those that have no question open are in one chat. Calls that were cancelled lately
count as open, since a server may ignore a cancellation.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar

import anyio
import attrs
from anyio.abc import TaskGroup

from ...core.engine.context import Context
from ...core.engine.limits import Limits
from ...core.engine.log import logger
from ...core.engine.tasks import Signal
from ...core.protocol.codec import JsonObject
from ...core.protocol.messages import new_id
from .elicitation import CANCEL, Elicitation, InputRequired
from .errors import UnknownAsker

Reply = JsonObject | InputRequired
ShowProgress = Callable[[JsonObject], None]
Owner = tuple[str, str]
"""The ids of a user and a chat."""

_WAIT_FOR_OTHERS = 5
"""Seconds that a question waits for other users' calls to end. A call that ends this soon is not
one that asked and then gave up waiting for a person."""

# The mcp package handles a message on a response stream in the context that sent the request.
_current_call = ContextVar["LiveCall | None"]("manywire_mcp_call", default=None)


@attrs.define(eq=False)
class OpenQuestion:
    """A question that a server waits on, in the middle of `call`."""

    call: "LiveCall"
    asked: Elicitation
    id: str = attrs.field(factory=new_id)
    answer: JsonObject = CANCEL
    answered: anyio.Event = attrs.field(factory=anyio.Event)


class LiveCall:
    """One request to run a tool, from when it is sent until a run has taken its reply."""

    def __init__(self, ctx: Context) -> None:
        self.id = new_id()
        self.user_id = ctx.user.id
        self.owner: Owner = ctx.user.id, ctx.chat_id
        self.questions: dict[str, OpenQuestion] = {}
        self._scope = anyio.CancelScope()
        self._changed = Signal()
        self._reply: Reply | Exception | None = None
        self._show: ShowProgress | None = None
        self._is_given_up = False

    async def run(self, send: Callable[[ShowProgress], Awaitable[Reply]]) -> bool:
        """Send the request and keep its reply. Return `False` if it was cancelled."""
        _current_call.set(self)
        with self._scope:
            try:
                self._reply = await send(self._on_progress)
            except Exception as error:
                self._reply = error
            self._changed.fire()
        return self._reply is not None

    async def wait(self, ctx: Context) -> Reply | OpenQuestion:
        """Return the reply, or the next question. Cancelling this cancels the call."""
        self._show = ctx.progress
        try:
            while self._reply is None and not self.questions:
                await self._changed.next().wait()
        except anyio.get_cancelled_exc_class():
            self.give_up(0)
            raise
        finally:
            self._show = None
        if isinstance(self._reply, Exception):
            raise self._reply
        return next(iter(self.questions.values())) if self._reply is None else self._reply

    async def ask(self, asked: Elicitation) -> JsonObject:
        """Return the user's answer to a question of the server's."""
        if self._is_given_up:
            return CANCEL
        question = OpenQuestion(self, asked)
        self.questions[question.id] = question
        self._changed.fire()
        try:
            await question.answered.wait()
        finally:
            self.questions.pop(question.id, None)
        return question.answer

    def answer(self, question_id: str, answer: JsonObject) -> None:
        """Pass on an answer, unless the server has withdrawn the question."""
        if question := self.questions.pop(question_id, None):
            question.answer = answer
            question.answered.set()

    def give_up(self, grace: float) -> None:
        """Dismiss the call's questions, and cancel it unless it ends within `grace` seconds."""
        self._is_given_up = True
        for question_id in list(self.questions):
            self.answer(question_id, CANCEL)
        self._scope.deadline = anyio.current_time() + grace

    def _on_progress(self, progress: JsonObject) -> None:
        if self._show:
            self._show(progress)


class LiveCalls:
    """Runs one server's calls in `tasks`. `timeout` is the seconds that a call may take."""

    def __init__(self, server: str, tasks: TaskGroup, timeout: float) -> None:
        self._server = server
        self._tasks = tasks
        self._timeout = timeout
        self._running: dict[str, LiveCall] = {}
        self._paused: dict[str, tuple[LiveCall, anyio.CancelScope]] = {}
        self._cancelled: dict[Owner, float] = {}
        """Until when each owner's cancelled calls may still be running, soonest first."""
        self._untraced = 0
        """How many questions are waiting until their call is known."""
        self._refusals = 0
        self._changed = Signal()

    @property
    def is_idle(self) -> bool:
        """Whether the server has no call open."""
        return not self._running

    def start(self, ctx: Context, send: Callable[[ShowProgress], Awaitable[Reply]]) -> LiveCall:
        """Run a request in the background."""
        call = LiveCall(ctx)
        self._running[call.id] = call
        self._tasks.start_soon(self._run, call, send)
        return call

    def pause(self, call: LiveCall, limits: Limits) -> None:
        """Keep a call for `resume`, while its run waits for the user."""
        if len(self._paused) >= limits.mcp_waiting_calls:
            self.drop(next(iter(self._paused)))
        self._paused[call.id] = call, (timer := anyio.CancelScope())
        self._tasks.start_soon(self._expire, call.id, timer, limits.mcp_question_timeout)

    def resume(self, call_id: str) -> LiveCall | None:
        """Return a paused call, or `None` if this process no longer has it."""
        if call_id not in self._paused:
            return None
        call, timer = self._paused.pop(call_id)
        timer.cancel()
        return call

    def drop(self, call_id: str) -> None:
        """Tell the server that a paused call's questions will get no answer."""
        if call := self.resume(call_id):
            call.give_up(self._timeout)

    def forget_cancelled(self) -> None:
        """Note that the connection is new, so no cancelled call can ask on it."""
        self._cancelled.clear()

    async def ask(self, asked: Elicitation) -> JsonObject:
        """Return the answer of the user whose call asks this, or raise `UnknownAsker`."""
        return await (_current_call.get() or await self._find_asker()).ask(asked)

    async def _run(self, call: LiveCall, send: Callable[[ShowProgress], Awaitable[Reply]]) -> None:
        if not await call.run(send):
            self._cancelled.pop(call.owner, None)
            self._cancelled[call.owner] = anyio.current_time() + self._timeout
        self._prune_cancelled()
        del self._running[call.id]
        self._changed.fire()

    async def _expire(self, call_id: str, timer: anyio.CancelScope, seconds: float) -> None:
        with timer:
            await anyio.sleep(seconds)
            self.drop(call_id)

    def _prune_cancelled(self) -> None:
        now = anyio.current_time()
        while self._cancelled and self._cancelled[first := next(iter(self._cancelled))] < now:
            del self._cancelled[first]

    async def _find_asker(self) -> LiveCall:
        """Wait for calls to end, which the one that asked cannot do, until the asker is known."""
        calls, refusals = list(self._running.values()), self._refusals
        deadline = anyio.current_time() + _WAIT_FOR_OTHERS
        self._prune_cancelled()
        self._untraced += 1
        try:
            # A refusal ends a call that may have asked this too, so it refuses all that wait.
            while refusals == self._refusals:
                calls = [call for call in calls if call.id in self._running]
                free = [call for call in calls if not call.questions] or calls
                owners = {call.owner for call in free} | self._cancelled.keys()
                # A call that waits for an answer can still ask again, so its user counts too.
                has_one_owner = len(owners) == len({call.user_id for call in calls}) == 1
                if self._untraced >= len(free):
                    # Each may be waiting for an answer. Among one owner's, any can show it.
                    if free and has_one_owner:
                        return free[0]
                    break
                with anyio.move_on_at(None if has_one_owner else deadline) as waiting:
                    await self._changed.next().wait()
                if waiting.cancelled_caught:
                    break
            self._refusals += 1
            logger().warning("MCP question cannot be traced to one user", server=self._server)
            raise UnknownAsker(
                "The question was not shown, because the client cannot tell which user's call "
                "it is for. Try the call again later."
            )
        finally:
            self._untraced -= 1
            self._changed.fire()
