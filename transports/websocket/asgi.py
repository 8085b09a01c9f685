"""WebSockets that an ASGI server accepts."""

from contextlib import suppress

import anyio
from starlette.types import Receive, Scope, Send

from ...core.engine.metrics import REFUSALS
from ...core.protocol.errors import Forbidden
from ..extensions import find_send_now, find_socket
from ..gate import Gate, asgi_credentials
from .connection import CLOSE_TIMEOUT, Piece, Socket, choose_subprotocol, serve_connection


class WebSocketEndpoint:
    """The ASGI app behind the WebSocket route."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        credentials = asgi_credentials(scope)
        if extension := find_socket(scope):
            extension.adopt()
        await receive()
        try:
            self._gate.check(credentials.headers)
        except Forbidden as refusal:
            REFUSALS.record(1, refusal.code)
            # Before the handshake is accepted, this is sent as a 403.
            await send({"type": "websocket.close"})
            return
        subprotocol = choose_subprotocol(scope.get("subprotocols", ()))
        await send({"type": "websocket.accept", "subprotocol": subprotocol})
        send_now = find_send_now(scope, send)

        async def receive_piece() -> Piece | None:
            event = await receive()
            if event["type"] != "websocket.receive":
                return None
            data = event.get("bytes") or (event.get("text") or "").encode(errors="surrogatepass")
            return data, event.get("more", False)

        async def send_frames(frames: list[bytes]) -> None:
            if not (send_now and send_now(frames)):
                for frame in frames:
                    await send({"type": "websocket.send", "text": frame.decode()})

        socket = Socket(
            credentials=credentials,
            receive=receive_piece,
            send=send_frames,
            send_now=send_now,
            send_slices=extension.send_slices if extension and send_now else None,
            on_authenticated=extension.mark_authenticated if extension else lambda: None,
        )
        if closing := await serve_connection(self._gate, socket):
            code, reason = closing
            with suppress(OSError, RuntimeError), anyio.move_on_after(CLOSE_TIMEOUT):
                await send({"type": "websocket.close", "code": code, "reason": reason})
