"""Feeds a client's frames to the `websockets` parser in small doses. It runs on asyncio.

Left alone, that parser holds a whole frame, copies it twice in one go, and handles every frame of a
read before anything else can run. So a long frame is cut into fragments (RFC 6455, 5.4), which the
app can count as they arrive, and only a few frames are parsed in each turn of the event loop.
"""

import asyncio
from collections.abc import Callable

from ...core.delivery.encoder import SLICE

SHORTEST_PIECE = 16 * 1024
"""Fewer bytes of a message than this wait for more, uncounted."""

_FRAMES_PER_TURN = 4
_FINAL = _MASKED = 0x80
_PING = 0x89
_MOST_UNSENT = 4 * SLICE


class FrameSplitter:
    """Cuts bytes into frames of at most one slice. It checks nothing, which the parser does."""

    def __init__(self) -> None:
        self.buffer = bytearray()
        self._flags = 0
        self._mask = bytearray()
        self._left = 0
        """How much of a long frame's payload is still to come."""

    def next_frame(self) -> bytes | None:
        """Take the next frame or fragment from the buffer, if all of it is there."""
        buffer = self.buffer
        if not self._left:
            if len(buffer) < 2:
                return None
            mask_at = {126: 4, 127: 10}.get(short_length := buffer[1] & 0x7F, 2)
            payload_at = mask_at + (4 if buffer[1] & _MASKED else 0)
            if len(buffer) < payload_at:
                return None
            length = int.from_bytes(buffer[2:mask_at]) if mask_at > 2 else short_length
            if length <= SHORTEST_PIECE or length <= min(SLICE, len(buffer) - payload_at):
                return self._take(payload_at + length)
            self._flags, self._mask, self._left = buffer[0], buffer[mask_at:payload_at], length
            del buffer[:payload_at]
        # Each fragment starts at a multiple of four, so the frame's mask still applies to it.
        size = min(self._left, SLICE, max(SHORTEST_PIECE, len(buffer)))
        if (payload := self._take(size if size == self._left else size // 4 * 4)) is None:
            return None
        self._left -= len(payload)
        flags = self._flags & ~_FINAL if self._left else self._flags
        self._flags &= _FINAL  # What follows is a continuation.
        length_mark = 127 | (_MASKED if self._mask else 0)
        return b"%c%c%b%b%b" % (flags, length_mark, len(payload).to_bytes(8), self._mask, payload)

    def _take(self, size: int) -> bytes | None:
        if len(self.buffer) < size:
            return None
        taken = bytes(self.buffer[:size])
        del self.buffer[:size]
        return taken


class FrameFeeder:
    """Passes frames to `parse`, and reads no more while any wait or `is_app_behind`."""

    def __init__(
        self,
        transport: asyncio.Transport,
        parse: Callable[[bytes], None],
        is_app_behind: Callable[[], bool],
    ) -> None:
        self._transport = transport
        self._parse = parse
        self._is_app_behind = is_app_behind
        self._splitter = FrameSplitter()
        self._next_turn: asyncio.Handle | None = None

    def feed(self, data: bytes = b"") -> None:
        """Take what was read. Call it with nothing when the app has caught up."""
        self._splitter.buffer += data
        transport = self._transport
        for _ in range(0 if self._next_turn else _FRAMES_PER_TURN):
            if transport.is_closing():
                self.close()
                return
            if self._is_app_behind():
                transport.pause_reading()
                return
            if (frame := self._splitter.next_frame()) is None:
                transport.resume_reading()
                return
            # Pongs would pile up without bound for a client that pings and never reads.
            if frame[0] != _PING or transport.get_write_buffer_size() < _MOST_UNSENT:
                self._parse(frame)
        transport.pause_reading()
        self._next_turn = self._next_turn or asyncio.get_running_loop().call_soon(self._go_on)

    def close(self) -> None:
        """Drop what is left, which reference cycles would keep until the next full collection."""
        self._splitter.buffer.clear()

    def _go_on(self) -> None:
        self._next_turn = None
        self.feed()
