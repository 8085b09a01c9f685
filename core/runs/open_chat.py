"""A chat that is in use on this node, with its viewers and its link to other nodes."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Protocol

import anyio
import attrs

from ..chats.access import Action, ChatInfo
from ..chats.audience import Audience
from ..chats.chat import Change, Chat
from ..engine.turn import User
from ..engine.writer import StreamWriter
from ..protocol.codec import Json
from ..protocol.content import Data
from ..protocol.errors import Refusal
from ..protocol.messages import new_id
from .journal import Journal
from .lines import read_line
from .locks import OrderedLock
from .node import Node, shutting_down
from .reader import Batch, EarlyBatches, JournalReader
from .record import InboxEntry, RunRecord
from .relay import Kind, Relay
from .subscription import Subscription
from .watch import Watch


class LocalRun(Protocol):
    """A run that executes on this node."""

    run: RunRecord
    chat: ChatInfo
    journal: Journal
    saved: anyio.Event
    """Once this is set, another node may start the chat's next run."""

    def receive(self, entry: InboxEntry) -> None:
        """Act on an inbox entry."""
        ...


@attrs.define(eq=False)
class _Followed:
    subscription: Subscription
    reader: JournalReader | None = None
    holders: int = 0

    def stop_reading(self) -> None:
        if self.reader:
            self.reader.close()
            self.reader = None


