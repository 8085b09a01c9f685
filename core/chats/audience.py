"""Those who have joined a chat: what they are told of its history and of each other."""

from collections.abc import Callable, Sequence
from typing import Protocol

import anyio
import attrs
from anyio.abc import TaskGroup

from ..engine.context import User
from ..engine.writer import StreamWriter
from ..protocol.codec import JsonObject
from ..protocol.errors import Refusal
from ..protocol.messages import new_id
from .store import StoredMessage

_PRESENCE_PAUSE = 0.1
_PRESENCE_KEPT = 12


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
        """Give what the others are told of it."""
        return {"connection": self.connection, "user": self.user.id, "name": self.name}


@attrs.frozen
class _Node:
    members: list[JsonObject]
    is_watching: bool
    heard: float = attrs.field(factory=anyio.current_time)


class Audience:
    """A chat's members on this node, and what other nodes have said of theirs."""

    def __init__(self, tasks: TaskGroup, on_change: Callable[[], None]) -> None:
        self.members: dict[str, Member] = {}
        self._tasks = tasks
        self._on_change = on_change
        self._nodes: dict[str, _Node] = {}
        self._present: dict[str, JsonObject] = {}
        self._announcing = False

    @property
    def is_watched_elsewhere(self) -> bool:
        """Whether another node has a member or a viewer."""
        return any(node.is_watching for node in self._nodes.values())

    def add(self, member: Member) -> None:
        """Seat a member, and tell it who is there."""
        self.members[member.connection] = member
        everyone = [*self._present.values(), member.to_wire()]
        member.watcher.show_presence(everyone, [], member.connection)
        self._announce_soon()

    def remove(self, member: Member) -> None:
        """Unseat a member."""
        if self.members.pop(member.connection, None):
            self._announce_soon()

    def hear(self, node: str, members: list[JsonObject], is_watching: bool) -> None:
        """Take another node's report."""
        before = self._nodes.get(node)
        self._nodes[node] = _Node(members, is_watching)
        if members != (before.members if before else []):
            self._announce_soon()

    def forget_silent_nodes(self) -> None:
        """Drop the members of nodes that have stopped reporting."""
        oldest = anyio.current_time() - _PRESENCE_KEPT
        for name in [name for name, node in self._nodes.items() if node.heard < oldest]:
            del self._nodes[name]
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
            self._tasks.start_soon(self._announce)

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
        present = {m["connection"]: m for node in self._nodes.values() for m in node.members}
        present |= {connection: member.to_wire() for connection, member in self.members.items()}
        joined = [member for key, member in present.items() if key not in self._present]
        left = [key for key in self._present if key not in present]
        self._present = present
        return (joined, left) if joined or left else None


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
