"""Runs database work in threads, one for each connection."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import anyio.to_thread
import attrs

from ...core.engine.log import logger
from ...core.engine.tasks import Signal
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
    queued_at: float = attrs.field(factory=anyio.current_time)
    done: anyio.Event = attrs.field(factory=anyio.Event)


Worker = Callable[[list[Job]], None]
"""Called in a thread. It sets each job's result or error, or raises the error of them all."""


class Lane:
    """A queue of jobs. A free worker takes those that are waiting, up to `batch` at a time.

    Each waiting task has one job here, so the limits on requests and runs bound the queue.
    """

    def __init__(self, workers: Sequence[Worker], batch: int = 1) -> None:
        self.workers = workers
        self._batch = batch
        self._jobs: list[Job] = []
        self._signal = Signal()
        # A limiter of its own, so that sync tools cannot take all the threads.
        self._limiter = anyio.CapacityLimiter(len(workers))
        self._closing = False
        self._logged: str | None = None

    async def run(self, work: Callable[[Session], T]) -> T:
        """Return the result of `work`. If this is cancelled, the work is still done."""
        if self._closing:
            raise Unavailable("The store is closed.")
        job = Job(work)
        self._jobs.append(job)
        self._signal.fire()
        await job.done.wait()
        if job.error:
            raise job.error
        return job.result

    def close(self) -> None:
        """Let `serve` return once the queue is empty."""
        self._closing = True
        self._signal.fire()

    async def serve(self, worker: Worker) -> None:
        """Work until closed. It is shielded, since runs are saved while all else is cancelled."""
        with anyio.CancelScope(shield=True):
            while self._jobs or not self._closing:
                if self._jobs:
                    await self._serve_batch(worker)
                else:
                    await self._signal.next().wait()

    async def _serve_batch(self, worker: Worker) -> None:
        batch = self._take(self._batch)
        try:
            await anyio.to_thread.run_sync(worker, batch, limiter=self._limiter)
        except Exception as error:
            if isinstance(error, Unavailable):
                # Those who have waited through this failure would each wait for one of their own.
                oldest = anyio.current_time() - _PATIENCE
                batch += self._take(sum(job.queued_at < oldest for job in self._jobs))
            for job in batch:
                job.error = error
        for job in batch:
            job.done.set()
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
