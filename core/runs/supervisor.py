"""A node's life: its connections, its periodic work, and its shutdown."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup, TaskStatus

from ..chats.bus import Bus
from ..chats.cache import CHECK_INTERVAL, ChatCache
from ..chats.file_service import FileService
from ..chats.file_store import Contents
from ..chats.store import Store
from ..engine.context import Handler
from ..engine.limits import DEFAULT_LIMITS
from ..engine.log import report
from ..engine.resources import open_resources
from ..engine.tasks import background
from ..protocol.errors import Forbidden, Restarted, Unavailable, UsageError
from .flusher import Flusher
from .node import ChatOptions, Node, shutting_down
from .quotas import RunQuotas
from .registry import ChatRegistry
from .sampling import Sampler
from .worker import WORK_TOPIC, Worker

_REVIEW_INTERVAL = 0.2
_POLL_INTERVAL = 0.5
_NEWS_INTERVAL = 1
_PRESENCE_INTERVAL = 4
_SWEEP_INTERVAL = 20
_GIL_INTERVAL = 0.025
_GIL_PAUSE = 0.001
_SAVE_TIMEOUT = 18
_ERASED_TOPIC = "erased"


class Supervisor:
    """Runs the loops that a node needs whether or not requests come."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.registry = ChatRegistry(node)
        self.flusher = Flusher(node.store, node.ledger)
        self.worker = Worker(node, self.registry, self.flusher)
        self.sampler = Sampler(node, self.registry, self.worker)
        self.is_alive = True
        """Whether all of the loops are running."""
        self._checking = anyio.Lock()
        self._checks_done, self._store_worked = 0, False

    def start(self) -> None:
        """Start the loops."""
        for step, pause in (
            (self.flusher.flush_forever, _REVIEW_INTERVAL),
            (self.flusher.publish_forever, _REVIEW_INTERVAL),
            (self._share_gil, 0),
            (self._review_executions, 0),
            (self.worker.poll, _POLL_INTERVAL),
            (self._look_for_news, _NEWS_INTERVAL),
            (self._check_members, _NEWS_INTERVAL),
            (self._refresh_presence, _PRESENCE_INTERVAL),
            (self.node.cache.check, CHECK_INTERVAL),
            (self.node.store.sweep, _SWEEP_INTERVAL),
            (self.node.files.sweep, _REVIEW_INTERVAL),
            (self.sampler.sample_process, 0),
            (self.sampler.sample_queue, _NEWS_INTERVAL),
        ):
            self.node.spawn(self._repeat, step, pause)
        if bus := self.node.bus:
            bus.subscribe(WORK_TOPIC, lambda chat_id: self.worker.offer(chat_id.decode()))
            bus.subscribe(_ERASED_TOPIC, self._hear_erasure)

    def dismiss_erased(self, user_id: str) -> None:
        """End a user's joins on this node, and on those that the bus reaches."""
        self._dismiss_erased_here(user_id)
        if bus := self.node.bus:
            bus.publish(_ERASED_TOPIC, f"{self.node.id} {user_id}".encode())

    async def store_works(self) -> bool:
        """Whether the store takes writes. Callers share a check, since anyone may ask for one."""
        done_before = self._checks_done
        async with self._checking:
            if self._checks_done == done_before:
                self._store_worked = False
                with suppress(Unavailable):
                    await self.node.store.check()
                    self._store_worked = True
                self._checks_done += 1
            return self._store_worked

    async def shut_down(self, grace: float, *, hand_over: bool) -> None:
        """Refuse new sends, end or hand over every run, and send the viewers away."""
        node, worker = self.node, self.worker
        node.is_closing = True
        how = "hand-over" if hand_over and node.store.is_persistent else "interrupt"
        for is_grace_over, seconds in ((False, grace), (True, _SAVE_TIMEOUT)):
            worker.shut_down(how, is_grace_over=is_grace_over)
            with anyio.move_on_after(seconds):
                await worker.busy.until_empty()
        with suppress(Unavailable):
            await node.ledger.unsaved().save(node.store)
            await self.flusher.release_reserved()
        for open_chat in self.registry.chats:
            open_chat.dismiss_viewers(shutting_down(), mid_answer=Restarted())

    async def _repeat(self, step: Callable[[], Awaitable[object]], pause: float) -> None:
        """Call `step` for ever. A failure costs that one call."""
        try:
            while True:
                try:
                    await step()
                except Unavailable:
                    pass  # The store has logged its outage.
                except Exception as error:
                    report("periodic work failed", error)
                await anyio.sleep(pause)
        finally:
            self.is_alive = False

    async def _share_gil(self) -> None:
        """While a run keeps the loop busy, pause it now and then for the other threads.

        A busy loop drops the GIL at each turn and takes it back before a waiting thread has woken.
        Python counts that as sharing and forces no switch, so the thread can wait for seconds.
        """
        await self.worker.until_executing()
        before = time.thread_time()
        await anyio.sleep(_GIL_INTERVAL)
        if time.thread_time() - before > _GIL_INTERVAL * 0.7:
            time.sleep(_GIL_PAUSE)

    async def _review_executions(self) -> None:
        """Take unwatched runs off the bus, and stop them in time if the runtime is set to."""
        await self.worker.until_executing()
        await anyio.sleep(_REVIEW_INTERVAL)
        patience, now = self.node.options.get("stop_unwatched_after"), anyio.current_time()
        for open_chat in self.registry.chats if self.node.bus or patience is not None else ():
            if (execution := self.worker.executions.get(open_chat.id)) and open_chat.local_run:
                execution.journal.review(is_watched_elsewhere=open_chat.is_watched_elsewhere)
                run = execution.run
                if patience is None or run.is_background or open_chat.is_watched(run.id):
                    execution.last_watched = now
                elif now - execution.last_watched > patience:
                    execution.receive("stop")

    async def _look_for_news(self) -> None:
        """Notice what other nodes did to chats with members, whether or not the bus told of it."""
        if watches := {chat.id: chat.watch for chat in self.registry.chats if chat.has_members}:
            for chat_id, version in (await self.node.store.versions(watches)).items():
                watches[chat_id].notice_version(version)

    async def _check_members(self) -> None:
        """Check access again in the rooms that are due, beginning one in each turn of the loop."""
        for open_chat in self.registry.chats:
            if open_chat.has_members and open_chat.watch.check_if_due():
                await anyio.lowlevel.checkpoint()

    def _hear_erasure(self, message: bytes) -> None:
        sender, _, user_id = message.decode().partition(" ")
        if sender != self.node.id:
            self._dismiss_erased_here(user_id)

    def _dismiss_erased_here(self, user_id: str) -> None:
        for open_chat in self.registry.chats:
            if open_chat.has_members:
                open_chat.watch.dismiss_user(user_id, Forbidden("This user was erased."))

    async def _refresh_presence(self) -> None:
        for open_chat in self.registry.chats if self.node.bus else ():
            open_chat.refresh_presence()


