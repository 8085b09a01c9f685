"""Keeps this node's runs in step with the store: journals, leases and usage out, inboxes in."""

import math
from typing import Protocol

import anyio

from ..chats.store import Store, Verdict
from ..engine.log import to_refusal
from ..engine.tasks import Signal
from ..engine.turn import User
from ..protocol.errors import Refusal
from .journal import Journal
from .ledger import Ledger
from .record import Lease

_FLUSH_INTERVAL = 0.15
"""With the time that a commit takes, this keeps the text that a crash loses under 250 ms."""
_RENEW_INTERVAL = 1
_LONGEST_OUTAGE = 10
_BUS_INTERVAL = 0.005


class Journalled(Protocol):
    """A run that the flusher looks after."""

    journal: Journal

    def receive(self, entry: Verdict) -> None:
        """Act on an inbox entry, or on the loss of the lease."""
        ...

    def fail(self, refusal: Refusal) -> None:
        """End, because the store has been out for too long."""
        ...


class Flusher:
    """Writes the journals of all runs, in one transaction at a time."""

    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store = store
        self._ledger = ledger
        self._has_new_call = False
        self._runs: dict[Journalled, None] = {}
        self._reserved: dict[str, tuple[Lease, User]] = {}
        self._commits: list[tuple[Journalled, anyio.Event]] = []
        self._has_work = Signal()
        self._wants_commit = Signal()
        self._unpublished: list[Journal] = []
        self._has_news = Signal()
        ledger.on_work = self._notice_call

    def add(self, run: Journalled) -> None:
        """Look after a run that has started."""
        self._runs[run] = None
        self._has_work.fire()

    def remove(self, run: Journalled) -> None:
        """Write no more for a run."""
        self._runs.pop(run, None)

    def reserve(self, lease: Lease, user: User) -> None:
        """Keep a waiting run's user, and its lease, until it starts or ends."""
        self._reserved[lease.run_id] = lease, user
        self._has_work.fire()

    def reserved_user(self, run_id: str) -> User | None:
        """Return the user of a run that this node has reserved."""
        return self._reserved[run_id][1] if run_id in self._reserved else None

    def unreserve(self, run_id: str) -> None:
        """Forget a reservation, if there is one."""
        self._reserved.pop(run_id, None)

    async def release_reserved(self) -> None:
        """Give up every reservation."""
        if leases := [lease for lease, _ in self._reserved.values()]:
            self._reserved.clear()
            await self._store.release(leases)

    async def commit(self, run: Journalled) -> None:
        """Return once the store has all that a run has written. If it never does, wait for ever."""
        self._commits.append((run, committed := anyio.Event()))
        self._wants_commit.fire()
        await committed.wait()

    def publish_soon(self, journal: Journal) -> None:
        """Have a journal's new lines sent to the other nodes."""
        self._unpublished.append(journal)
        self._has_news.fire()

    async def publish_forever(self) -> None:
        """Cut journals for the bus: at once when idle, and otherwise in batches."""
        while True:
            if not self._unpublished:
                await self._has_news.next().wait()
            while self._unpublished:
                self._unpublished.pop().cut()
            await anyio.sleep(_BUS_INTERVAL)

    async def flush_forever(self) -> None:
        """Flush all journals at each interval, and in between those whose runs wait for it."""
        next_flush = last_renewal = -math.inf
        while True:
            if not (self._runs or self._reserved) and self._ledger.is_idle:
                self._commits.clear()
                await self._has_work.next().wait()
                last_renewal = anyio.current_time()
                next_flush = last_renewal + _FLUSH_INTERVAL
            if not (self._commits or self._has_new_call):
                with anyio.CancelScope(deadline=next_flush):
                    await self._wants_commit.next().wait()
            began = anyio.current_time()
            try:
                if began < next_flush:
                    waiting = [run for run, _ in self._commits]
                    await self._checkpoint(waiting, [], renews=bool(waiting))
                    continue
                next_flush = began + _FLUSH_INTERVAL
                self._ledger.refresh()
                reserved = [lease for lease, _ in self._reserved.values()]
                renews = began - last_renewal > _RENEW_INTERVAL or bool(self._commits)
                if await self._checkpoint(list(self._runs), reserved, renews=renews):
                    last_renewal = began
            except Exception as error:
                if anyio.current_time() - last_renewal > _LONGEST_OUTAGE:
                    self._fail_all(to_refusal(error))
                await anyio.sleep_until(next_flush)

    async def _checkpoint(
        self, runs: list[Journalled], reserved: list[Lease], *, renews: bool
    ) -> bool:
        """Write these runs' journals. With nothing to write, it is done only if it `renews`."""
        commits = len(self._commits)
        batches = {run: run.journal.unconfirmed() for run in runs if run in self._runs}
        entries = [entry for batch in batches.values() for entry in batch]
        calls, self._has_new_call = self._ledger.unsaved(), False
        if not (entries or calls.reports or renews):
            return False
        leases = [run.journal.lease for run in batches]
        verdicts = await self._store.checkpoint(leases + reserved, entries, calls.reports)
        calls.confirm()
        for run, batch in batches.items():
            run.journal.confirm(len(batch))
            if verdict := verdicts.get(run.journal.lease.run_id):
                run.receive(verdict)
        for lease in reserved:
            if verdicts.get(lease.run_id) == "lost":
                self.unreserve(lease.run_id)
        for run, committed in self._commits[:commits]:
            if run in batches and verdicts.get(run.journal.lease.run_id) != "lost":
                committed.set()
        del self._commits[:commits]
        return True

    def _notice_call(self, has_begun: bool) -> None:
        self._has_work.fire()
        if has_begun:
            self._has_new_call = True
            self._wants_commit.fire()

    def _fail_all(self, refusal: Refusal) -> None:
        for run in list(self._runs):
            run.fail(refusal)
