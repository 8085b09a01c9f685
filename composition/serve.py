"""`manywire serve`: a runtime on uvicorn, behind a token."""

import hmac
import ipaddress
import secrets
import socket
from collections.abc import Sequence

import anyio
import click
import uvicorn

from ..core.chats.access import Authenticate, Credentials
from ..core.engine.context import LOCAL_USER, User
from ..core.engine.limits import Limits
from ..core.protocol.errors import UsageError
from ..transports.websocket.connection import largest_message
from . import process
from .runtime import Runtime

_FLUSH_TIME = 0.1
_CLOSE_TIMEOUT = 2
_SAVE_TIMEOUT = 20


def token_auth(token: str) -> Authenticate:
    """Give an `auth` hook for which all who hold this bearer token are one user."""
    if not token or not token.isascii() or not token.isprintable():
        raise UsageError("A token is printable ASCII, since it travels in a header.")

    def auth(credentials: Credentials) -> User | None:
        given = (credentials.token or "").encode(errors="replace")
        return LOCAL_USER if hmac.compare_digest(given, token.encode()) else None

    return auth


async def serve(
    runtime: Runtime,
    host: str,
    port: int,
    token: str | None,
    origins: Sequence[str],
    hosts: Sequence[str],
) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    secret = (token or "").strip() or secrets.token_urlsafe(24)
    async with runtime:
        limits = runtime.chats.limits
        with _listen(host, port, limits) as listener:
            address, port = listener.getsockname()[:2]
            # Off loopback the server cannot know its own names, unless it is told them.
            checks_host = bool(hosts) or ipaddress.ip_address(address).is_loopback
            app = runtime.asgi(
                auth=token_auth(secret),
                origins=origins,
                hosts=hosts if checks_host else None,
                page=True,
            )
            config = uvicorn.Config(
                app,
                lifespan="off",
                log_level="warning",
                access_log=False,
                server_header=False,
                proxy_headers=False,
                backlog=limits.runs,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=_CLOSE_TIMEOUT,
                ws="websockets-sansio",
                ws_max_size=largest_message(limits),
                ws_per_message_deflate=False,
                ws_ping_interval=limits.heartbeat,
                ws_ping_timeout=limits.send_timeout,
            )
            server = _Server(config, runtime)
            # uvicorn raises the signal again when it is done, and the store is still open then.
            process.on_termination(lambda: setattr(server, "should_exit", True))
            process.settle()
            link = "" if token else f"#token={secret}"
            click.echo(f"manywire is at http://{_url_host(address)}:{port}/{link}")
            await server.serve([listener])


class _Server(uvicorn.Server):
    """Ends the runs before the connections, so that viewers are told."""

    def __init__(self, config: uvicorn.Config, runtime: Runtime) -> None:
        super().__init__(config)
        self._chats = runtime.chats

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        process.exit_within(self._chats.limits.shutdown_grace + _SAVE_TIMEOUT)
        await self._chats.shut_down()
        await anyio.sleep(_FLUSH_TIME)
        await super().shutdown(sockets)


def _listen(host: str, port: int, limits: Limits) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=limits.runs)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if option := getattr(socket, "TCP_USER_TIMEOUT", None):
        # uvicorn keeps a closed connection until its buffer is read. This lets the kernel end it.
        listener.setsockopt(socket.IPPROTO_TCP, option, int(min(limits.send_timeout, 3600) * 1500))
    return listener


def _url_host(address: str) -> str:
    if ipaddress.ip_address(address).is_unspecified:
        return "localhost"
    return f"[{address}]" if ":" in address else address
