"""uvicorn, set up for streams that stay open."""

import asyncio
import copy
import importlib.util
import logging
import os
import socket
import time
from typing import Any

import anyio
import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import LOGGING_CONFIG

from ..core.engine.limits import Limits
from ..core.engine.log import logger
from ..core.engine.log_output import STDERR, STDOUT
from ..core.engine.tasks import background
from ..core.protocol.errors import UsageError
from ..transports.quotas.unauthenticated import UnauthenticatedConnections
from ..transports.websocket.connection import largest_message
from . import process
from .http_connection import http_protocol
from .runtime import Runtime
from .websocket_connection import websocket_protocol

BACKLOG = 4096
_CLOSE_TIMEOUT = 2
_TICK = 0.1


class Server(uvicorn.Server):
    """Serves `app`, which is the runtime's own or has it mounted. `config` is uvicorn's.

    Unlike a plain uvicorn, it ends the runs before the connections, so that viewers are told, and
    it lets go of clients that have stopped reading or never finish a request's head.

    Raises `UsageError` for a setting that would have no effect, such as `workers` or `reload`.
    """

    def __init__(self, app: ASGIApp, runtime: Runtime, **config: Any) -> None:
        settings = _settings(runtime.limits) | config
        _refuse_ignored(settings)
        super().__init__(uvicorn.Config(app, **settings))
        self._runtime = runtime
        self._unsent: dict[asyncio.Transport, tuple[int, float]] = {}

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        process.allow_many_sockets()
        await super().startup(sockets)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            self._abort_stalled()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._serve_lame_duck()
        async with background() as tasks:
            tasks.start_soon(self._hurry_if_forced)
            await self._runtime.chats.shut_down()
        await anyio.sleep(_TICK)  # For the endings to go out.
        await super().shutdown(sockets)

    async def _serve_lame_duck(self) -> None:
        """Serve out `timeout_lame_duck` first, where uvicorn would after the runtime has closed."""
        if seconds := self.config.timeout_lame_duck:
            self.config.timeout_lame_duck, self.server_state.lame_duck = 0, True
            for connection in list(self.server_state.connections):
                connection.retire(within=seconds / 2)
            with anyio.move_on_after(seconds):
                await self._until_forced()

    async def _until_forced(self) -> None:
        while not self.force_exit:
            await anyio.sleep(_TICK)

    async def _hurry_if_forced(self) -> None:
        """Skip the rest of the grace at a second Ctrl-C."""
        await self._until_forced()
        await self._runtime.chats.shut_down(grace=0)

    def _abort_stalled(self) -> None:
        """uvicorn keeps a connection, even a closed one, until its buffer is read, if ever."""
        before, self._unsent, now = self._unsent, {}, time.monotonic()
        for transport in [connection.transport for connection in self.server_state.connections]:
            if (size := transport.get_write_buffer_size()) or transport.is_closing():
                size_before, since = before.get(transport, (size, now))
                self._unsent[transport] = size, since if size == size_before else now
                if size == size_before and now - since > self._runtime.limits.send_timeout:
                    transport.abort()


def _settings(limits: Limits) -> dict[str, Any]:
    unauthenticated = UnauthenticatedConnections(limits)
    has_httptools = importlib.util.find_spec("httptools")
    return {
        "http": http_protocol(limits, unauthenticated) if has_httptools else "h11",
        "log_config": _log_config(),
        # A request's address may be a file's secret link, or hold the words of a search.
        "access_log": False,
        "backlog": BACKLOG,
        # Above the 60 s for which common proxies reuse a connection.
        "timeout_keep_alive": 75,
        "timeout_graceful_shutdown": _CLOSE_TIMEOUT,
        "ws": websocket_protocol(unauthenticated),
        "ws_max_size": largest_message(limits),
        "ws_per_message_deflate": False,
        "ws_ping_interval": limits.heartbeat,
        "ws_ping_timeout": limits.send_timeout,
    }


def _refuse_ignored(settings: dict[str, Any]) -> None:
    """Refuse what only the `uvicorn` command, or a protocol that is not in use, would act on."""
    given = {name for name, value in settings.items() if value not in (None, False)}
    if settings.get("workers") == 1:
        given.remove("workers")
    elif "workers" not in given and os.environ.get("WEB_CONCURRENCY", "1") != "1":
        # Hosting platforms set this unasked, so it is no reason to fail.
        logger().warning("WEB_CONCURRENCY is ignored: use manywire serve --workers")
    for name in sorted(given):
        if name in ("workers", "timeout_worker_healthcheck"):
            advice = "It is one process. Run several, with a PostgreSQL store that they share."
        elif name.startswith("reload"):
            advice = "To reload on changes, run the app with the uvicorn command."
        elif name == "ws_max_queue" and settings["ws"] != "websockets":
            advice = 'It applies only with ws="websockets".'
        elif name == "h11_max_incomplete_event_size" and settings["http"] != "h11":
            advice = 'It applies only with http="h11".'
        else:
            continue
        raise UsageError(f"Server cannot honour {name}={settings[name]!r}. {advice}")


def _log_config() -> dict[str, Any] | None:
    """Return uvicorn's logging set-up on streams that cannot block, unless the app has its own."""
    if logging.root.handlers:
        return None
    config = copy.deepcopy(LOGGING_CONFIG)
    config["handlers"]["default"]["stream"] = STDERR
    config["handlers"]["access"]["stream"] = STDOUT
    return config
