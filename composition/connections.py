"""uvicorn's connections, with bounds on what comes before authentication, and with `send_now`."""

import asyncio
import functools
from typing import Any, cast

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.protocol import State

from ..core.engine.limits import Limits
from ..transports.direct import offer_mark_stranger, offer_send_now
from ..transports.websocket.connection import largest_message

_LARGEST_HEAD = 64 * 1024


class _Strangers:
    """What the sockets that have not authenticated have sent.

    The stock client's credentials follow the messages in its first frame, so one socket has to be
    allowed a whole frame. What is bounded is their sum: past it, the largest sender is cut off.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._sizes: dict[asyncio.Transport, int] = {}
        self._total = 0

    def mark(self, transport: asyncio.Transport, is_stranger: bool) -> None:
        self._total -= self._sizes.pop(transport, 0)
        if is_stranger and not transport.is_closing():
            self._sizes[transport] = 0

    def count(self, transport: asyncio.Transport, size: int) -> None:
        if transport in self._sizes:
            self._sizes[transport] += size
            self._total += size
            while self._total > self._limit:
                largest = max(self._sizes, key=self._sizes.__getitem__)
                self.mark(largest, False)
                largest.abort()


def websocket_protocol(limits: Limits) -> type[asyncio.Protocol]:
    """Give the WebSocket protocol class, for one server."""
    strangers = _Strangers(2 * largest_message(limits))

    class BoundedProtocol(WebSocketsSansIOProtocol):
        async def run_asgi(self) -> None:
            scope = cast(Any, self.scope)
            offer_send_now(scope, self.send, self._send_now)
            offer_mark_stranger(scope, functools.partial(strangers.mark, self.transport))
            await super().run_asgi()

        def data_received(self, data: bytes) -> None:
            strangers.count(self.transport, len(data))
            if not self.transport.is_closing():
                super().data_received(data)

        def connection_lost(self, exc: Exception | None) -> None:
            strangers.mark(self.transport, False)
            super().connection_lost(exc)
            # Reference cycles would keep the last message until the next full collection.
            self.frames.clear()
            self.conn.reader.buffer.clear()
            self.conn.parser.close()

        def _send_now(self, messages: list[bytes]) -> bool:
            conn, transport = self.conn, self.transport
            if conn.state is not State.OPEN or transport.is_closing() or not self.writable.is_set():
                return False
            if conn.extensions:
                return False
            transport.write(b"".join(map(_text_frame, messages)))
            return True

    return BoundedProtocol


def http_protocol(limits: Limits) -> type[asyncio.Protocol]:
    """Give the HTTP protocol class. It needs httptools."""
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

    class BoundedProtocol(HttpToolsProtocol):
        """httptools takes a request's head of any size, for any time, before the app can refuse."""

        _head_timer: asyncio.TimerHandle | None = None
        _head_size = 0

        def connection_made(self, transport: asyncio.Transport) -> None:
            super().connection_made(transport)
            self._await_head()

        def data_received(self, data: bytes) -> None:
            timer = self._head_timer
            super().data_received(data)
            # With the same timer before and after, all of these bytes were the head's.
            if timer and timer is self._head_timer:
                self._head_size += len(data)
                if self._head_size > _LARGEST_HEAD and not self.transport.is_closing():
                    self.send_400_response("The request line and headers are past 64 KiB.")
            elif self._is_idle():
                # These were the rest of a refused body, and they cancelled uvicorn's idle timer.
                self.timeout_keep_alive_task = self.loop.call_later(
                    limits.receive_timeout, self.timeout_keep_alive_handler
                )

        def on_message_begin(self) -> None:
            super().on_message_begin()
            self._await_head()

        def on_headers_complete(self) -> None:
            self._stop_waiting()
            super().on_headers_complete()
            if self.cycle and self.cycle.scope is self.scope:
                send_now = functools.partial(_send_body_now, self.cycle)
                offer_send_now(cast(Any, self.scope), self.cycle.send, send_now)

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_waiting()
            super().connection_lost(exc)

        def _is_idle(self) -> bool:
            is_answered = bool(self.cycle and self.cycle.response_complete)
            # After an upgrade, the transport is a WebSocket's.
            return is_answered and not self._head_timer and self in self.connections

        def _await_head(self) -> None:
            if self._head_timer is None:
                self._head_size = 0
                self._head_timer = self.loop.call_later(
                    limits.receive_timeout, self.transport.close
                )

        def _stop_waiting(self) -> None:
            if self._head_timer:
                self._head_timer.cancel()
                self._head_timer = None

    return BoundedProtocol


def _text_frame(message: bytes) -> bytes:
    """Frame a message (RFC 6455, 5.2). websockets' own way adds a sixth to the cost of a room."""
    if (size := len(message)) < 126:
        return b"\x81%c%b" % (size, message)
    if size < 1 << 16:
        return b"\x81\x7e%b%b" % (size.to_bytes(2), message)
    return b"\x81\x7f%b%b" % (size.to_bytes(8), message)


def _send_body_now(cycle: Any, pieces: list[bytes]) -> bool:
    if not cycle.chunked_encoding or cycle.flow.write_paused or cycle.transport.is_closing():
        return False
    if len(pieces) > 1:  # Each slice of a long delta is owed a send deadline of its own.
        return False
    cycle.transport.write(b"%x\r\n%b\r\n" % (len(pieces[0]), pieces[0]))
    return True
