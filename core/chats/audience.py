"""Those who have joined a chat: what they are told of its history and of each other."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Protocol

import anyio
import anyio.lowlevel
import attrs

from ..engine.turn import User
from ..engine.writer import StreamWriter
from ..protocol.codec import JsonObject
from ..protocol.content import Data
from ..protocol.errors import Refusal, Unauthenticated
from ..protocol.messages import new_id
from .chat import ROOT, Span, StoredMessage
from .presence import RemotePresence

_PRESENCE_PAUSE = 0.1
_CHECKS_A_TURN = 8
"""How many members' checks begin in one turn of the event loop, since the hooks may be sync."""

Identify = Callable[[], Awaitable[User]]
"""Returns the user whom a connection's credentials stand for now, or raises a `Refusal`."""


class Watcher(StreamWriter, Protocol):
    """A writer that stays for one run after another. Its methods neither wait nor raise."""

    def show_history(self, start: int, bodies: Sequence[bytes], has_earlier: bool) -> None:
        """Keep the first `start` messages that it was shown, and add these.

        `has_earlier` says that the chat has messages before all of those.
        """
        ...

    def show_presence(self, joined: Sequence[JsonObject], left: Sequence[str], own: str) -> None:
        """Tell it who came and which connections went. `own` is its connection."""
        ...

    def refuse(self, refusal: Refusal) -> None:
        """End it, and say why."""
        ...


@attrs.define(eq=False)
class Member:
    """A joined connection. With a `limit`, its history begins that many messages from the end."""

    watcher: Watcher
    user: User
    name: str
    limit: int | None = None
    identify: Identify | None = None
    connection: str = attrs.field(factory=new_id)
    first: int | None = None
    """The position of the first message that it holds."""
    shown: Sequence[int] | None = None
    """A hash of each message that it holds."""
    is_past_answer: bool = False
    """Whether its history holds only posts that came after the live answer began."""

    async def current_user(self) -> User:
        """Return its user as the app now describes them, or raise a `Refusal`."""
        user = await self.identify() if self.identify else self.user
        if user.id != self.user.id:
            raise Unauthenticated("Another user is signed in now.")
        return user

    def to_wire(self) -> JsonObject:
        """Return what the others are told of it."""
        return {"connection": self.connection, "user": self.user.id, "name": self.name}


class Audience:
    """A chat's members on this node, and what other nodes have said of theirs."""

    def __init__(
        self,
        spawn: Callable[[Callable[[], Awaitable[None]]], None],
        on_change: Callable[[], None],
        on_leave: Callable[[Watcher], None],
    ) -> None:
        self.members: dict[str, Member] = {}
        self._spawn = spawn
        self._on_change = on_change
        self._on_leave = on_leave
        self._remote = RemotePresence()
        self._present: dict[str, JsonObject] = {}
        self._announcing = False

    @property
    def is_watched_elsewhere(self) -> bool:
        """Whether another node has a member or a viewer."""
        return self._remote.is_watched

    def add(self, member: Member) -> None:
        """Add a member, and tell it who is there."""
        self.members[member.connection] = member
        everyone = [*self._present.values(), member.to_wire()]
        member.watcher.show_presence(everyone, [], member.connection)
        self._announce_soon()

    def remove(self, member: Member) -> None:
        """Remove a member."""
        if self.members.pop(member.connection, None):
            self._announce_soon()
            self._on_leave(member.watcher)

    def dismiss(self, members: Sequence[Member], refusal: Refusal) -> None:
        """Remove those of these members who are still here, and tell them why."""
        for member in members:
            if member.connection in self.members:
                self.remove(member)
                member.watcher.refuse(refusal)

    async def check_access(self, require: Callable[[User], Awaitable[None]]) -> None:
        """Dismiss the members whose credentials are refused, or whose user `require` refuses.

        Each connection is judged by itself, since one user's logins may differ in their rights.
        """

        async def check(member: Member) -> None:
            try:
                await require(await member.current_user())
            except Refusal as refusal:
                self.dismiss([member], refusal)

        if self.members:
            async with anyio.create_task_group() as tasks:
                for count, member in enumerate(list(self.members.values()), 1):
                    tasks.start_soon(check, member)
                    if count % _CHECKS_A_TURN == 0:
                        await anyio.lowlevel.checkpoint()

    def broadcast(self, data: Data) -> None:
        """Show transient data to the members."""
        for member in self.members.values():
            member.watcher.write_transient(data)

    def hear(self, sender: str, members: list[JsonObject], is_watched: bool) -> None:
        """Take another node's report."""
        if self._remote.hear(sender, members, is_watched):
            self._announce_soon()

    def forget_silent_nodes(self) -> None:
        """Drop the members of nodes that have stopped reporting."""
        if self._remote.forget_silent():
            self._announce_soon()

    def show(self, messages: Sequence[StoredMessage], members: Sequence[Member]) -> None:
        """Bring members' histories up to date, sending only what has changed."""
        if not members:
            return
        indexes = {message.position: index for index, message in enumerate(messages)}
        # Most members hold the very same list, so each update is worked out once.
        groups: dict[tuple[int, int], list[Member]] = {}
        for member in members:
            by_limit = max(len(messages) - member.limit, 0) if member.limit else 0
            first = by_limit if member.first is None else indexes.get(member.first, by_limit)
            groups.setdefault((first, id(member.shown)), []).append(member)
        hashes = [hash((message.position, message.version, message.body)) for message in messages]
        tails = {first: hashes[first:] for first, _ in groups}
        for (first, _), group in groups.items():
            _update(group, messages[first:], tails[first])

    def start_over_where_past_answer(self) -> None:
        """Resend the history of each member that `is_past_answer`, since that answer has ended."""
        for member in self.members.values():
            if member.is_past_answer:
                member.shown, member.is_past_answer = None, False

    def _announce_soon(self) -> None:
        if not self._announcing:
            self._announcing = True
            self._spawn(self._announce)

    async def _announce(self) -> None:
        """Tell everyone what changed, then pause, so that many joins share a few frames."""
        while joined_or_left := self._changes():
            joined, left = joined_or_left
            for member in self.members.values():
                others = [entry for entry in joined if entry["connection"] != member.connection]
                if others or left:
                    member.watcher.show_presence(others, left, member.connection)
            self._on_change()
            await anyio.sleep(_PRESENCE_PAUSE)
        self._announcing = False

    def _changes(self) -> tuple[list[JsonObject], list[str]] | None:
        present = {m["connection"]: m for m in self._remote.members()}
        present |= {connection: member.to_wire() for connection, member in self.members.items()}
        joined = [member for key, member in present.items() if key not in self._present]
        left = [key for key in self._present if key not in present]
        self._present = present
        return (joined, left) if joined or left else None


def span_for(members: Collection[Member]) -> Span:
    """Return the span that covers these members' histories, and an answer that they leave out."""
    if any(member.limit is None for member in members):
        return Span()
    since = min((member.first for member in members if member.first is not None), default=None)
    return Span(last=max((member.limit or 0 for member in members), default=0) + 1, since=since)


def _update(group: list[Member], messages: Sequence[StoredMessage], hashes: list[int]) -> None:
    before = group[0].shown
    start = _common_length(before or (), hashes)
    bodies = [message.to_json() for message in messages[start:]]
    first = messages[0] if messages else None
    for member in group:
        if before is None or not start == len(before) == len(hashes):
            member.watcher.show_history(start, bodies, first is not None and first.parent != ROOT)
        member.first, member.shown = first and first.position, hashes


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
