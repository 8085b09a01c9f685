"""The way from a synchronous `write` to a connection that may be slow.

A `Viewer` keeps one stream's chunks until its connection's `Outbox` can send them. A reader that
keeps up gets each chunk at once, with no timer. One that does not gets its deltas joined.
"""

import abc
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio
import anyio.lowlevel

from ..engine.limits import DEFAULT_LIMITS, Limits
from ..engine.tasks import Signal, background
from ..protocol.chunks import Chunk, Delta, Ending, join_deltas
from ..protocol.content import Data
from ..protocol.errors import Refusal, TooSlow
from ..protocol.raw import RawChunk, freeze, freeze_transient

Send = Callable[[list[bytes]], Awaitable[object]]
"""Puts payloads on a connection, in order. It waits while the reader is behind."""

SendNow = Callable[[list[bytes]], bool]
"""Does the same without waiting, or does nothing and gives False. It never raises."""

SLICE = 256 * 1024
"""How much has to leave within the send deadline, unless one payload is larger."""

_OVERHEAD = 64
_BURST = 0.002
"""Deltas that come closer together than this many seconds are cheaper to send in batches."""
_PATIENCE = 1
"""For how many seconds a connection may be busy before its reader counts as behind."""


class Backlog:
    """Chunks and finished payloads that a reader has not taken yet."""

    __slots__ = ("items", "size")

    def __init__(self) -> None:
        self.items: list[Chunk | bytes] = []
        self.size = 0

    def add(self, item: Chunk | bytes, limit: int) -> bool:
        """Append an item. False if the backlog is past the limit even with its deltas joined.

        The first item is not weighed. A reader that keeps up never has a second, and a long history
        is no sign of a slow reader.
        """
        if self.items:
            if self.size > limit:
                self.items = self.take()
                self.size = sum(map(_weigh, self.items))
                if self.size > limit * 0.9:
                    return False
            self.size += _weigh(item)
        self.items.append(item)
        return True

    def take(self) -> list[Chunk | bytes]:
        """Empty the backlog, with adjacent deltas joined."""
        items, self.items, self.size = self.items, [], 0
        return items if len(items) == 1 else list(join_deltas(items))


def _weigh(item: Chunk | bytes) -> int:
    body = item.delta if isinstance(item, Delta) else item
    return len(body.json if isinstance(body, Chunk) else body) + _OVERHEAD


def too_slow(limits: Limits) -> TooSlow:
    """Give the refusal for a reader whose backlog is full."""
    return TooSlow(f"This reader is past {limits.describe('viewer_backlog')}. Resume to go on.")


class Viewer(abc.ABC):
    """A `StreamWriter` on an `Outbox`. A transport subclasses it to say how chunks are framed."""

    def __init__(self, outbox: "Outbox") -> None:
        self.ended = False
        """Whether it takes no more chunks."""
        self.done = anyio.Event()
        """Set once it has ended and all of it was sent."""
        self._outbox = outbox
        self._backlog = Backlog()

    def write(self, chunk: Chunk | RawChunk) -> None:
        """Queue a chunk. Raises `ChunkError` if it is malformed, and for no other reason."""
        chunk = freeze(chunk)
        if isinstance(chunk, Delta) and not self.ended and (send_now := self._outbox.claim()):
            if not send_now(payloads := self.encode([chunk])):
                self._backlog.items += payloads
                self._outbox.wake(self)
            return
        self.put(chunk)
        if isinstance(chunk, Ending):
            self.on_ending()

    def write_transient(self, data: Data) -> None:
        """Queue data that the client shows once and does not keep."""
        self.put(freeze_transient(data))

    def put(self, item: Chunk | bytes) -> None:
        """Queue a fixed chunk, or a payload that goes out as it is."""
        outbox, backlog = self._outbox, self._backlog
        if self.ended or outbox.broken:
            return
        if not backlog.items:
            backlog.items.append(item)
            outbox.wake(self)
        elif not backlog.add(item, outbox.allowance(backlog.size)):
            backlog.take()
            self.refuse(too_slow(outbox.limits))

    def end(self, last: bytes | None = None) -> None:
        """Take nothing more. What is queued still goes out, and then `last`."""
        if not self.ended:
            self.ended = True
            self._outbox.wake(self)
            if last is not None:
                self._backlog.items.append(last)

    def drain(self) -> list[bytes]:
        """Give the payloads for all that is queued."""
        return self.encode(self._backlog.take())

    @property
    def is_drained(self) -> bool:
        """Whether nothing is queued."""
        return not self._backlog.items

    @abc.abstractmethod
    def encode(self, items: list[Chunk | bytes]) -> list[bytes]:
        """Frame the chunks, and keep the payloads as they are."""

    @abc.abstractmethod
    def on_ending(self) -> None:
        """Follow an ending chunk, usually with `end`."""

    @abc.abstractmethod
    def refuse(self, refusal: Refusal) -> None:
        """End the stream early, and tell the reader why."""


