"""`manywire serve`: a runtime on uvicorn, behind a token."""

import hmac
import ipaddress
import secrets
import socket
from collections.abc import Sequence

import click

from ...core.chats.access import Authenticate, Credentials
from ...core.engine.turn import LOCAL_USER, User
from ...core.protocol.errors import UsageError
from .. import process
from ..dialects import HTTP_DIALECTS, load_dialects
from ..runtime import Runtime
from ..server import BACKLOG, Server

_SAVE_TIMEOUT = 20
_CLOSE_TIMEOUT = 3


def token_auth(token: str) -> Authenticate:
    """Return an `auth` hook for which all who hold this bearer token are one user."""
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
    token = (token or "").strip()
    if runtime.bus and not token:
        raise UsageError(
            "Nodes on a bus must accept one token, so none can make up its own. "
            "Give each the same MANYWIRE_TOKEN or --token."
        )
    secret = token or secrets.token_urlsafe(24)
    auth = token_auth(secret)
    process.allow_many_sockets()
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        # Off loopback the server cannot know its own names, unless it is told them.
        checks_host = bool(hosts) or ipaddress.ip_address(address).is_loopback
        app = runtime.asgi(
            auth=auth,
            origins=origins,
            hosts=hosts if checks_host else None,
            dialects=HTTP_DIALECTS,
            page=True,
        )
        server = _Server(
            app,
            runtime,
            lifespan="off",
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
        )
        async with runtime:
            # uvicorn raises the signal again when it is done, and the store is still open then.
            process.on_termination(lambda: setattr(server, "should_exit", True))
            process.settle()
            click.echo(_greeting(f"http://{_url_host(address)}:{port}", "" if token else secret))
            await server.serve([listener])


class _Server(Server):
    """It has the process to itself, so no stuck tool may keep that from ending."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        process.exit_within(self._runtime.limits.shutdown_grace + _SAVE_TIMEOUT)
        await super().shutdown(sockets)
        process.exit_within(_CLOSE_TIMEOUT)


def _greeting(url: str, made_up_token: str) -> str:
    """Return the link to the chat page, and below it each dialect's URL."""
    lines = [f"manywire is at {url}/{made_up_token and f'#token={made_up_token}'}"]
    lines += [f"  {name:18}{url}{d.prefix}" for name, d in load_dialects(HTTP_DIALECTS).items()]
    return "\n".join(lines)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url_host(address: str) -> str:
    if ipaddress.ip_address(address).is_unspecified:
        return "localhost"
    return f"[{address}]" if ":" in address else address
