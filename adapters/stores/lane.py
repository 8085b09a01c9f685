"""Runs database work in a thread, many jobs to a hop and a commit."""

from collections.abc import Callable
from typing import Any, TypeVar

import anyio
import anyio.to_thread
import attrs

from ...core.engine.tasks import Signal
from ...core.protocol.errors import Unavailable
from .session import Session

T = TypeVar("T")
Work = Callable[[Session], Any]
_LARGEST_BATCH = 256


@attrs.define(eq=False)
class Job:
    """A caller's transaction, and what came of it."""

    work: Work
    result: Any = None
    error: Exception | None = None
    done: anyio.Event = attrs.field(factory=anyio.Event)


class Lane:
    """One connection's queue. Jobs that arrive while it is busy go together in the next batch.

    Each waiting task has one job here, so the limits on requests and runs bound the queue.
    `run_batch` is called in a thread, and sets each job's result or error.
    """

    def __init__(self, run_batch: Callable[[list[Job]], None]) -> None:
        self._run_batch = run_batch
        self._jobs: list[Job] = []
        self._signal = Signal()
        # A limiter of its own, so that sync tools cannot take all the threads.
        self._limiter = anyio.CapacityLimiter(1)
        self._closing = False

    async def run(self, work: Callable[[Session], T]) -> T:
        """Give the result of `work`. If this is cancelled, the work is still done."""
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

    async def serve(self) -> None:
        """Work until closed. It is shielded, since runs are saved while all else is cancelled."""
        with anyio.CancelScope(shield=True):
            while self._jobs or not self._closing:
                if self._jobs:
                    await self._serve_batch()
                else:
                    await self._signal.next().wait()

    async def _serve_batch(self) -> None:
        batch, self._jobs = self._jobs[:_LARGEST_BATCH], self._jobs[_LARGEST_BATCH:]
        await anyio.to_thread.run_sync(self._run_batch, batch, limiter=self._limiter)
        for job in batch:
            job.done.set()
