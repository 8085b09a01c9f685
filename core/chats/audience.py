"""Those who have joined a chat: what they are told of its history and of each other."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

import anyio
import attrs

from ..engine.context import User
from ..engine.writer import StreamWriter
from ..protocol.codec import JsonObject
from ..protocol.content import Data
from ..protocol.errors import Refusal
from ..protocol.messages import new_id
from .presence import RemotePresence
from .store import StoredMessage

_PRESENCE_PAUSE = 0.1


class Watcher(StreamWriter, Protocol):
    """A writer that stays for one run after another. Its methods neither wait nor raise."""

    def show_history(self, start: int, bodies: Sequence[bytes]) -> None:
        """Keep the first `start` messages that it was shown, and add these."""
        ...

    def show_presence(self, joined: Sequence[JsonObject], left: Sequence[str], own: str) -> None:
        """Tell it who came and which connections went. `own` is its connection."""
        ...

    def refuse(self, refusal: Refusal) -> None:
        """End it, and say why."""
        ...


@attrs.define(eq=False)
class Member:
    """One watcher's place. `shown` has a hash of each message that it holds."""

    watcher: Watcher
    user: User
    name: str
    connection: str = attrs.field(factory=new_id)
    shown: Sequence[int] | None = None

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
        """Remove members, and tell them why."""
        for member in members:
            self.remove(member)
            member.watcher.refuse(refusal)

    async def check_access(self, require: Callable[[User], Awaitable[None]]) -> None:
        """Dismiss the members for whose user `require` raises a `Refusal`."""

        async def check(user: User, members: list[Member]) -> None:
            try:
                await require(user)
            except Refusal as refusal:
                self.dismiss(members, refusal)

        by_user: dict[User, list[Member]] = {}
        for member in self.members.values():
            by_user.setdefault(member.user, []).append(member)
        if by_user:
            async with anyio.create_task_group() as tasks:
                for user, members in by_user.items():
                    tasks.start_soon(check, user, members)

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
        bodies = [message.body for message in messages] if members else []
        hashes = [hash(body) for body in bodies]
        shared: dict[int, int] = {}
        befores = [member.shown for member in members]
        for member, before in zip(members, befores, strict=True):
            if (start := shared.get(id(before))) is None:
                start = shared[id(before)] = _common_length(before or (), hashes)
            if before is None or not start == len(before) == len(hashes):
                member.watcher.show_history(start, bodies[start:])
            member.shown = hashes

    def _announce_soon(self) -> None:
        if not self._announcing:
            self._announcing = True
            self._spawn(self._announce)

    async def _announce(self) -> None:
        """Tell everyone what changed, then pause, so that a rush costs each a few frames."""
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


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
