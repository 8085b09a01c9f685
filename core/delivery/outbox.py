"""Sends for all the streams on one connection, with heartbeats and a deadline."""

import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Protocol

import anyio
import anyio.lowlevel

from ..engine.limits import DEFAULT_LIMITS, Limits
from ..engine.tasks import Signal, background
from .encoder import SLICE, Payload, slices

SendPayloads = Callable[[list[bytes]], Awaitable[object]]
"""Puts payloads on a connection, in order. It waits while the reader is behind."""

SendNow = Callable[[list[bytes]], bool]
"""Does the same without waiting, or does nothing and returns False. It never raises."""

SendSlices = Callable[[AsyncGenerator[bytes]], Awaitable[object]]
"""Puts one long payload on a connection, a slice at a time."""

_BURST = 0.002
"""Deltas that come closer together than this many seconds are cheaper to send in batches."""
_BEHIND_AFTER = 1
"""For how many seconds a connection may be busy before its reader counts as behind."""


class Stream(Protocol):
    """What an outbox needs of a `Viewer`."""

    def drain(self) -> Iterable[Payload]: ...

    def on_sent(self) -> None: ...


class Outbox:
    """One connection's sending side. `open_outbox` makes one and serves it.

    If it is closed with streams still to send, their final payloads go to `send_last`, if given.
    """

    def __init__(
        self,
        send: SendPayloads,
        send_now: SendNow | None,
        limits: Limits,
        send_slices: SendSlices | None = None,
        send_last: SendPayloads | None = None,
    ) -> None:
        self.limits = limits
        self.broken = False
        """Whether the reader has left, missed the send deadline or been dropped."""
        self.unsent = 0
        """Roughly how many bytes wait in its streams."""
        self.on_unsent: Callable[[int], None] = lambda _: None
        """Called with each change of `unsent`."""
        self.link_base = ""
        """What this connection's streams put before each link to a stored file."""
        self._send = send
        self._send_now = send_now
        self._send_slices = send_slices
        self._send_last = send_last
        self._is_last_send = False
        self._ready: dict[Stream, None] = {}
        self._has_work = Signal()
        self._has_sent = Signal()
        self._serving: anyio.CancelScope | None = None
        self._closing = False
        self._heartbeat: list[bytes] = []
        self._busy_since: float | None = None
        self._progress_at = time.monotonic()

    @property
    def blocked_for(self) -> float:
        """For how many seconds the connection has not taken the slice that it was offered."""
        return 0 if self._busy_since is None else time.monotonic() - self._progress_at

    def backlog_limit(self) -> int:
        """Return the limit on each stream's backlog. A burst gets its chance to be read."""
        limit, since = self.limits.viewer_backlog, self._busy_since
        is_behind = since is not None and time.monotonic() - since > _BEHIND_AFTER
        return limit if is_behind else limit + self.limits.answer_size

    def count_unsent(self, change: int) -> None:
        """Note that a stream's backlog has grown or shrunk."""
        self.unsent += change
        self.on_unsent(change)
        if self.has_room:
            self._has_sent.fire()

    @property
    def has_room(self) -> bool:
        """Whether its streams together are within `viewer_backlog`."""
        return self.unsent <= self.limits.viewer_backlog

    async def until_room(self) -> None:
        """Wait for `has_room`."""
        while not self.has_room:
            await self._has_sent.next().wait()

    def claim(self) -> SendNow | None:
        """Return the way to send at once, if there is one and it would overtake nothing."""
        if self._ready or self._busy_since is not None or self._send_now is None or self.broken:
            return None
        if (now := time.monotonic()) - self._progress_at < _BURST:
            return None
        self._progress_at = now
        return self._send_now

    def wake(self, stream: Stream) -> None:
        """Have the stream's backlog sent."""
        self._ready[stream] = None
        self._has_work.fire()

    def close(self) -> None:
        """Let `serve` return once everything is sent."""
        self._closing = True
        self._has_work.fire()

    def abort(self) -> None:
        """Give up on the reader, as if it had missed the send deadline."""
        if self._serving:
            self._serving.cancel()

    async def serve(
        self,
        heartbeat: bytes | None = None,
        until_gone: Callable[[], Awaitable[object]] = anyio.sleep_forever,
    ) -> None:
        """Send until closed or broken, with `heartbeat` in each long silence.

        `until_gone` returns if the reader leaves. It is cancelled and called again now and then.
        """

        async def watch() -> None:
            await self._watch(heartbeat, until_gone)
            if not is_flushed:
                self.abort()

        is_flushed = False
        async with anyio.create_task_group() as tasks:
            self._serving = tasks.cancel_scope
            watching = tasks.start_soon(watch)
            with suppress(Exception):
                await self._send_until_closed()
                is_flushed = True
            # `until_gone` returns once a response is complete, which costs less than cancelling it.
            await anyio.lowlevel.checkpoint()
            watching.cancel()
        self.broken, self._serving = not is_flushed, None
        self._ready.clear()  # Streams refer to their outbox, so they would wait for the collector.

    async def _send_until_closed(self) -> None:
        while self._ready or not self._closing:
            if not self._ready and not self._heartbeat:
                await self._has_work.next().wait()
            ready, self._ready = self._ready, {}
            batch, self._heartbeat, size = self._heartbeat, [], 0
            silent_since = self._progress_at
            self._busy_since = self._progress_at = time.monotonic()
            for stream in ready:
                for payload in stream.drain():
                    if size >= SLICE or (batch and not isinstance(payload, bytes)):
                        await self._send(batch)
                        await self._note_progress()
                        batch, size = [], 0
                    if isinstance(payload, bytes):
                        batch.append(payload)
                        size += len(payload)
                    elif self._send_slices:
                        await self._send_slices(self._paced(slices(payload)))
                    else:
                        await self._send([b"".join(payload)])
            if self._send_last and self._closing and not self._ready:
                self._is_last_send = True
                await self._send_last(batch)
            elif batch:
                await self._send(batch)
            elif self._progress_at == self._busy_since:
                # The encoder had nothing to say, so the next heartbeat stays due.
                self._progress_at = silent_since
            self._busy_since = batch = payload = None  # An idle connection keeps no payload.
            for stream in ready:
                stream.on_sent()

    async def _paced(self, pieces: Iterator[bytes]) -> AsyncGenerator[bytes]:
        for piece in pieces:
            yield piece
            await self._note_progress()

    async def _note_progress(self) -> None:
        """Restart the send deadline, and yield, since a send to a fast reader never does."""
        self._progress_at = time.monotonic()
        await anyio.lowlevel.checkpoint()

    async def _watch(
        self, heartbeat: bytes | None, until_gone: Callable[[], Awaitable[object]]
    ) -> None:
        """Ask for heartbeats, and return when the reader has left or a send is past its deadline.

        One timer for the connection costs far less than one around each send.
        """
        timeout = self.limits.send_timeout
        interval = self.limits.heartbeat if heartbeat else math.inf
        while True:
            is_busy = self._busy_since is not None
            left = (timeout if is_busy else interval) - (time.monotonic() - self._progress_at)
            if left > 0:
                with anyio.move_on_after(min(left, timeout, interval)):
                    await until_gone()
                    if self._is_last_send and self._busy_since is not None:
                        # The reader has the whole response, and a middleware is finishing its send.
                        await anyio.sleep_forever()
                    return
            elif is_busy or not heartbeat:
                return
            else:
                self._heartbeat, self._progress_at = [heartbeat], time.monotonic()
                self._has_work.fire()


@asynccontextmanager
async def open_outbox(
    send: SendPayloads,
    limits: Limits = DEFAULT_LIMITS,
    *,
    send_now: SendNow | None = None,
    send_slices: SendSlices | None = None,
    heartbeat: bytes | None = None,
    on_broken: Callable[[], object] = lambda: None,
) -> AsyncGenerator[Outbox]:
    """Send for the length of a block, and flush at its end.

    If `send` raises or misses `Limits.send_timeout`, the reader counts as gone: `on_broken` is
    called, later writes are dropped, and the block goes on. With `send_now`, a delta for an idle
    connection is sent within its `write`, which spares it the waking of a task. With
    `send_slices`, a long payload is never copied whole.
    """
    outbox = Outbox(send, send_now, limits, send_slices)

    async def serve() -> None:
        await outbox.serve(heartbeat)
        if outbox.broken:
            on_broken()

    async with background() as tasks:
        serving = tasks.start_soon(serve)
        yield outbox
        outbox.close()
        await serving.wait()
