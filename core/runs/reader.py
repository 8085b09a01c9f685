"""Feeds a subscription from the journal of a run that waits, or that executes on another node.

The store has every line, and the bus brings the same lines sooner. So a lost bus message costs time
and nothing that is stored.
"""

import math
from collections import deque

import anyio
import attrs

from ..engine.limits import MIB
from ..engine.log import as_refusal
from ..engine.tasks import Signal
from ..protocol.chunks import Chunk
from ..protocol.errors import Deleted, Unavailable
from ..protocol.reducer import Reducer
from .lines import TRANSIENT, Base, read_line
from .node import Node
from .subscription import Subscription

_POLL_INTERVAL = 0.2
_POLL_INTERVAL_WHILE_QUEUED = 0.5
_SHORTEST_PAUSE = 0.02
_BUS_SILENCE = 1
_LONGEST_OUTAGE = 15
"""By then an owner that has lost the store too has failed the run."""
_EARLY_BYTES = 4 * MIB


@attrs.frozen
class Batch:
    """Lines of a run under one fence, which follow the first `start` of them."""

    run_id: str
    fence: int
    start: int
    lines: list[bytes]


class EarlyBatches:
    """Batches from the bus that came before their reader, or after a gap. The oldest give way."""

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

    def take(self, run_id: str) -> list[Batch]:
        """Remove and return one run's batches, and drop those of the runs before it."""
        batches = [batch for batch, _ in self._batches]
        if taken := [batch for batch in batches if batch.run_id == run_id]:
            self._batches, self._size = deque(), 0
            for batch in batches[batches.index(taken[0]) :]:
                if batch.run_id != run_id:
                    self.add(batch)
        return taken


class JournalReader:
    """Reads one run's lines in order and once each, from the bus, the store or both."""

    def __init__(
        self,
        node: Node,
        chat_id: str,
        run_id: str,
        subscription: Subscription,
        early: EarlyBatches,
        first_fence: int,
    ) -> None:
        self._node = node
        self._chat_id = chat_id
        self._run_id = run_id
        self._subscription = subscription
        self._early = early
        self._fence, self._count = first_fence, 0
        self._reducer: Reducer | None = None
        self._last_contact = anyio.current_time()
        self._trusts_bus_until = -math.inf
        self._nudged = Signal()
        self._scope = anyio.CancelScope()

    def close(self) -> None:
        """Stop reading."""
        self._scope.cancel()

    def nudge(self) -> None:
        """Look in the store soon."""
        self._nudged.fire()

    def hear(self, batch: Batch) -> None:
        """Take a batch from the bus."""
        if self._apply(batch):
            self._trusts_bus_until = anyio.current_time() + _BUS_SILENCE
        else:
            self._early.add(batch)
            self.nudge()

    async def follow(self) -> None:
        """Read until closed. The store is polled only while the bus brings nothing."""
        with self._scope:
            while True:
                nudged = self._nudged.next()
                await self.catch_up()
                await anyio.sleep(_SHORTEST_PAUSE)
                interval = _POLL_INTERVAL if self._fence else _POLL_INTERVAL_WHILE_QUEUED
                while not nudged.is_set():
                    with anyio.move_on_after(interval):
                        await nudged.wait()
                    if anyio.current_time() > self._trusts_bus_until:
                        break

    async def catch_up(self) -> None:
        """Apply all that the store has by now. If that fails for good, the viewers are told."""
        try:
            self._apply_early()
            await self._read_store()
            self._apply_early()
        except Unavailable as error:
            if anyio.current_time() - self._last_contact > _LONGEST_OUTAGE:
                self._subscription.reply(error)
        except Exception as error:
            self._subscription.reply(as_refusal(error))

    async def _read_store(self) -> None:
        store = self._node.store
        entries = await store.journal(self._run_id, (self._fence, self._count))
        self._last_contact = anyio.current_time()
        if entries is None and not self._scope.cancel_called:
            is_deleted = (await store.load(self._chat_id)).deleted
            lost = Unavailable("This server lost track of the answer. Reload the chat.")
            self._subscription.reply(Deleted() if is_deleted else lost)
        elif entries:
            # Viewers who have seen nothing yet are spared what a later fence took back.
            first = self._fence if self._subscription.has_begun else entries[-1].fence
            for entry in (entry for entry in entries if entry.fence >= first):
                self._apply(Batch(self._run_id, entry.fence, entry.start, [*entry.lines]))

    def _apply_early(self) -> None:
        for batch in self._early.take(self._run_id):
            if not self._apply(batch):
                self._early.add(batch)

    def _apply(self, batch: Batch) -> bool:
        """Apply a batch's new lines. Return False if it follows a gap."""
        if batch.fence < self._fence:
            return True
        if batch.start > (self._count if batch.fence == self._fence else 0):
            return False
        if batch.fence > self._fence:
            self._fence, self._count = batch.fence, 0
        self._last_contact, number = anyio.current_time(), batch.start
        for line in batch.lines:
            if self._scope.cancel_called:
                break
            if not line.startswith(TRANSIENT):
                number += 1
                if number <= self._count:
                    continue
                self._count = number
            self._apply_line(line)
        return True

    def _apply_line(self, line: bytes) -> None:
        if self._reducer is None and line[:1] in b"{[~":
            return  # A journal of schema 1 has no base. Its run is about to be taken over.
        item = read_line(line)
        if isinstance(item, Base):
            self._reducer = Reducer(item.message)
            self._subscription.begin(item, self._fence, self._reducer.replay)
        elif not isinstance(item, Chunk):
            self._subscription.reply(item)
        elif self._reducer is not None:
            self._reducer.apply(item)
            self._subscription.write(item)