@asynccontextmanager
async def open_supervisor(
    agents: Mapping[str, Handler],
    store: Store,
    bus: Bus | None,
    options: ChatOptions,
    bucket: Contents | None,
) -> AsyncGenerator[Supervisor]:
    """Serve chats for the length of a block, and shut down in order at its end."""
    if bus and not store.is_shared:
        raise UsageError(
            "A bus joins nodes that share one store. Use it with a postgresql:// store, or drop it."
        )
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(store.open())
        if bus:
            await stack.enter_async_context(bus.open())
        resources = await stack.enter_async_context(open_resources())
        owner = await stack.enter_async_context(background())
        limits = options.get("limits", DEFAULT_LIMITS)
        node = Node(
            agents=agents,
            store=store,
            cache=ChatCache(store, limits.cache_memory),
            files=FileService(store, bucket, limits),
            bus=bus,
            options=options,
            limits=limits,
            quotas=RunQuotas(limits),
            tasks=await owner.start(_shielded_tasks),
            resources=resources,
        )
        supervisor = Supervisor(node)
        try:
            supervisor.start()
            yield supervisor
        finally:
            try:
                with anyio.CancelScope(shield=True):
                    await supervisor.shut_down(limits.shutdown_grace, hand_over=True)
            finally:
                node.tasks.cancel_scope.cancel()
                supervisor.sampler.close()


async def _shielded_tasks(*, task_status: TaskStatus[TaskGroup]) -> None:
    """Hold a task group that outlasts a cancellation of the runtime, so that it can shut down."""
    async with anyio.create_task_group() as tasks:
        task_status.started(tasks)
        tasks.cancel_scope.shield = True
        await anyio.sleep_forever()