class Outbox:
    """Sends for all the viewers on one connection. `open_outbox` makes one and serves it."""

    def __init__(self, send: Send, send_now: SendNow | None, limits: Limits) -> None:
        self.limits = limits
        self.broken = False
        """Whether the reader has left or missed the send deadline."""
        self._send = send
        self._send_now = send_now
        self._ready: dict[Viewer, None] = {}
        self._signal = Signal()
        self._closing = False
        self._heartbeat: list[bytes] = []
        self._busy_since: float | None = None
        self._since = time.monotonic()

    def allowance(self, size: int) -> int:
        """Give the limit for a backlog of this size. A burst gets its chance to be read."""
        limit, since = self.limits.viewer_backlog, self._busy_since
        if size <= limit or (since is not None and time.monotonic() - since > _PATIENCE):
            return limit
        return limit + self.limits.answer_size

    def claim(self) -> SendNow | None:
        """Give the way to send without the pump, if there is one and it would overtake nothing."""
        if self._ready or self._busy_since is not None or self._send_now is None or self.broken:
            return None
        if (now := time.monotonic()) - self._since < _BURST:
            return None
        self._since = now
        return self._send_now

    def wake(self, viewer: Viewer) -> None:
        """Have the viewer's backlog sent."""
        self._ready[viewer] = None
        self._signal.fire()

    def close(self) -> None:
        """Let `serve` return once everything is sent."""
        self._closing = True
        self._signal.fire()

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
                tasks.cancel_scope.cancel()

        is_flushed = False
        async with anyio.create_task_group() as tasks:
            watching = tasks.start_soon(watch)
            with suppress(Exception):
                await self._pump()
                is_flushed = True
            # A reader that has it all counts as gone, which is cheaper than a cancellation.
            await anyio.lowlevel.checkpoint()
            watching.cancel()
        self.broken = not is_flushed

    async def _pump(self) -> None:
        while self._ready or not self._closing:
            if not self._ready and not self._heartbeat:
                await self._signal.next().wait()
            ready, self._ready = self._ready, {}
            payloads, self._heartbeat = self._heartbeat, []
            for viewer in ready:
                payloads += viewer.drain()
            self._busy_since = self._since = time.monotonic()
            if len(payloads) == 1:
                await self._send(payloads)
            else:
                await self._send_in_slices(payloads)
            self._busy_since = None
            del payloads  # Or an idle connection would keep what it sent last.
            for viewer in ready:
                if viewer.ended and viewer.is_drained:
                    viewer.done.set()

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
            left = (timeout if is_busy else interval) - (time.monotonic() - self._since)
            if left > 0:
                with anyio.move_on_after(min(left, timeout, interval)):
                    await until_gone()
                    if self._closing and not self._ready and self._busy_since is not None:
                        # It may be gone because it has it all, while the last send cleans up.
                        await anyio.sleep_forever()
                    return
            elif is_busy or not heartbeat:
                return
            else:
                self._heartbeat, self._since = [heartbeat], time.monotonic()
                self._signal.fire()

    async def _send_in_slices(self, payloads: list[bytes]) -> None:
        start = size = 0
        for end, payload in enumerate(payloads, 1):
            size += len(payload)
            if size >= SLICE or end == len(payloads):
                self._since = time.monotonic()
                await self._send(payloads[start:end])
                start, size = end, 0


@asynccontextmanager
async def open_outbox(
    send: Send,
    limits: Limits = DEFAULT_LIMITS,
    *,
    send_now: SendNow | None = None,
    heartbeat: bytes | None = None,
    on_broken: Callable[[], object] = lambda: None,
) -> AsyncGenerator[Outbox]:
    """Send for the length of a block, and flush at its end.

    If `send` raises or misses `Limits.send_timeout`, the reader counts as gone: `on_broken` is
    called, later writes are dropped, and the block goes on. With `send_now`, a delta for an idle
    connection is sent within its `write`, which spares it the waking of a task.
    """
    outbox = Outbox(send, send_now, limits)

    async def serve() -> None:
        await outbox.serve(heartbeat)
        if outbox.broken:
            on_broken()

    async with background() as tasks:
        serving = tasks.start_soon(serve)
        yield outbox
        outbox.close()
        await serving.wait()
