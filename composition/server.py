"""uvicorn, set up for streams that stay open."""

import asyncio
import copy
import importlib.util
import socket
import time
from typing import Any

import anyio
import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import LOGGING_CONFIG

from ..core.engine.limits import Limits
from ..core.engine.log_output import STDERR, STDOUT
from ..core.engine.tasks import background
from ..transports.websocket.connection import largest_message
from .connections import http_protocol, websocket_protocol
from .runtime import Runtime

BACKLOG = 4096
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
        "http": http_protocol(limits) if importlib.util.find_spec("httptools") else "h11",
        "log_config": _log_config(),
        "backlog": BACKLOG,
        # Above the 60 s for which common proxies reuse a connection.
        "timeout_keep_alive": 75,
        "timeout_graceful_shutdown": _CLOSE_TIMEOUT,
        "ws": websocket_protocol(limits),
        "ws_max_size": largest_message(limits),
        "ws_per_message_deflate": False,
        "ws_ping_interval": limits.heartbeat,
        "ws_ping_timeout": limits.send_timeout,
    }


def _log_config() -> dict[str, Any]:
    """Return uvicorn's logging set-up, on streams that cannot block the event loop."""
    config = copy.deepcopy(LOGGING_CONFIG)
    config["handlers"]["default"]["stream"] = STDERR
    config["handlers"]["access"]["stream"] = STDOUT
    return config