class OpenChat:
    """One chat on this node. Hold `lock` from loading the chat until you have acted on it."""

    def __init__(self, node: Node, chat_id: str) -> None:
        self.id = chat_id
        self.lock = OrderedLock()
        self.relay = Relay(node.bus, node.id, chat_id, self._hear)
        self.local_run: LocalRun | None = None
        self._node = node
        self._followed: dict[str, _Followed] = {}
        self._early = EarlyBatches()
        self._watch: Watch | None = None
        self._sender_id = new_id() if node.bus else ""
        self._has_reported = False

    @property
    def watch(self) -> Watch:
        """What keeps the chat's members up to date. Most chats never have any."""
        if self._watch is None:
            audience = Audience(self._node.spawn, self.report_presence, self._on_leave)
            self._watch = Watch(self._node, self, audience)
        return self._watch

    @property
    def has_members(self) -> bool:
        """Whether anyone has joined on this node."""
        return self._watch is not None and bool(self._watch.audience.members)

    @property
    def is_watched_elsewhere(self) -> bool:
        """Whether another node has reported a member or a viewer."""
        return self._watch is not None and self._watch.audience.is_watched_elsewhere

    def is_watched(self, run_id: str) -> bool:
        """Whether anyone watches a run on any node. While the bus is down, somebody may."""
        followed, bus = self._followed.get(run_id), self._node.bus
        if self.has_members or (followed and followed.subscription.has_viewers):
            return True
        return self.is_watched_elsewhere or (bus is not None and not bus.is_connected)

    def live_run(self, chat: Chat) -> RunRecord | None:
        """Return the chat's live run, or else one on this node whose ending has yet to go out."""
        return chat.live_run or (self.local_run.run if self.local_run else None)

    async def require(self, user: User, action: Action) -> None:
        """Check access. For the user of a run on this node, that does not wait for the store."""
        if (local := self.local_run) and local.run.user_id == user.id:
            chat = local.chat
        else:
            chat = (await self._node.store.load(self.id)).info
        await self._node.require(user, action, chat)

    @contextmanager
    def subscribe(self, run_id: str, *, reads: bool = True) -> Generator[Subscription]:
        """Follow a run for the length of a block. Without `reads` it need not be stored yet."""
        if (followed := self._followed.get(run_id)) is None:
            subscription = Subscription(self._node, lambda: self._on_end(run_id))
            followed = self._followed[run_id] = _Followed(subscription)
        followed.holders += 1
        try:
            if reads:
                self.read_journal(run_id)
            yield followed.subscription
        finally:
            followed.holders -= 1
            if not followed.holders and self._followed.get(run_id) is followed:
                self._forget(run_id)

    @contextmanager
    def hosting(self, local: LocalRun) -> Generator[Subscription]:
        """Let a run on this node feed its subscription directly, for the length of a block."""
        run_id = local.run.id
        with self.subscribe(run_id, reads=False) as subscription:
            self._followed[run_id].stop_reading()
            self.local_run = local
            self.relay.listen(lines=False)
            try:
                yield subscription
            finally:
                self.local_run = None
                # If it has not ended, its viewers go on with whoever takes it over.
                self.read_journal(run_id, local.journal.lease.fence + 1)

    def read_journal(self, run_id: str, first_fence: int = 0) -> None:
        """Feed a run's subscription from its journal, unless something feeds it already."""
        followed, local = self._followed.get(run_id), self.local_run
        if followed is None or followed.reader or (local and local.run.id == run_id):
            return
        if self._node.is_closed:
            followed.subscription.reply(shutting_down())
            return
        followed.reader = JournalReader(
            self._node, self.id, run_id, followed.subscription, self._early, first_fence
        )
        self._node.spawn(followed.reader.follow)
        self.relay.listen(lines=True)
        self.relay.send("repeat", run_id)
        self.report_presence()

    async def catch_up(self, run_id: str) -> None:
        """Give a run's viewers all that the store has of it."""
        if (followed := self._followed.get(run_id)) and followed.reader:
            await followed.reader.catch_up()

    async def commit(self, change: Change) -> bool:
        """Store a change and announce it, or return False if the chat has changed meanwhile."""
        if is_stored := await self._node.store.commit(change):
            self.announce_change()
        return is_stored

    def announce_change(self) -> None:
        """Have the viewers on all nodes look at the store, where the chat has changed."""
        self.relay.send("changed")
        self._look_again()

    def dismiss_viewers(self, refusal: Refusal, *, mid_answer: Refusal | None = None) -> None:
        """Send away the members, and the viewers of runs that are not on this node.

        The viewers of a run that has begun get `mid_answer`, if there is one.
        """
        if self._watch:
            self._watch.dismiss_all(refusal)
        for subscription in [f.subscription for f in self._followed.values() if f.reader]:
            subscription.reply(mid_answer if mid_answer and subscription.has_begun else refusal)

    def report_presence(self) -> None:
        """Tell the other nodes who is here to see their runs, or that nobody is any more."""
        if self._node.bus is None:
            return
        is_watched = self.has_members or any(f.reader for f in self._followed.values())
        if is_watched or self._has_reported:
            members = [*self.watch.audience.members.values()]
            self.relay.send("presence", self._sender_id, members, is_watched)
            self._has_reported = is_watched

    def refresh_presence(self) -> None:
        """Repeat this node's report, and forget the nodes that have stopped repeating theirs."""
        if self._watch:
            self._watch.audience.forget_silent_nodes()
        self.report_presence()

    def close(self) -> None:
        """Leave the bus, and break the reference cycles."""
        self.relay.close()
        self._watch = None

    def _on_leave(self, watcher: StreamWriter) -> None:
        self.watch.on_leave(watcher)
        if not self.has_members:
            self.report_presence()

    def _on_end(self, run_id: str) -> None:
        if run_id in self._followed:
            self._forget(run_id)
        if self._watch:
            self._watch.on_end(run_id)

    def _forget(self, run_id: str) -> None:
        followed = self._followed.pop(run_id)
        if followed.reader:
            followed.stop_reading()
            self.report_presence()

    def _look_again(self) -> None:
        for followed in self._followed.values():
            if followed.reader and not followed.subscription.has_begun:
                followed.reader.nudge()
        if self._watch:
            self._watch.nudge()

    def _hear(self, kind: Kind, arguments: list[Json], lines: list[bytes]) -> None:
        local = self.local_run
        match kind:
            case "lines":
                self._hear_lines(Batch(arguments[0], arguments[1], arguments[2], lines))
            case "repeat" if local and local.run.id == arguments[0]:
                local.journal.publish_again()
            case "inbox" if local and local.run.id in arguments[0]:
                local.receive(arguments[0][local.run.id])
            case "changed":
                self._look_again()
            case "hello":
                self.report_presence()
            case "presence":
                self.watch.audience.hear(*arguments)
            case "broadcast" if isinstance(data := read_line(lines[0]), Data):
                self.watch.audience.broadcast(data)
            case _:
                pass

    def _hear_lines(self, batch: Batch) -> None:
        if (followed := self._followed.get(batch.run_id)) and followed.reader:
            followed.reader.hear(batch)
        elif self.has_members:
            self._early.add(batch)
            self.watch.nudge()
