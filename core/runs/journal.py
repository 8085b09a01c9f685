"""A run's journal: what it has written, as numbered lines for the store and the bus.

A line is a chunk's JSON, or `[key, value]` for a note. Transient data goes to the bus alone, marked
with `~` and given no number.

Most runs have no viewer on another node. Those stay off the bus, which then has to carry only what
is watched across nodes, however large the cluster.
"""

import math
from collections.abc import Callable, Sequence

import anyio

from ..chats.store import JournalEntry, Lease, Store, StoredMessage
from ..engine.run import Recorder
from ..protocol import codec
from ..protocol.chunks import Chunk, join_deltas
from ..protocol.codec import Json
from ..protocol.content import Data
from ..protocol.errors import Unavailable
from ..protocol.messages import Message
from ..protocol.raw import parse_chunk
from ..protocol.reducer import Reducer

TRANSIENT = b"~"
_TIME_TO_BE_HEARD = 0.5
"""For how long a run is published in any case, while other nodes say who they have."""
_RESTART_TIME = 5
_RETRY_PAUSE = 0.2


def lease_lost() -> Unavailable:
    """Give the failure of a run that may no longer write."""
    return Unavailable("This answer was cut off: its chat was deleted or taken over elsewhere.")


def read_transient(line: bytes) -> Data:
    """Give the data in a line that is not stored."""
    return Data.from_wire(codec.loads(line.removeprefix(TRANSIENT)))


def fold(reducer: Reducer, line: bytes) -> Chunk | None:
    """Apply a line to a reducer, and give its chunk if it has one."""
    value = codec.loads(line.removeprefix(TRANSIENT))
    if value.__class__ is list:
        if len(value) == 1:
            reducer.notes.pop(value[0], None)
        else:
            reducer.notes[value[0]] = value[1]
        return None
    chunk = parse_chunk(value)
    reducer.apply(chunk)
    return chunk


class Journal(Recorder):
    """A `StreamWriter` that only collects. Lines are made in batches, with their deltas joined."""

    def __init__(
        self,
        store: Store,
        lease: Lease,
        publish: Callable[[int, list[bytes]], None] | None = None,
    ) -> None:
        self.lease = lease
        self.is_published = publish is not None
        """Whether its lines are going to the bus just now."""
        self.is_closed = False
        """Whether the store has the final message, or will never take it."""
        self.on_first_write: Callable[[], None] | None = None
        self.on_end: Callable[[Message], None] | None = None
        self._store = store
        self._publish = publish
        self._published_until = anyio.current_time() + _TIME_TO_BE_HEARD
        self._position = 0
        self._items: list[Chunk | bytes] = []
        self._lines: list[bytes] = []
        self._unsent: list[JournalEntry] = []

    def write(self, chunk: Chunk | bytes) -> None:
        if self.is_published and self.on_first_write and not self._items:
            self.on_first_write()
        self._items.append(chunk)

    def write_transient(self, data: Data) -> None:
        if self.is_published:
            self.write(TRANSIENT + data.json)

    def note(self, key: str, value: Json) -> None:
        self.write(codec.dumps([key, value]))

    def drop_note(self, key: str) -> None:
        self.write(codec.dumps([key]))

    def cut(self) -> None:
        """Turn what was collected into lines, and publish them."""
        items, self._items = join_deltas(self._items), []
        lines = [item if isinstance(item, bytes) else item.json for item in items]
        if lines and self._publish and self.is_published:
            self._publish(self._position, lines)
            lines = [line for line in lines if not line.startswith(TRANSIENT)]
        self._position += len(lines)
        self._lines += lines

    def repeat(self) -> None:
        """Publish what the store may lack, and all that comes after, for a new follower."""
        if self._publish:
            self.cut()
            self.is_published, self._published_until = True, math.inf
            lines = [line for entry in self._unsent for line in entry.lines] + self._lines
            self._publish(self._position - len(lines), lines)

    def review(self, *, is_watched_elsewhere: bool) -> None:
        """Leave the bus if nobody listens there, or come back to it."""
        if is_watched_elsewhere == self.is_published:
            return
        if is_watched_elsewhere:
            self.repeat()
        elif anyio.current_time() > self._published_until:
            self.cut()
            self.is_published = False

    def unsent(self) -> list[JournalEntry]:
        """Give the entries that the store has not confirmed. An entry never changes."""
        self.cut()
        if self._lines:
            self._unsent.append(JournalEntry(self.lease.run_id, self._position, self._lines))
            self._lines = []
        return self._unsent.copy()

    def confirm(self, count: int) -> None:
        """Forget the first entries, which the store now has."""
        del self._unsent[:count]

    async def finish(self, message: Message, last_chunks: Sequence[Chunk] = ()) -> bool:
        """Commit the final message and the rest of the journal. False if the lease is lost."""
        entries = self.unsent()
        if lines := [chunk.json for chunk in last_chunks]:
            entries.append(JournalEntry(self.lease.run_id, self._position + len(lines), lines))
        saved = await self._store.finish(self.lease, StoredMessage.of(message), entries)
        self.is_closed = True
        self._unsent.clear()
        return saved

    async def save(self, message: Message, last_chunks: Sequence[Chunk]) -> None:
        # A database server restarts or fails over in seconds. An answer should outlast that.
        deadline = anyio.current_time() + (_RESTART_TIME if self._store.is_shared else 0)
        while True:
            try:
                saved = await self.finish(message, last_chunks)
                break
            except Unavailable:
                if anyio.current_time() >= deadline:
                    raise
            await anyio.sleep(_RETRY_PAUSE)
        if not saved:
            raise lease_lost()

    def end(self, message: Message) -> None:
        if self.on_end:
            self.on_end(message)
