"""WebSockets that an ASGI server accepts."""

from contextlib import suppress
from typing import Self

import anyio
from starlette.types import Receive, Scope, Send

from ...core.protocol.errors import Forbidden
from ..direct import find_send_now
from ..gate import Gate, asgi_credentials
from .connection import CLOSE_TIMEOUT, serve_connection


class WebSocketEndpoint:
    """The ASGI app behind the WebSocket route."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        credentials = asgi_credentials(scope)
        await receive()
        try:
            self._gate.check(credentials.headers)
        except Forbidden:
            # Before the handshake is accepted, this is sent as a 403.
            await send({"type": "websocket.close"})
            return
        await send({"type": "websocket.accept"})
        send_now = find_send_now(scope, send)

        async def send_frames(frames: list[bytes]) -> None:
            if not (send_now and send_now(frames)):
                for frame in frames:
                    await send({"type": "websocket.send", "text": frame.decode()})

        if closing := await serve_connection(
            self._gate, credentials, _Messages(receive), send_frames, send_now
        ):
            code, reason = closing
            with suppress(OSError, RuntimeError), anyio.move_on_after(CLOSE_TIMEOUT):
                await send({"type": "websocket.close", "code": code, "reason": reason})


class _Messages:
    def __init__(self, receive: Receive) -> None:
        self._receive = receive

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str | bytes:
        event = await self._receive()
        if event["type"] != "websocket.receive":
            raise StopAsyncIteration
        return event.get("text") or event.get("bytes") or ""
