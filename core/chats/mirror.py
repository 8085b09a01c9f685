"""Follows a run that another process owns, by folding its journal."""

import math
from collections import deque
from collections.abc import Sequence

import anyio
import attrs

from ..protocol.chunks import Chunk
from ..protocol.errors import Unavailable
from ..protocol.messages import Message
from ..protocol.reducer import Reducer
from ..runs.feed import Feed
from ..runs.journal import TRANSIENT, fold, read_transient
from .recovery import interrupt
from .store import Chat, Store

_BUS_SILENCE = 1
_LONGEST_SILENCE = 15
"""By then an owner that has lost the store too has failed the run."""
_EARLY_BYTES = 4 * 1024 * 1024


@attrs.frozen
class Batch:
    """Lines from the bus, which follow the first `position` of a run's."""

    run_id: str
    position: int
    lines: Sequence[bytes]


class Mirror:
    """Feeds local viewers from numbered lines, which may come from the bus, the store or both."""

    def __init__(self, store: Store, base: Message, feed: Feed) -> None:
        self.feed = feed
        self._store = store
        self._position = 0
        self._reducer = Reducer(base)
        self._last_news = anyio.current_time()
        self._trusts_bus_until = -math.inf
        feed.catch_up = self._reducer.replay

    @property
    def has_ended(self) -> bool:
        """Whether its viewers have had their ending."""
        return self.feed.ended.is_set()

    @property
    def is_silent(self) -> bool:
        """Whether the bus has been quiet for long enough to look in the store."""
        return anyio.current_time() > self._trusts_bus_until

    def hear(self, batch: Batch) -> bool:
        """Apply a batch's new lines. False if it is another run's, or follows a gap."""
        if batch.run_id != self.feed.run.id or batch.position > self._position:
            return False
        self._take(batch.position, batch.lines)
        self._trusts_bus_until = self._last_news + _BUS_SILENCE
        return True

    async def read_journal(self) -> bool:
        """Apply what the store has. Gives whether any of it was new."""
        position = self._position
        try:
            lines = await self._store.journal(self.feed.run.id, position)
        except Unavailable as error:
            if anyio.current_time() - self._last_news > _LONGEST_SILENCE and not self.has_ended:
                self.feed.cut(error)
            raise
        is_new = position + len(lines) > self._position
        self._take(position, lines)
        if not is_new:
            self._trusts_bus_until = self._last_news + _BUS_SILENCE
        return is_new

    async def catch_up(self, chat: Chat) -> None:
        """Read the journal, and end the feed in any case if this chat's run is no longer its."""
        await self.read_journal()
        run = self.feed.run
        if chat.live_run == run or self.has_ended:
            return
        # The bus may have brought lines that the dead owner never stored, so the parts that are
        # open here need not be those that were closed in the store.
        answer = next((m.decode() for m in chat.messages if m.id == run.message_id), None)
        if answer is None or answer.metadata.get("outcome") == "interrupted":
            for chunk in interrupt(self._reducer):
                self.feed.write(chunk)
        else:
            self.feed.cut(Unavailable("This server lost track of the answer. Reload the chat."))

    def _take(self, position: int, lines: Sequence[bytes]) -> None:
        self._last_news = anyio.current_time()
        for line in lines:
            if self.has_ended:
                return
            if not line.startswith(TRANSIENT):
                position += 1
                if position <= self._position:
                    continue
                self._position = position
            if chunk := fold(self._reducer, line):
                self.feed.write(chunk)


class EarlyBatches:
    """Batches that came before their run was known, or after a gap. The oldest give way."""

    def __init__(self) -> None:
        self._batches: deque[tuple[Batch, int]] = deque()
        self._size = 0

    def add(self, batch: Batch) -> None:
        """Keep a batch."""
        size = sum(map(len, batch.lines)) + 256
        self._batches.append((batch, size))
        self._size += size
        while self._size > _EARLY_BYTES and len(self._batches) > 1:
            self._size -= self._batches.popleft()[1]

    def offer(self, mirror: Mirror) -> None:
        """Hand over what the mirror can use by now. Other runs' count only once it has ended."""
        for batch in self._drain() if self._batches else ():
            if not mirror.hear(batch) and (batch.run_id == mirror.feed.run.id or mirror.has_ended):
                self.add(batch)

    def transient_data(self, run_id: str) -> list[Chunk]:
        """Give the transient data that a run has sent, and forget all batches."""
        lines = [line for batch in self._drain() if batch.run_id == run_id for line in batch.lines]
        return [read_transient(line) for line in lines if line.startswith(TRANSIENT)]

    def _drain(self) -> list[Batch]:
        batches, self._size = [batch for batch, _ in self._batches], 0
        self._batches.clear()
        return batches
