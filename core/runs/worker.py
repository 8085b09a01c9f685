"""Starts runs on this node: a new command at once, and queued or orphaned runs in their turn."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Literal

from ..chats.access import Action
from ..chats.admission import Continuation, NewTurn, Plan, span_for_admission
from ..chats.changes import prepare_start
from ..chats.chat import Change, Chat, Span
from ..chats.commands import Append, decode_command, ids_named_by
from ..chats.planning import plan_command
from ..chats.serialization import weigh
from ..chats.tree import HidesOthers
from ..engine.log import as_refusal
from ..engine.metrics import HANDOVERS
from ..engine.tasks import Latch, Signal
from ..engine.turn import User
from ..protocol import codec
from ..protocol.codec import Json
from ..protocol.errors import Forbidden, Refusal, Unauthenticated, Unavailable
from .execution import Execution
from .flusher import Flusher
from .jobs import Job, is_too_old, new_job, rebuild_user, stored_user, take_over
from .node import Node
from .open_chat import OpenChat
from .record import RunRecord
from .registry import ChatRegistry
from .titles import title_later
from .unstored import UnstoredRun
from .without_run import carry_out_without_run, end_with_reply, post_unanswered

WORK_TOPIC = "work"
"""The bus topic on which a node that is closing names the chats whose runs it leaves."""

Shutdown = Literal["hand-over", "interrupt"]


class Worker:
    """Owns the executions of this node. The caller of an async method holds the chat's lock."""

    def __init__(self, node: Node, registry: ChatRegistry, flusher: Flusher) -> None:
        self.executions: dict[str, Execution] = {}
        """By the chat's id. One stays here until its answer is saved."""
        self._unstored: set[UnstoredRun] = set()
        self.busy = Latch()
        """Counts the executions, and the work that may lead to one."""
        self._node = node
        self._registry = registry
        self._flusher = flusher
        self._woken: set[str] = set()
        self._started = Signal()
        self._shutdown: Shutdown | None = None

    @property
    def live_runs(self) -> int:
        """How many runs are executing here, with or without a chat."""
        return len(self.executions) + len(self._unstored)

    def wake(self, chat_id: str) -> None:
        """Take the chat's next run soon, if there is one for this node."""
        if chat_id not in self._woken and self._shutdown != "hand-over":
            self._woken.add(chat_id)
            if chat_id not in self.executions:
                self._take_soon(chat_id)

    def offer(self, chat_id: str) -> None:
        """Wake a chat that any node may take, if there is room here."""
        if self._node.quotas.free > len(self._woken) and not self._node.is_closing:
            self.wake(chat_id)

    async def until_executing(self) -> None:
        """Return once this node has a run."""
        if not self.live_runs:
            await self._started.next().wait()

    async def poll(self) -> None:
        """Wake every chat that has a run for this node, as far as there is room."""
        node = self._node
        for run in await node.store.available_runs(node.agents, node.limits.runs):
            # Even if another node has reserved a queued run, a blocked one ahead of it may be ours.
            if run.state == "queued" or self._can_take(run):
                self.offer(run.chat_id)

    def shut_down(self, how: Shutdown, *, is_grace_over: bool) -> None:
        """Hand the runs over or interrupt them. During the grace they may finish what they do."""
        self._shutdown = self._shutdown or how
        for execution in list(self.executions.values()):
            self._hand_over_or_interrupt(execution, is_grace_over=is_grace_over)
        for run in self._unstored if is_grace_over else ():
            run.stop("interrupted")

    def start_unstored(self, run: UnstoredRun) -> None:
        """Start a run that has no chat. A shutdown gives it the grace, and then interrupts it."""
        self._unstored.add(run)
        run.held.callback(self._unstored.remove, run)
        run.held.enter_context(self.busy)
        self._started.fire()
        self._node.spawn(run.execute)

    async def load(
        self, open_chat: OpenChat, user: User, action: Action, span: Span | None = None
    ) -> Chat:
        """Load a chat for a request. An orphaned run is taken first, so the result is settled."""
        chat = await self._node.load_for(open_chat.id, user, action, span)
        if chat.run and chat.run.state == "orphaned" and self._can_take(chat.run):
            with self.busy:
                await self._take_next(open_chat)
            return await self._node.store.load(open_chat.id, span)
        return chat

    async def carry_out(
        self,
        open_chat: OpenChat,
        chat: Chat,
        run: RunRecord,
        plan: Plan,
        user: User,
        body: Mapping[str, Json],
    ) -> bool:
        """Do what a plan says on an idle chat. Return False if the chat has changed meanwhile."""
        if isinstance(plan, NewTurn | Continuation):
            return await self._start(open_chat, chat, run, plan, user, body)
        return await carry_out_without_run(self._node, open_chat, chat, run, plan, body)

    def _take_soon(self, chat_id: str) -> None:
        async def take() -> None:
            try:
                with self._registry.hold(chat_id) as open_chat, suppress(Unavailable):
                    async with open_chat.lock.ticket():
                        self._woken.discard(chat_id)
                        await self._take_next(open_chat)
            finally:
                self.busy.leave()

        self.busy.enter()
        self._node.spawn(take)

    async def _take_next(self, open_chat: OpenChat) -> None:
        """Take the chat's runs in order, until one executes or none is left for this node."""
        store = self._node.store
        while waiting := self._next_run(await store.load(open_chat.id)):
            span = Span() if waiting.state == "orphaned" else Span(last=1, for_command=True)
            chat = await store.load(open_chat.id, span)
            if (run := self._next_run(chat)) is None or run.state != waiting.state:
                continue
            if run.state == "orphaned":
                await self._take_orphan(open_chat, chat, run)
            else:
                await self._take_queued(open_chat, chat, run)
            if open_chat.id in self.executions:
                return

    def _next_run(self, chat: Chat) -> RunRecord | None:
        # A run that is queued after a pause lets the pause lapse. The blocked runs then go first.
        may_start = any(run.state == "queued" for run in chat.queue)
        run = chat.live_run or (chat.queue[0] if may_start else None)
        return run if run and self._can_take(run) else None

    def _can_take(self, run: RunRecord) -> bool:
        if run.state == "running" or run.chat_id in self.executions:
            return False
        if self._shutdown == "hand-over" or (self._shutdown and run.state == "orphaned"):
            return False
        if run.is_reserved and not self._flusher.reserved_user(run.id):
            return False
        needs_no_agent = run.inbox == "stop" or is_too_old(run, self._node.limits)
        return run.agent in self._node.agents or needs_no_agent

    async def _take_orphan(self, open_chat: OpenChat, chat: Chat, run: RunRecord) -> None:
        if job := await take_over(self._node, chat, run):
            HANDOVERS.record(1, "interrupted" if job.base.only_ends else "resumed")
            # The new base is compared with what the viewers have, so they need the old lines first.
            await open_chat.catch_up(run.id)
            execution = self._execute(open_chat, job)
            if job.base.only_ends:
                # The request that waits for the lock then finds the answer in history.
                await execution.saved.wait()

    async def _take_queued(self, open_chat: OpenChat, chat: Chat, run: RunRecord) -> None:
        try:
            user, command = await self._allowed_user(chat, run), decode_command(run.command)
            span = span_for_admission(ids_named_by(command))
            if (loaded := await self._node.store.load(chat.id, span)).version != chat.version:
                return
            sender, body = user or stored_user(run), codec.loads(run.body)
            try:
                planned, plan = await plan_command(self._node.store, loaded, command, sender)
            except HidesOthers:
                if not isinstance(command, Append):
                    raise
                await post_unanswered(open_chat, loaded, run, command, sender)
                return
            await self.carry_out(open_chat, planned, run, plan, sender, body)
        except Unavailable:
            raise
        except Exception as error:
            await end_with_reply(open_chat, run, Change.of_run(chat, run), as_refusal(error))
        else:
            if user is None and (execution := self.executions.get(chat.id)):
                # The message is kept, with an answer that its user can continue.
                execution.interrupt()

    async def _allowed_user(self, chat: Chat, run: RunRecord) -> User | None:
        """Return a queued run's user, or `None` if that user cannot be rebuilt. It may refuse."""
        try:
            user = self._flusher.reserved_user(run.id) or await rebuild_user(self._node, run)
        except (Forbidden, Unauthenticated):
            raise
        except Refusal:
            return None
        await self._node.require(user, "write", chat.info)
        return user

    async def _start(
        self,
        open_chat: OpenChat,
        chat: Chat,
        run: RunRecord,
        plan: NewTurn | Continuation,
        user: User,
        body: Mapping[str, Json],
    ) -> bool:
        node = self._node
        if (whole := await node.cache.complete(chat)) is None:
            return False
        chat, known = whole
        start = await prepare_start(chat, known, plan, run, user, body, node.options)
        if isinstance(plan, NewTurn):
            node.quotas.check_growth(chat, start.change)
        else:
            # A full chat may still be continued, but the body that it keeps must not grow for ever.
            node.quotas.check_chat_size(await weigh(start.stored_base.request_body))
        job = new_job(node, chat, start)
        if open_chat.has_members:
            await open_chat.watch.prepare(job.chat)
        open_chat.relay.listen(lines=False)
        if not await node.store.commit(start.change):
            return False
        node.cache.keep(chat, start.change, start.history)
        self._execute(open_chat, job)
        if open_chat.has_members:
            open_chat.watch.show_run(job.run, start.messages, chat.version + 1)
        return True

    def _execute(self, open_chat: OpenChat, job: Job) -> Execution:
        chat_id, held = open_chat.id, ExitStack()
        give_title = title_later(self._node, job.turn, job.run.agent)

        def on_done(execution: Execution, has_more: bool) -> None:
            del self.executions[chat_id]
            if has_more and self._shutdown == "hand-over" and self._node.bus:
                self._node.bus.publish(WORK_TOPIC, chat_id.encode())
            if chat_id in self._woken:
                self._take_soon(chat_id)
            elif has_more:
                self.wake(chat_id)
            held.close()
            self._node.cache.grow(chat_id, execution.answer_weight)
            give_title(execution.outcome)

        execution = Execution(self._node, open_chat, self._flusher, job, on_done)
        self.executions[chat_id] = execution
        held.enter_context(self.busy)
        held.enter_context(self._registry.hold(chat_id))
        self._flusher.unreserve(job.run.id)
        self._started.fire()
        if job.base.only_ends:
            execution.interrupt()
        if job.run.inbox:
            execution.receive(job.run.inbox)
        if self._shutdown:
            self._hand_over_or_interrupt(execution, is_grace_over=True)
        return execution

    def _hand_over_or_interrupt(self, execution: Execution, *, is_grace_over: bool) -> None:
        if self._shutdown == "hand-over" and execution.can_move:
            execution.hand_over(finishes_step=not is_grace_over)
        elif is_grace_over:
            execution.interrupt()
