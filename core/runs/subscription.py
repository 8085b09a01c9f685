"""Follows one run for all its viewers on this node, wherever the run executes.

The chunks come from an `Execution` if the run is here, and otherwise from a `JournalReader`. Either
calls `begin` each time that the run starts from a message: once at first, and again whenever it is
taken over.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import anyio

from ..engine.endings import closing_chunks
from ..engine.writer import StreamWriter
from ..protocol.chunks import Chunk, Delta, Ending, MessageMetadata, Start
from ..protocol.errors import Refusal, Restarted
from ..protocol.reducer import Reducer
from .feed import Feed, refuse
from .lines import Base
from .node import Node

Role = Literal["sender", "reader", "member"]
"""What a viewer already holds, and what it can do.

A `sender` holds the message that its request continues, so it gets only new chunks. A `reader` gets
a replay first. So does a `member` of a room, who can also be given the message afresh.
"""

Replay = Callable[[], Iterable[Chunk]]


class Subscription:
    """A run's viewers. They may be added before it has started, and at any time until its end."""

    def __init__(self, node: Node, on_end: Callable[[], None]) -> None:
        self.ended = anyio.Event()
        self.refusal: Refusal | None = None
        """Why it ended without the run's own ending, if it did."""
        self._on_end = on_end
        self._feed = Feed(node)
        self._viewers: dict[int, tuple[StreamWriter, Role]] = {}
        self._replay: Replay | None = None
        self._passes_only_the_ending = False
        """Whether `begin` has closed the viewers' parts, which the run must not close again."""
        node.subscriptions.add(self)

    @property
    def has_begun(self) -> bool:
        """Whether the run has started."""
        return self._replay is not None

    @property
    def has_viewers(self) -> bool:
        """Whether anyone is watching."""
        return bool(self._viewers)

    @property
    def viewer_count(self) -> int:
        """How many are watching."""
        return len(self._viewers)

    def add(self, writers: Sequence[StreamWriter], role: Role) -> None:
        """Add viewers. If the run is under way, they get a replay whatever their role."""
        self._viewers.update((id(writer), (writer, role)) for writer in writers)
        if self.refusal:
            self.reply(self.refusal)
        elif self._replay:
            self._feed.attach(list(writers), self._replay())

    def remove(self, writers: Sequence[StreamWriter]) -> None:
        """Send these viewers no more."""
        self._feed.detach([w for w in writers if self._viewers.pop(id(w), None)])

    def begin(self, base: Base, fence: int, replay: Replay) -> None:
        """Start or go on from a message. From now on, `replay` brings a new viewer up to date."""
        message, earlier = base.message, self._replay
        self._replay, self._passes_only_the_ending = replay, False
        if earlier is None:
            if fence == 1:
                self._feed.attach(self._having("sender"), [Start(message.id, message.metadata)])
            else:
                self._tell_to_resume("sender")
            self._feed.attach(self._having("reader", "member"), replay())
            return
        shown = Reducer()
        for chunk in earlier():
            shown.apply(chunk)
        if not shown.open and shown.message.parts == message.parts:
            self._feed.write(MessageMetadata(message.metadata).frozen())
        elif base.only_ends:
            # The viewers may have seen more than was stored, so their parts are closed here.
            for chunk in closing_chunks(shown, paused=False):
                shown.apply(chunk)
                self._feed.write(chunk.frozen())
            self._passes_only_the_ending = True
        else:
            self._tell_to_resume("sender", "reader")
            self._feed.detach(members := self._having("member"))
            self._feed.attach(members, replay())

    def write(self, chunk: Chunk) -> None:
        """Pass a chunk on. An ending ends the subscription."""
        if self._passes_only_the_ending and not isinstance(chunk, MessageMetadata | Ending):
            return
        self._feed.write(chunk)
        if not isinstance(chunk, Delta) and isinstance(chunk, Ending):
            self._end()

    def reply(self, reply: Refusal | Sequence[Chunk]) -> None:
        """End with a refusal, or with the whole stream of a command that needs no run."""
        if isinstance(reply, Refusal):
            self.refusal = self.refusal or reply
            for writer, _ in list(self._viewers.values()):
                refuse(writer, reply)
        else:
            self._feed.attach(self._having("sender", "reader"), reply)
        self._end()

    def _having(self, *roles: Role) -> list[StreamWriter]:
        return [writer for writer, role in self._viewers.values() if role in roles]

    def _tell_to_resume(self, *roles: Role) -> None:
        self.remove(writers := self._having(*roles))
        for writer in writers:
            refuse(writer, Restarted())

    def _end(self) -> None:
        if not self.ended.is_set():
            self._viewers.clear()
            self._feed.detach(self._feed.viewers)
            self._replay = None
            self.ended.set()
            self._on_end()
