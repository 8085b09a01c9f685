"""One chat as this node sees it: its current run, wherever that executes, and who is watching.

The store is the truth, and `sync` shows what it has. Bus messages and a slow poll say when to look,
and bring a run's lines early, so a lost message costs time and nothing that is stored.
"""

from collections.abc import Callable, Sequence

import anyio

from ..engine.context import User
from ..engine.log import report
from ..engine.tasks import Signal
from ..engine.writer import StreamWriter
from ..protocol.codec import Json
from ..protocol.errors import Deleted, Refusal, Unavailable
from ..protocol.messages import new_id
from ..runs.feed import Feed, retell
from ..runs.journal import read_transient
from .access import Action
from .audience import Audience
from .mirror import Batch, EarlyBatches, Mirror
from .node import Node
from .recovery import end_orphan
from .relay import Kind, Relay, Stop
from .resync import Resync
from .store import Chat, RunInfo, StoredMessage

_POLL_INTERVAL = 0.2


class Room:
    """Lives while anything on this node uses the chat. Hold `lock` to sync or to begin a run."""

    def __init__(self, node: Node, chat_id: str, on_overtake: Callable[[Stop], None]) -> None:
        self.chat_id = chat_id
        self.lock = anyio.Lock(fast_acquire=True)
        self.changed = Signal()
        self.version = 0
        """The version that the members have been shown."""
        self.owner: str | None = None
        self.feed: Feed | None = None
        self.mirror: Mirror | None = None
        self.audience = Audience(node.tasks, self.report_presence, self.detach)
        self.relay = Relay(node.bus, node.id, chat_id, self._hear)
        self._node = node
        self._on_overtake = on_overtake
        self._id = new_id()
        self._has_reported = False
        self._runs_ended = 0
        self._last_run: str | None = None
        self._early = EarlyBatches()
        self._resync = Resync(node.tasks, self._look)

    @property
    def is_watched(self) -> bool:
        """Whether anyone, on any node, is watching, or may be for all that a broken bus tells."""
        is_cut_off = self._node.bus is not None and not self.relay.is_connected
        return self._is_watched_here or self.audience.is_watched_elsewhere or is_cut_off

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

    @property
    def _wants_news(self) -> bool:
        return self.mirror is not None or self.is_waiting_for_news

    async def sync(self) -> Chat:
        """Load the chat, end its run if that is orphaned, and show the members what is new."""
        chat = await self._load()
        self.owner = chat.owner
        if chat.deleted:
            self.close(Deleted())
        if mirror := self.mirror:
            await mirror.catch_up(chat)
            self._early.offer(mirror)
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
        self.relay.listen(lines=False)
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
            self.relay.send("repeat", run.id)
            self.mirror = Mirror(self._node.store, chat.messages[-1].decode(), self.open_feed(run))
            self.nudge()
        return self.feed

    def open_feed(self, run: RunInfo) -> Feed:
        """Make the feed of the chat's new run."""
        self._last_run = run.id
        self.feed = Feed(run, self._node.tasks, self._end_feed)
        return self.feed

    async def recheck_members(self, owner: str | None) -> None:
        """Remove those who may no longer read the chat, such as one who joined it while unused."""
        await self.audience.screen(
            lambda user: self._node.require(user, "read", self.chat_id, owner)
        )

    def show(self, messages: Sequence[StoredMessage]) -> list[StreamWriter]:
        """Show every member this history, and give their writers."""
        members = list(self.audience.members.values())
        self.audience.show(messages, members)
        return [member.watcher for member in members]

    def detach(self, writer: StreamWriter) -> None:
        """Send a viewer no more of the run."""
        if self.feed:
            self.feed.detach(writer)
        if not self._is_watched_here:
            self.report_presence()

    def close(self, refusal: Refusal) -> None:
        """Send away the members, and the viewers of a run that is not this node's."""
        self.audience.dismiss(list(self.audience.members.values()), refusal)
        if self.mirror:
            self.mirror.feed.cut(refusal)

    def report_presence(self) -> None:
        """Tell the other nodes who is here to see their runs, or that nobody is any more."""
        is_watched = bool(self.audience.members or (self.mirror and self.mirror.feed.viewers))
        if self._node.bus and (is_watched or self._has_reported):
            self.relay.send("presence", self._id, [*self.audience.members.values()], is_watched)
            self._has_reported = is_watched

    def poll(self, *, reports: bool) -> None:
        """On a tick, sync a mirror that the bus does not feed, and attend to presence."""
        if self.feed and (owned := self._node.upkeep.runs.get(self.feed.run.id)):
            owned.journal.review(is_watched_elsewhere=self.audience.is_watched_elsewhere)
        if self.mirror and (self.mirror.is_silent or not self.relay.is_connected):
            self.nudge()
        if reports:
            self.audience.forget_silent_nodes()
            self.report_presence()

    def nudge(self) -> None:
        """Sync soon, if anyone here would see the result."""
        # Whoever holds the lock may be about to join, with what was read before this news.
        if self._wants_news or self.lock.locked():
            self._resync.nudge()

    async def _look(self) -> None:
        try:
            async with self.lock:
                if self._wants_news and not await self._mirror_is_live():
                    await self.sync()
        except Unavailable:
            pass
        except Exception as error:
            self.close(Refusal(report("following a chat failed", error, chat=self.chat_id)))

    async def _mirror_is_live(self) -> bool:
        """Bring the mirror up to date, and say if that was all, which spares loading the chat."""
        if (mirror := self.mirror) is None:
            return False
        has_moved = await mirror.read_journal()
        self._early.offer(mirror)
        if has_moved or mirror.has_ended:
            return True
        run = (await self._node.store.load(self.chat_id, messages=False)).run
        return run is not None and run.status == "live" and run.info == mirror.feed.run

    async def _load(self) -> Chat:
        while True:
            runs_ended = self._runs_ended
            chat = await self._node.store.load(self.chat_id)
            # What was read may be from before a run that has just ended here.
            if runs_ended == self._runs_ended and not await end_orphan(self._node, chat):
                return chat

    async def _advance(self, chat: Chat) -> None:
        if self.audience.members:
            await self.recheck_members(chat.owner)
            run = chat.run and chat.run.info
            if run and run.id != self._last_run:
                feed = self.follow(chat)
                watchers = self.show([m for m in chat.messages if m.id != run.message_id])
                if feed and self.mirror:
                    feed.attach(watchers)
                    self._early.offer(self.mirror)
                elif chat.messages[-1].id == run.message_id:
                    # It began and ended between two looks. Members still see it as a run.
                    start, *rest = retell(chat.messages[-1].decode())
                    chunks = [start, *self._early.transient_data(run.id), *rest]
                    self.open_feed(run).attach(watchers, chunks)
                    self.feed = None
            self.show(self.history(chat))
        if chat.run and not chat.live_run:
            self._last_run = chat.run.info.id
        self.version = max(self.version, chat.version)

    def _end_feed(self) -> None:
        if self.runs_here:
            self.relay.send("changed")
        self.feed = self.mirror = None
        self.report_presence()
        self._runs_ended += 1
        self.changed.fire()
        self.nudge()

    def _hear(self, kind: Kind, arguments: list[Json], lines: list[bytes]) -> None:
        runs = self._node.upkeep.runs
        match kind:
            case "lines":
                self._hear_lines(Batch(arguments[0], arguments[1], lines))
            case "repeat" if arguments[0] in runs:
                runs[arguments[0]].journal.repeat()
            case "stop" if arguments[0] in runs:
                runs[arguments[0]].run.stop()
            case "overtake":
                self._on_overtake(Stop(*arguments))
            case "changed":
                self.changed.fire()
                if self.mirror is None:
                    self.nudge()
            case "hello":
                self.report_presence()
            case "presence":
                self.audience.hear(*arguments)
            case "broadcast":
                self.audience.broadcast(read_transient(lines[0]))
            case _:
                pass

    def _hear_lines(self, batch: Batch) -> None:
        if (mirror := self.mirror) and mirror.hear(batch):
            self._early.offer(mirror)
        elif mirror or self.audience.members:
            self._early.add(batch)
            self.nudge()
