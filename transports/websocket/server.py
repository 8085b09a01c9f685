"""WebSockets on a plain `websockets` server, with no ASGI. It runs on asyncio."""

import asyncio
import functools
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from typing import Any, cast

import anyio
from websockets.asyncio.server import Server, ServerConnection, broadcast, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.protocol import State

from ...core.chats.access import Credentials
from ...core.engine.metrics import REFUSALS
from ...core.protocol.errors import Forbidden
from ..gate import Gate, read_headers
from ..preload import preload
from ..quotas.unauthenticated import UnauthenticatedConnections
from .connection import (
    CLOSE_TIMEOUT,
    Piece,
    Socket,
    choose_subprotocol,
    largest_message,
    serve_connection,
)
from .feeder import FrameFeeder


def serve_rooms(
    gate: Gate, host: str, port: int, **options: Any
) -> AbstractAsyncContextManager[Server]:
    """Return a server to enter with `async with`. It answers on any path.

    `options` go to `websockets.asyncio.server.serve`.
    """
    preload()
    limits = gate.chats().limits

    def check(connection: ServerConnection, request: Request) -> Response | None:
        try:
            gate.check(read_headers(request.headers.raw_items()))
        except Forbidden as refusal:
            REFUSALS.record(1, refusal.code)
            return connection.respond(refusal.status, str(refusal))
        return None

    async def handle(connection: ServerConnection) -> None:
        await cast(_BoundedConnection, connection).serve(gate)

    defaults: dict[str, Any] = {
        "max_size": largest_message(limits),
        "max_queue": 1,
        "ping_interval": limits.heartbeat,
        "ping_timeout": limits.send_timeout,
        "compression": None,
    }
    if "subprotocols" not in options:
        defaults["select_subprotocol"] = _select_subprotocol
    own = options.pop("create_connection", ServerConnection)
    kind = type("Connection", (_BoundedConnection, own), {})
    create: Any = functools.partial(kind, UnauthenticatedConnections(limits))
    return serve(
        handle, host, port, process_request=check, create_connection=create, **defaults | options
    )


def _select_subprotocol(_: ServerConnection, offered: Sequence[str]) -> str | None:
    return choose_subprotocol(offered)


class _BoundedConnection(ServerConnection):
    """Counts as unauthenticated until its user is known, and takes long frames in pieces."""

    def __init__(
        self, unauthenticated: UnauthenticatedConnections, *arguments: Any, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._unauthenticated = unauthenticated

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._feeder = FrameFeeder(
            self.transport, super().data_received, lambda: self.recv_messages.paused
        )
        self._unauthenticated.admit(self.transport)

    def data_received(self, data: bytes) -> None:
        if self.request is None:
            super().data_received(data)
        else:
            self._feeder.feed(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unauthenticated.discard(self.transport)
        self._feeder.close()
        super().connection_lost(exc)

    async def serve(self, gate: Gate) -> None:
        assert self.request
        async with aclosing(self._pieces()) as pieces:
            socket = Socket(
                credentials=Credentials(read_headers(self.request.headers.raw_items())),
                receive=lambda: anext(pieces, None),
                send=self._send_frames,
                send_now=self._send_now,
                send_slices=lambda slices: self.send(slices, text=True),
                on_authenticated=lambda: self._unauthenticated.discard(self.transport),
            )
            closing = await serve_connection(gate, socket)
        if closing:
            # A reader that has stalled would never take the closing handshake.
            with anyio.move_on_after(CLOSE_TIMEOUT):
                await self.close(*closing)
            self.transport.abort()

    async def _pieces(self) -> AsyncGenerator[Piece]:
        with suppress(ConnectionClosed):
            while True:
                async with aclosing(cast(Any, self.recv_streaming(decode=False))) as fragments:
                    async for fragment in fragments:
                        self._feeder.feed()
                        yield fragment, True
                yield b"", False

    async def _send_frames(self, frames: list[bytes]) -> None:
        for frame in frames:
            await self.send(frame, text=True)

    def _send_now(self, frames: list[bytes]) -> bool:
        if self.state is not State.OPEN or self.transport.get_write_buffer_size():
            return False
        for frame in frames:
            broadcast([self], frame.decode())
        return True
