"""uvicorn's WebSocket connection, with the extensions that manywire's endpoint uses."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, cast

from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State

from ..transports.extensions import offer_send_now, offer_socket
from ..transports.quotas.unauthenticated import UnauthenticatedConnections
from ..transports.websocket.feeder import SHORTEST_PIECE, FrameFeeder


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
            may_compress = self.config.ws_per_message_deflate
            send_now = partial(_send_now, self.transport)
            offer_send_now(scope, self.send, (lambda _: False) if may_compress else send_now)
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
            is_long = self._is_adopted and len(self._fragments) >= SHORTEST_PIECE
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

        def _is_open(self) -> bool:
            return self.conn.state is State.OPEN and not self.transport.is_closing()

        def _is_app_behind(self) -> bool:
            return not self.queue.empty() and not self.close_sent

    return BoundedProtocol


def _send_now(transport: asyncio.Transport, messages: list[bytes]) -> bool:
    """uvicorn closes the transport with each close frame but the app's, which comes last."""
    if transport.is_closing() or transport.get_write_buffer_size():
        return False
    transport.write(b"".join([Frame(Opcode.TEXT, it).serialize(mask=False) for it in messages]))
    return True
