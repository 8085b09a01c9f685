"""One chat as this node sees it: its current run, wherever that executes, and who is watching.

`sync` is the one way that news from the store gets in. Bus messages and a slow poll only say when
to call it, so a lost message costs time and nothing else.
"""

import functools
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import anyio

from ..engine.context import User
from ..engine.log import report
from ..engine.tasks import Signal
from ..engine.writer import StreamWriter
from ..protocol import codec
from ..protocol.codec import Json
from ..protocol.content import Data
from ..protocol.errors import Deleted, Refusal, Unavailable
from .access import Action
from .audience import Audience, Member
from .feed import Feed, retell
from .journal import lease_lost
from .mirror import Mirror
from .node import Node
from .recovery import recover
from .relay import Kind, Relay
from .store import Chat, RunInfo, StoredMessage

_EARLY_BATCHES = 1024
_RESYNC_PAUSE = 0.05
_POLL_INTERVAL = 0.2
_BUS_SILENCE = 1


class Room:
    """Lives while anything on this node uses the chat. Hold `lock` to sync or to begin a run."""

    def __init__(self, node: Node, chat_id: str) -> None:
        self.chat_id = chat_id
        self.lock = anyio.Lock(fast_acquire=True)
        self.changed = Signal()
        self.version = 0
        """The version that the members have been shown."""
        self._runs_ended = 0
        self.owner: str | None = None
        self.feed: Feed | None = None
        self.mirror: Mirror | None = None
        self.audience = Audience(node.tasks, self.report_presence)
        self.relay = Relay(node.bus, node.id, chat_id, self._hear)
        self._node = node
        self._last_run: str | None = None
        self._early: deque[tuple[str, int, list[bytes]]] = deque(maxlen=_EARLY_BATCHES)
        self._nudged = self._syncing = False

    @property
    def is_watched(self) -> bool:
        """Whether anyone, on any node, is watching."""
        return self._is_watched_here or self.audience.is_watched_elsewhere

    @property
    def _is_watched_here(self) -> bool:
        return bool(self.audience.members or (self.feed and self.feed.viewers))

    @property
    def runs_here(self) -> bool:
        """Whether this node is executing the chat's run."""
        return self.feed is not None and self.mirror is None

    @property
    def is_waiting_for_news(self) -> bool:
        """Whether it has members and no run to show them."""
        return bool(self.audience.members) and self.feed is None

    async def sync(self) -> Chat:
        """Load the chat, end its run if that is orphaned, and show the members what is new."""
        chat = await self._load()
        self.owner = chat.owner
        if chat.deleted:
            self.close(Deleted())
        if self.mirror:
            await self._catch_up(self.mirror, chat)
        if self.feed is None and chat.version > self.version:
            await self._advance(chat)
        return chat

    async def sync_for(self, user: User, action: Action) -> Chat:
        """Sync, and check that the user may do this. The result is current when it is returned."""
        while True:
            runs_ended = self._runs_ended
            chat = await self.sync()
            await self._node.require(user, action, chat.id, chat.owner)
            if runs_ended == self._runs_ended:
                return chat

    async def own_feed_for(self, user: User, action: Action) -> Feed | None:
        """Give the feed of a run on this node, after the same check. It needs no store."""
        if self.runs_here:
            await self._node.require(user, action, self.chat_id, self.owner)
        return self.feed if self.runs_here else None

    async def until_changed(self, changed: anyio.Event, chat: Chat) -> None:
        """Wait for an event from `self.changed`, or for another process to change the chat."""
        while True:
            with anyio.move_on_after(None if self.runs_here else _POLL_INTERVAL):
                return await changed.wait()
            head = await self._node.store.load(self.chat_id, messages=False)
            if head.version != chat.version or (head.run and head.run.status == "orphaned"):
                return None

    async def request_stop(self, run: RunInfo) -> None:
        """Have a run stopped, on whichever node it is."""
        if owned := self._node.upkeep.runs.get(run.id):
            owned.run.stop()
        else:
            self.relay.send("stop", run.id)
            await self._node.store.request_stop(run.id)

    def history(self, chat: Chat) -> list[StoredMessage]:
        """Give the chat's messages without an answer that is being written."""
        live = {run.message_id for run in (chat.live_run, self.feed and self.feed.run) if run}
        return [message for message in chat.messages if message.id not in live]

    def follow(self, chat: Chat) -> Feed | None:
        """Give the feed of the live run, and start mirroring it if it is another process's."""
        if self.feed is None and (run := chat.live_run):
            self.relay.listen(lines=True)
            self.mirror = Mirror(chat.messages[-1].decode(), self.open_feed(run))
            self.nudge()
        return self.feed

    def open_feed(self, run: RunInfo) -> Feed:
        """Make the feed of the chat's new run."""
        self._last_run = run.id
        self.feed = Feed(run, self._node.tasks, self._end_feed)
        return self.feed

    async def recheck_members(self, owner: str | None) -> None:
        """Remove those who may no longer read the chat, such as one who joined it while unused."""

        async def check(user: User, members: list[Member]) -> None:
            try:
                await self._node.require(user, "read", self.chat_id, owner)
            except Refusal as refusal:
                for member in members:
                    self.leave(member)
                    member.watcher.refuse(refusal)

        by_user: dict[User, list[Member]] = {}
        for member in self.audience.members.values():
            by_user.setdefault(member.user, []).append(member)
        if by_user:
            async with anyio.create_task_group() as tasks:
                for user, members in by_user.items():
                    tasks.start_soon(check, user, members)

    def show(self, messages: Sequence[StoredMessage]) -> list[StreamWriter]:
        """Show every member this history, and give their writers."""
        members = list(self.audience.members.values())
        self.audience.show(messages, members)
        return [member.watcher for member in members]

    def leave(self, member: Member) -> None:
        """Unseat a member."""
        self.audience.remove(member)
        self.detach(member.watcher)

    def detach(self, writer: StreamWriter) -> None:
        """Send a viewer no more of the run."""
        if self.feed:
            self.feed.detach(writer)
            if self.mirror and not self._is_watched_here:
                self.report_presence()

    def broadcast(self, data: Data) -> None:
        """Show transient data to the members on this node."""
        for member in self.audience.members.values():
            member.watcher.write_transient(data)

    def close(self, refusal: Refusal) -> None:
        """Send away the members, and the viewers of a run that is not this node's."""
        for member in list(self.audience.members.values()):
            self.leave(member)
            member.watcher.refuse(refusal)
        if self.mirror:
            self.mirror.feed.cut(refusal)

    def report_presence(self) -> None:
        """Tell the other nodes who is here."""
        if self._node.bus:
            self.relay.send("presence", [*self.audience.members.values()], self._is_watched_here)

    def poll(self, *, reports: bool) -> None:
        """On a tick, sync a mirror that the bus does not feed, and report presence."""
        if self.mirror and anyio.current_time() - self.mirror.last_heard > _BUS_SILENCE:
            self.nudge()
        if reports:
            self.audience.forget_silent_nodes()
        if reports and self._is_watched_here:
            self.report_presence()

    def nudge(self) -> None:
        """Sync soon, if anyone here would see the result."""
        self._nudged = True
        if not self._syncing and (self.audience.members or self.mirror):
            self._syncing = True
            self._node.tasks.start_soon(self._sync_while_nudged)

    async def _sync_while_nudged(self) -> None:
        while self._nudged:
            self._nudged = False
            try:
                with suppress(Unavailable):
                    async with self.lock:
                        await self._sync_cheaply()
            except Exception as error:
                self.close(Refusal(report("following a chat failed", error, chat=self.chat_id)))
            await anyio.sleep(_RESYNC_PAUSE)
        self._syncing = False

    async def _sync_cheaply(self) -> None:
        if mirror := self.mirror:
            head = await self._node.store.load(self.chat_id, messages=False)
            if head.run and head.run.status == "live" and head.run.info == mirror.feed.run:
                await self._catch_up(mirror, head)
                return
        await self.sync()

    async def _load(self) -> Chat:
        store, upkeep = self._node.store, self._node.upkeep
        while True:
            runs_ended = self._runs_ended
            chat = await store.load(self.chat_id)
            if runs_ended != self._runs_ended:
                continue  # What was read may be from before that.
            run = chat.run.info if chat.run and chat.run.status == "orphaned" else None
            if run is None or run.id in upkeep.runs:
                return chat
            with anyio.CancelScope(shield=True):
                if run.id not in upkeep.unfinished:
                    if (lease := await store.take_over(chat.id, run.id)) is None:
                        continue
                    upkeep.unfinished[run.id] = functools.partial(recover, store, chat, lease)
                await upkeep.finish(run.id)
            self.relay.send("changed")

    async def _advance(self, chat: Chat) -> None:
        if self.audience.members:
            await self.recheck_members(chat.owner)
            run = chat.run and chat.run.info
            if run and run.id != self._last_run:
                feed = self.follow(chat)
                watchers = self.show([m for m in chat.messages if m.id != run.message_id])
                if feed:
                    feed.attach(watchers)
                    self._use_early_lines()
                elif chat.messages[-1].id == run.message_id:
                    # It began and ended between two looks. Members still see it as a run.
                    self.open_feed(run).attach(watchers, retell(chat.messages[-1].decode()))
                    self.feed = None
            self.show(self.history(chat))
        if chat.run and not chat.live_run:
            self._last_run = chat.run.info.id
        self.version = max(self.version, chat.version)

    async def _catch_up(self, mirror: Mirror, chat: Chat) -> None:
        position, run = mirror.position, mirror.feed.run
        mirror.take(position, await self._node.store.journal(run.id, position))
        self._use_early_lines()
        if self.mirror is mirror and chat.live_run != run:
            mirror.feed.cut(lease_lost())

    def _use_early_lines(self) -> None:
        while self._early and (mirror := self.mirror):
            run_id, position, lines = self._early[0]
            if run_id == mirror.feed.run.id and not mirror.take_live(position, lines):
                return
            self._early.popleft()

    def _end_feed(self) -> None:
        self.feed = self.mirror = None
        self._runs_ended += 1
        self.changed.fire()
        self.nudge()

    def _hear(self, node: str, kind: Kind, arguments: list[Json], lines: list[bytes]) -> None:
        match kind:
            case "lines":
                self._early.append((arguments[0], arguments[1], lines))
                self._use_early_lines()
                if self._early:
                    self.nudge()
            case "changed":
                self.changed.fire()
                self.nudge()
            case "stop":
                if owned := self._node.upkeep.runs.get(arguments[0]):
                    owned.run.stop()
            case "hello":
                if self._is_watched_here:
                    self.report_presence()
            case "presence":
                self.audience.hear(node, *arguments)
            case "broadcast":
                self.broadcast(Data.from_wire(codec.loads(lines[0])))
