"""uvicorn's connections, with bounds on what a client can make them hold, and with `send_now`."""

import asyncio
import functools
from collections.abc import AsyncIterator
from typing import Any, cast

from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.protocol import State

from ..core.delivery.encoder import SLICE
from ..core.engine.limits import Limits
from ..transports.extensions import offer_send_now, offer_socket
from ..transports.quotas.unauthenticated import UnauthenticatedConnections
from ..transports.websocket.feeder import FrameFeeder

_LARGEST_HEAD = 64 * 1024
_MOST_PIPELINED = 16


def websocket_protocol(unauthenticated: UnauthenticatedConnections) -> type[asyncio.Protocol]:
    """Return the WebSocket protocol class, for one server."""

    class BoundedProtocol(WebSocketsSansIOProtocol):
        """It is also the `ServerSocket` extension, which an app's other routes do not use."""

        _is_adopted = False
        _is_in_pieces = False

        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            super().connection_made(transport)
            self._feeder = FrameFeeder(self.transport, super().data_received, self._is_app_behind)
            self._fragments = bytearray()

        async def run_asgi(self) -> None:
            scope = cast(Any, self.scope)
            offer_send_now(scope, self.send, self._send_now)
            offer_socket(scope, self)
            await super().run_asgi()

        def adopt(self) -> None:
            self._is_adopted = True
            if not self.disconnected:
                unauthenticated.add(self.transport)

        def mark_authenticated(self) -> None:
            unauthenticated.discard(self.transport)

        def data_received(self, data: bytes) -> None:
            if self.handshake_initiated:
                self._feeder.feed(data)
            else:
                super().data_received(data)

        async def receive(self) -> Any:
            event = await super().receive()
            self._feeder.feed()
            return event

        def handle_cont(self, event: Frame) -> None:
            self._fragments += b"".join(self.frames) + event.data
            self.frames = []
            is_long = self._is_adopted and len(self._fragments) >= SLICE
            if not (is_long or event.fin):
                return
            data, self._fragments = bytes(self._fragments), bytearray()
            if not (is_long or self._is_in_pieces):
                self.frames = [data]
                self.send_receive_event_to_app()
            elif not self.close_sent:
                self._is_in_pieces, self.read_paused = not event.fin, True
                piece: Any = {"type": "websocket.receive", "bytes": data, "more": not event.fin}
                self.queue.put_nowait(piece)

        def connection_lost(self, exc: Exception | None) -> None:
            unauthenticated.discard(self.transport)
            super().connection_lost(exc)
            # Reference cycles would keep the last message until the next full collection.
            self._feeder.close()
            self._fragments.clear()
            self.conn.parser.close()

        async def send_slices(self, slices: AsyncIterator[bytes]) -> None:
            send_fragment = self.conn.send_text
            async for piece in slices:
                if not self._is_open():
                    raise ClientDisconnected
                send_fragment(piece, fin=False)
                self.transport.write(b"".join(self.conn.data_to_send()))
                await self.writable.wait()
                send_fragment = self.conn.send_continuation
            if not self._is_open():
                raise ClientDisconnected
            send_fragment(b"", fin=True)
            self.transport.write(b"".join(self.conn.data_to_send()))

        def _send_now(self, messages: list[bytes]) -> bool:
            if not self._is_open() or not self.writable.is_set() or self.conn.extensions:
                return False
            self.transport.write(b"".join(map(_text_frame, messages)))
            return True

        def _is_open(self) -> bool:
            return self.conn.state is State.OPEN and not self.transport.is_closing()

        def _is_app_behind(self) -> bool:
            return not self.queue.empty() and not self.close_sent

    return BoundedProtocol


def http_protocol(
    limits: Limits, unauthenticated: UnauthenticatedConnections
) -> type[asyncio.Protocol]:
    """Return the HTTP protocol class. It needs httptools."""
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

    class BoundedProtocol(HttpToolsProtocol):
        """httptools takes a request's head of any size, for any time, before the app can refuse."""

        _head_timer: asyncio.TimerHandle | None = None
        _head_size = 0

        def connection_made(self, transport: asyncio.Transport) -> None:
            super().connection_made(transport)
            unauthenticated.admit(transport)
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
            if len(self.pipeline) >= _MOST_PIPELINED:
                # This stops the parser. uvicorn answers 400 and closes the connection.
                raise ValueError("too many pipelined requests")
            unauthenticated.discard(self.transport)
            super().on_headers_complete()
            if self.cycle and self.cycle.scope is self.scope:
                send_now = functools.partial(_send_body_now, self.cycle)
                offer_send_now(cast(Any, self.scope), self.cycle.send, send_now)

        def on_response_complete(self) -> None:
            if not self.pipeline and self in self.connections:
                unauthenticated.add(self.transport)
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            unauthenticated.discard(self.transport)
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
    body = b"".join(pieces)
    cycle.transport.write(b"%x\r\n%b\r\n" % (len(body), body))
    return True
