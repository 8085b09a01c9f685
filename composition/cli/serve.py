"""`manywire serve`: a runtime on uvicorn, behind a token."""

import functools
import hmac
import ipaddress
import secrets
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import click

from ...core.chats.access import Authenticate, Credentials
from ...core.engine.turn import LOCAL_USER, User
from ...core.protocol.errors import UsageError
from .. import process
from ..dialects import HTTP_DIALECTS, load_dialects
from ..runtime import Runtime
from ..server import BACKLOG, Server
from ..storage import load_store
from .loading import AppOptions, app_folders, apply_log_options, load_runtime
from .prometheus import serve_metrics
from .workers import Parent, run_reloading, run_workers

_SAVE_TIMEOUT = 20
_CLOSE_TIMEOUT = 3
_LAST_PORT = 65535


@attrs.frozen(kw_only=True)
class ServeOptions(AppOptions):
    """The options of `serve`."""

    host: str
    port: int
    token: str | None
    origin: Sequence[str]
    allow_host: Sequence[str]
    workers: int
    reload: bool
    metrics_port: int | None

    @property
    def given_token(self) -> str:
        """The token without the spaces around it, or nothing."""
        return (self.token or "").strip()


def token_auth(token: str) -> Authenticate:
    """Return an `auth` hook for which all who hold this bearer token are one user."""
    if not token or not token.isascii() or not token.isprintable():
        raise UsageError("A token is printable ASCII, since it travels in a header.")

    def auth(credentials: Credentials) -> User | None:
        given = (credentials.token or "").encode(errors="replace")
        return LOCAL_USER if hmac.compare_digest(given, token.encode()) else None

    return auth


def serve(options: ServeOptions) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    if options.reload and options.workers > 1:
        raise UsageError("--reload runs one process. Drop it, or drop --workers.")
    if (options.metrics_port or 0) + options.workers - 1 > _LAST_PORT:
        raise UsageError(f"Each worker needs a port from --metrics-port up to {_LAST_PORT}.")
    token = options.given_token or secrets.token_urlsafe(24)
    process.allow_many_sockets()
    with _listen(options.host, options.port) as listener:
        address, port = listener.getsockname()[:2]
        url = f"http://{_url_host(address)}:{port}"
        greeting = _greeting(url, "" if options.given_token else token)
        if not options.reload and options.workers == 1:
            _run(options, token, listener, 0, lambda _: click.echo(greeting))
            return
        apply_log_options(options)
        work = functools.partial(_run_worker, options, token, listener)
        if options.reload:
            folders = [folder for folder in app_folders(options) if folder.is_dir()]
            run_reloading(work, folders or [Path.cwd()], greeting, listener.close)
        else:
            run_workers(work, options.workers, greeting, listener.close)


class _Server(Server):
    """It has the process to itself, so no stuck tool may keep that from ending."""

    shares_socket = False

    @property
    def stops_within(self) -> float:
        """The seconds that its shutdown may take."""
        return self._runtime.limits.shutdown_grace + _SAVE_TIMEOUT

    def stop(self) -> None:
        """Begin to shut down. Any thread may call it."""
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        process.exit_within(self.stops_within)
        for server in self.servers if self.shares_socket else ():
            server.close()  # New connections go to another process, which will not refuse them.
        await super().shutdown(sockets)
        process.exit_within(_CLOSE_TIMEOUT)


def _run_worker(
    options: ServeOptions, token: str, listener: socket.socket, number: int, parent: Parent
) -> None:
    def on_start(server: _Server) -> None:
        server.shares_socket = True
        parent.serving(server.stop, server.stops_within)

    process.allow_many_sockets()
    listener.set_inheritable(False)  # Or a tool's child process could keep the port.
    _run(options, token, listener, number, on_start)


def _run(
    options: ServeOptions,
    token: str,
    listener: socket.socket,
    number: int,
    on_start: Callable[[_Server], None],
) -> None:
    """Load the app and serve it in this process."""
    runtime = load_runtime(options)
    _check_cluster(options, runtime)
    if options.metrics_port:
        serve_metrics(options.host, options.metrics_port + number)
    # Off loopback the server cannot know its own names, unless it is told them.
    checks_host = options.allow_host or ipaddress.ip_address(listener.getsockname()[0]).is_loopback

    async def main() -> None:
        app = runtime.asgi(
            auth=token_auth(token),
            origins=options.origin,
            hosts=options.allow_host if checks_host else None,
            dialects=HTTP_DIALECTS,
            page=True,
        )
        server = _Server(
            app,
            runtime,
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            workers=1 if options.workers > 1 else None,
        )
        async with runtime:
            # uvicorn raises the signal again when it is done, and the store is still open then.
            process.on_termination(server.stop)
            process.settle()
            on_start(server)
            await server.serve([listener])

    process.run(main)


def _check_cluster(options: ServeOptions, runtime: Runtime) -> None:
    """Refuse a set-up in which several processes would not behave as one server."""
    if options.workers > 1:
        lacks = [] if runtime.bus else ["--bus redis://HOST"]
        if runtime.store is None or not load_store(runtime.store).is_shared:
            lacks.insert(0, "--store postgresql://USER:PASSWORD@HOST/DATABASE")
        if lacks:
            raise UsageError(
                "Workers share their chats in PostgreSQL, and their rooms and live data through "
                f"Redis. Add {' and '.join(lacks)}, or drop --workers."
            )
    elif runtime.bus and not options.given_token:
        raise UsageError(
            "Nodes on a bus must accept one token, so none can make up its own. "
            "Give each the same MANYWIRE_TOKEN or --token."
        )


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
