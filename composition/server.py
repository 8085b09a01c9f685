"""uvicorn, set up for streams that stay open."""

import asyncio
import importlib.util
import socket
import time
from typing import Any

import anyio
import uvicorn
from starlette.types import ASGIApp

from ..core.engine.limits import Limits
from ..core.engine.tasks import background
from ..transports.websocket.connection import largest_message
from .runtime import Runtime

BACKLOG = 4096
_LARGEST_HEAD = 64 * 1024
_CLOSE_TIMEOUT = 2
_TICK = 0.1


class Server(uvicorn.Server):
    """Serves `app`, which is the runtime's own or has it mounted. `config` is uvicorn's.

    Unlike a plain uvicorn, it ends the runs before the connections, so that viewers are told, and
    it lets go of clients that have stopped reading or never finish a request's head.
    """

    def __init__(self, app: ASGIApp, runtime: Runtime, **config: Any) -> None:
        super().__init__(uvicorn.Config(app, **_settings(runtime.limits) | config))
        self._runtime = runtime
        self._unsent: dict[asyncio.Transport, tuple[int, float]] = {}

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            self._abort_stalled()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        async with background() as tasks:
            tasks.start_soon(self._hurry_if_forced)
            await self._runtime.chats.shut_down()
        await anyio.sleep(_TICK)  # For the endings to go out.
        await super().shutdown(sockets)

    async def _hurry_if_forced(self) -> None:
        """Skip the rest of the grace at a second Ctrl-C."""
        while not self.force_exit:
            await anyio.sleep(_TICK)
        await self._runtime.chats.shut_down(grace=0)

    def _abort_stalled(self) -> None:
        """A connection that uvicorn has closed stays until its buffer is read, if it ever is."""
        before, self._unsent, now = self._unsent, {}, time.monotonic()
        for transport in [connection.transport for connection in self.server_state.connections]:
            if transport.is_closing():
                size = transport.get_write_buffer_size()
                size_before, since = before.get(transport, (size, now))
                self._unsent[transport] = size, since if size == size_before else now
                if size == size_before and now - since > self._runtime.limits.send_timeout:
                    transport.abort()


def _settings(limits: Limits) -> dict[str, Any]:
    return {
        "http": _bounded_protocol(limits) if importlib.util.find_spec("httptools") else "h11",
        "backlog": BACKLOG,
        # Above the 60 s for which common proxies reuse a connection.
        "timeout_keep_alive": 75,
        "timeout_graceful_shutdown": _CLOSE_TIMEOUT,
        "ws": "websockets-sansio",
        "ws_max_size": largest_message(limits),
        "ws_per_message_deflate": False,
        "ws_ping_interval": limits.heartbeat,
        "ws_ping_timeout": limits.send_timeout,
    }


def _bounded_protocol(limits: Limits) -> type[asyncio.Protocol]:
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
