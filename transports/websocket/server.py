"""WebSockets on a plain `websockets` server, with no ASGI. It runs on asyncio."""

from contextlib import AbstractAsyncContextManager, aclosing, suppress
from typing import Any, cast

import anyio
from websockets.asyncio.server import Server, ServerConnection, broadcast, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.protocol import State

from ...core.chats.access import Credentials
from ...core.protocol.errors import Forbidden
from ..gate import Gate, read_headers
from ..preload import preload
from .connection import CLOSE_TIMEOUT, largest_message, serve_connection


def serve_rooms(
    gate: Gate, host: str, port: int, **options: Any
) -> AbstractAsyncContextManager[Server]:
    """Give a server to enter with `async with`. It answers on any path.

    `options` go to `websockets.asyncio.server.serve`.
    """
    preload()
    limits = gate.chats().limits

    def check(connection: ServerConnection, request: Request) -> Response | None:
        try:
            gate.check(read_headers(request.headers.raw_items()))
        except Forbidden as refusal:
            return connection.respond(refusal.status, str(refusal))
        return None

    async def handle(connection: ServerConnection) -> None:
        async def send(frames: list[bytes]) -> None:
            for frame in frames:
                await connection.send(frame, text=True)

        def send_now(frames: list[bytes]) -> bool:
            if connection.state is not State.OPEN or connection.transport.get_write_buffer_size():
                return False
            for frame in frames:
                broadcast([connection], frame.decode())
            return True

        assert connection.request
        credentials = Credentials(read_headers(connection.request.headers.raw_items()))
        with suppress(ConnectionClosed):
            async with aclosing(cast(Any, aiter(connection))) as messages:
                closing = await serve_connection(gate, credentials, messages, send, send_now)
            if closing:
                # A reader that has stalled would never take the closing handshake.
                with anyio.move_on_after(CLOSE_TIMEOUT):
                    await connection.close(*closing)
                connection.transport.abort()

    defaults: dict[str, Any] = {
        "max_size": largest_message(limits),
        "max_queue": 4,
        "ping_interval": limits.heartbeat,
        "ping_timeout": limits.send_timeout,
        "compression": None,
    }
    return serve(handle, host, port, process_request=check, **defaults | options)
