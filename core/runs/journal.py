"""Collects what a run writes into numbered lines, for the store and the bus.

Most runs have no viewer on another node. Those stay off the bus, which then has to carry only what
is watched across nodes, however large the cluster.
"""

import math
from collections.abc import Callable, Sequence

import anyio

from ..chats.chat import StoredMessage
from ..engine.limits import MIB
from ..protocol import codec
from ..protocol.chunks import Chunk, Delta
from ..protocol.codec import Json
from ..protocol.compact import compact
from ..protocol.content import Data
from .lines import TRANSIENT, base_line
from .record import JournalEntry, Lease

Publish = Callable[[int, list[bytes]], None]
"""Sends lines to the other nodes. The number says how many counted lines came before them."""

_TIME_TO_BE_HEARD = 0.5
"""For how many seconds a new run is published, so that other nodes can report their viewers."""


class Journal:
    """The lines of one run under one fence. They are made in batches, with their deltas joined."""

    def __init__(
        self,
        lease: Lease,
        base: StoredMessage,
        publish: Publish | None = None,
        on_news: Callable[["Journal"], None] = lambda _: None,
        *,
        only_ends: bool = False,
    ) -> None:
        """`on_news` is called when there is something to publish, and should `cut` soon."""
        self.lease = lease
        self._publish = publish
        self._on_news = on_news
        self._is_published = publish is not None
        self._published_until = anyio.current_time() + _TIME_TO_BE_HEARD
        self._items: list[Chunk | bytes] = []
        self._room = MIB
        """How many more bytes may be collected before the items are compacted."""
        self._lines: list[bytes] = []
        self._line_count = 0
        self._notes: dict[str | None, bytes] = {None: base.notes}
        """The line of each note that has changed. Under `None` are all the notes of the base."""
        self._note_count = 0
        self._unconfirmed: list[JournalEntry] = []
        self.write(base_line(base, only_ends=only_ends))

    def write(self, item: Chunk | bytes) -> None:
        """Take a chunk, or a finished line."""
        if self._is_published and not self._items:
            self._on_news(self)
        self._items.append(item)
        if not isinstance(item, Delta):
            self._room -= _size(item)
            if self._room < 0:
                # A value that is rewritten in a tight loop would pile up until the next cut.
                self._items = list(compact(self._items))
                self._room = MIB + sum(_size(i) for i in self._items if not isinstance(i, Delta))

    def write_transient(self, data: Data) -> None:
        """Take data that other nodes show and the store never gets."""
        if self._is_published:
            self.write(TRANSIENT + data.json)

    def note(self, key: str, *value: Json) -> None:
        """Take a note's new value. With none, the note is dropped."""
        self._notes[key] = codec.dumps([key, *value])

    def cut(self) -> None:
        """Turn what was collected into lines, and publish them."""
        items, self._items, self._room = compact(self._items), [], MIB
        lines = [item if isinstance(item, bytes) else item.json for item in items]
        if lines and self._publish and self._is_published:
            self._publish(self._line_count, lines)
            lines = [line for line in lines if not line.startswith(TRANSIENT)]
        self._line_count += len(lines)
        self._lines += lines

    def publish_again(self) -> None:
        """Publish what the store may lack, and all that comes after, for a new follower."""
        if self._publish:
            self.cut()
            self._is_published, self._published_until = True, math.inf
            public = (entry.lines for entry in self._unconfirmed if not entry.is_private)
            lines = [line for some in (*public, self._lines) for line in some]
            self._publish(self._line_count - len(lines), lines)

    def review(self, *, is_watched_elsewhere: bool) -> None:
        """Leave the bus if nobody listens there, or come back to it."""
        if is_watched_elsewhere == self._is_published:
            return
        if is_watched_elsewhere:
            self.publish_again()
        elif anyio.current_time() > self._published_until:
            self.cut()
            self._is_published = False

    def unconfirmed(self) -> list[JournalEntry]:
        """Return the entries that the store has not confirmed. An entry never changes."""
        self.cut()
        run_id, fence = self.lease.run_id, self.lease.fence
        if lines := self._lines:
            self._unconfirmed.append(JournalEntry(run_id, fence, self._line_count, lines))
        if notes := list(self._notes.values()):
            self._note_count += len(notes)
            self._unconfirmed.append(JournalEntry(run_id, fence, self._note_count, notes, True))
        self._lines, self._notes = [], {}
        return self._unconfirmed.copy()

    def confirm(self, count: int) -> None:
        """Forget the first entries, which the store now has."""
        del self._unconfirmed[:count]

    def last_entries(self, last_chunks: Sequence[Chunk]) -> list[JournalEntry]:
        """Return what ends the stored journal. `last_chunks` are written once it is saved."""
        entries, lease = self.unconfirmed(), self.lease
        if lines := [chunk.json for chunk in last_chunks]:
            end = self._line_count + len(lines)
            entries.append(JournalEntry(lease.run_id, lease.fence, end, lines))
        return entries


def _size(item: Chunk | bytes) -> int:
    return len(item if isinstance(item, bytes) else item.json)
