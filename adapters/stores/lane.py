"""Runs database work in threads, one for each connection."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
import attrs

from ...core.engine.log import logger
from ...core.engine.tasks import Latch
from ...core.protocol.errors import Unavailable
from .session import Session

T = TypeVar("T")
_PATIENCE = 3


class StoreFailed(Unavailable):
    """The database failed. Clients get the text, and `cause` is for the operator."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__(text)
        self.cause = cause


@attrs.define(eq=False)
class Job:
    """A caller's transaction, and what came of it."""

    work: Callable[[Session], Any]
    result: Any = None
    error: Exception | None = None
    queued_at: float = attrs.field(factory=time.monotonic)
    done: anyio.Event = attrs.field(factory=anyio.Event)


Worker = Callable[[list[Job]], None]
"""Called in a thread. It sets each job's result or error, or raises the error of them all."""
_Inbox = SimpleQueue[list[Job]]


class Lane:
    """A queue of jobs. A free worker takes those that are waiting, up to `batch` at a time.

    Each waiting task has one job here, so the limits on requests and runs bound the queue. Each
    worker has a thread of its own, since borrowing one from a pool costs more than most jobs do.
    """

    def __init__(self, workers: Sequence[Worker], batch: int = 1) -> None:
        self._workers = workers
        self._batch = batch
        self._jobs: list[Job] = []
        self._idle: list[_Inbox] = []
        self._working = Latch()
        self._closing = False
        self._logged: str | None = None

    def start(self) -> None:
        """Start the threads. They end after `close`."""
        self._loop = anyio.lowlevel.current_token()
        for worker in self._workers:
            self._idle.append(inbox := _Inbox())
            self._working.enter()
            threading.Thread(target=self._work, args=(worker, inbox), daemon=True).start()

    async def run(self, work: Callable[[Session], T]) -> T:
        """Return the result of `work`. If this is cancelled, the work is still done."""
        if self._closing:
            raise Unavailable("The store is closed.")
        if self._idle and not self._jobs:
            # The other tasks that are ready now get into the same batch.
            self._loop.try_run_sync_soon(self._hand_out)
        self._jobs.append(job := Job(work))
        await job.done.wait()
        if job.error:
            raise job.error
        return job.result

    def close(self) -> None:
        """Take no more jobs, and end the threads once the queue is empty."""
        self._closing = True
        self._hand_out()

    async def until_closed(self) -> None:
        """Wait for the last job. It is shielded, since runs are saved during a cancellation."""
        with anyio.CancelScope(shield=True):
            await self._working.until_empty()

    def _hand_out(self) -> None:
        """Give each idle thread a batch. An empty one ends it."""
        while self._idle and (self._jobs or self._closing):
            self._idle.pop().put(batch := self._take(self._batch))
            if not batch:
                self._working.leave()

    def _work(self, worker: Worker, inbox: _Inbox) -> None:
        with suppress(anyio.RunFinishedError):
            while batch := inbox.get():
                try:
                    worker(batch)
                except Exception as error:
                    self._loop.try_run_sync_soon(self._fail, inbox, batch, error)
                else:
                    self._loop.try_run_sync_soon(self._finish, inbox, batch)
                del batch  # Its results may be large, and the next batch may be hours away.

    def _fail(self, inbox: _Inbox, batch: list[Job], error: Exception) -> None:
        if isinstance(error, Unavailable):
            # Jobs that have waited long fail too, or each batch would wait for its own timeout.
            oldest = time.monotonic() - _PATIENCE
            batch += self._take(sum(job.queued_at < oldest for job in self._jobs))
        for job in batch:
            job.error = error
        self._finish(inbox, batch)

    def _finish(self, inbox: _Inbox, batch: list[Job]) -> None:
        for job in batch:
            job.done.set()
        self._idle.append(inbox)
        self._hand_out()
        self._log(next((job.error for job in batch if job.error), None))

    def _take(self, count: int) -> list[Job]:
        taken = self._jobs[:count]
        del self._jobs[:count]
        return taken

    def _log(self, error: Exception | None) -> None:
        """Log an outage once, however many calls it fails."""
        cause = error.cause if isinstance(error, StoreFailed) else None
        if cause and cause != self._logged:
            with suppress(OSError):  # The log may be on the disk that is full.
                logger().error("the store failed", error=cause)
        self._logged = cause
