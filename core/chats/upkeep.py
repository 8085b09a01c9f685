"""Keeps this node's runs in step with the store: journals out, stop requests in."""

import time
from collections.abc import Awaitable, Callable

import anyio
import attrs

from ..engine.log import as_refusal, report
from ..engine.run import Run
from ..engine.tasks import Signal
from ..protocol.errors import Unavailable
from ..protocol.messages import Message
from ..runs.journal import Journal, lease_lost
from .store import Store

_FLUSH_INTERVAL = 0.15
"""With the time that a commit takes, this keeps the loss in a crash under 250 ms."""
_GIL_INTERVAL = 0.025
_GIL_PAUSE = 0.001
_RENEW_INTERVAL = 1
_LONGEST_OUTAGE = 10
_BUS_INTERVAL = 0.005


@attrs.define(eq=False)
class OwnedRun:
    """A run that this node executes."""

    run: Run
    journal: Journal
    is_watched: Callable[[], bool]
    last_watched: float = attrs.field(factory=anyio.current_time)


class Upkeep:
    """Writes the journals of all runs in one transaction at a time."""

    def __init__(self, store: Store, stop_unwatched_after: float | None) -> None:
        self.runs: dict[str, OwnedRun] = {}
        self.unfinished: dict[str, Callable[[], Awaitable[object]]] = {}
        """For each run that ended while the store was failing, the call that will save it."""
        self.released = Signal()
        self._store = store
        self._stop_unwatched_after = stop_unwatched_after
        self._started = Signal()
        self._written = Signal()
        self._unpublished: list[Journal] = []

    def add(self, owned: OwnedRun) -> None:
        """Look after a run until it has ended and is saved."""
        journal, run_id = owned.journal, owned.journal.lease.run_id

        def publish_soon() -> None:
            self._unpublished.append(journal)
            self._written.fire()

        def release(message: Message) -> None:
            del self.runs[run_id]
            journal.on_end = journal.on_first_write = None
            if not journal.is_closed:
                self.unfinished[run_id] = lambda: journal.finish(message)
            self.released.fire()

        self.runs[run_id] = owned
        journal.on_end = release
        journal.on_first_write = publish_soon
        self._started.fire()

    async def finish(self, run_id: str) -> None:
        """Try once more to save a run, if it is unfinished. Raises `Unavailable` on failure."""
        if save := self.unfinished.get(run_id):
            await save()
            self.unfinished.pop(run_id, None)

    async def finish_all(self) -> None:
        """Try that for each of them, until the store fails."""
        for run_id in list(self.unfinished):
            try:
                await self.finish(run_id)
            except Unavailable:
                return
            except Exception as error:
                report("saving a run failed", error, run=run_id)

    async def publish_forever(self) -> None:
        """Cut journals for the bus: at once when idle, and otherwise in batches."""
        while True:
            if not self._unpublished:
                await self._written.next().wait()
            journals, self._unpublished = self._unpublished, []
            for journal in journals:
                journal.cut()
            await anyio.sleep(_BUS_INTERVAL)

    async def share_gil_forever(self) -> None:
        """While a run keeps the loop busy, pause it now and then for the other threads.

        A busy loop drops the GIL at each turn and takes it back before a waiting thread has woken.
        Python counts that as sharing and forces no switch, so the thread can wait for seconds.
        """
        while True:
            if not self.runs:
                await self._started.next().wait()
            before = time.thread_time()
            await anyio.sleep(_GIL_INTERVAL)
            if time.thread_time() - before > _GIL_INTERVAL * 0.7:
                time.sleep(_GIL_PAUSE)

    async def flush_forever(self) -> None:
        """Checkpoint while there are runs. They fail if the store is out for too long."""
        began = reached = anyio.current_time()
        while True:
            if not self.runs:
                await self._started.next().wait()
                began = reached = anyio.current_time()
            await anyio.sleep_until(began + _FLUSH_INTERVAL)
            began = anyio.current_time()
            self._stop_unwatched(began)
            try:
                if await self._checkpoint(renew=began - reached > _RENEW_INTERVAL):
                    reached = began
            except Exception as error:
                if anyio.current_time() - reached > _LONGEST_OUTAGE:
                    refusal = as_refusal(error)
                    for owned in self.runs.values():
                        owned.run.stop("failed", refusal)

    async def _checkpoint(self, *, renew: bool) -> bool:
        runs = [owned for owned in self.runs.values() if not owned.journal.is_closed]
        batches = [owned.journal.unsent() for owned in runs]
        entries = [entry for batch in batches for entry in batch]
        if not entries and not renew:
            return False
        verdicts = await self._store.checkpoint([owned.journal.lease for owned in runs], entries)
        for owned, batch in zip(runs, batches, strict=True):
            owned.journal.confirm(len(batch))
            match verdicts.get(owned.journal.lease.run_id):
                case "stop":
                    owned.run.stop()
                case "lost":
                    owned.run.stop("failed", lease_lost())
                case None:
                    pass
        return True

    def _stop_unwatched(self, now: float) -> None:
        if self._stop_unwatched_after is None:
            return
        for owned in self.runs.values():
            if owned.is_watched():
                owned.last_watched = now
            elif now - owned.last_watched > self._stop_unwatched_after:
                owned.run.stop()
