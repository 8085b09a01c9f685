"""Real servers on loopback: in this process, or as the installed command."""

import asyncio
import os
import socket
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import uvicorn

from manywire.composition import Runtime
from manywire.composition.dialects import HTTP_DIALECTS
from manywire.composition.server import Server
from manywire.core import User
from support.ports import reserved_port
from support.wire import Frames, http_client

ROOT = Path(__file__).parents[2]
MANYWIRE = str(Path(sys.executable).with_name("manywire"))
TOKEN = "test-token"


def token_is_user(credentials):
    return credentials.token and User(credentials.token)


@asynccontextmanager
async def serve_asgi(app, **config):
    """Run an ASGI app on uvicorn in this event loop, and give its URL."""
    started = anyio.Event()

    class Server(uvicorn.Server):
        async def startup(self, sockets=None):
            await super().startup(sockets)
            started.set()

    config = {"log_config": None, "timeout_graceful_shutdown": 1} | config
    server = Server(uvicorn.Config(app, **config))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Not serve(), which would take over this process's signals.
        serving = asyncio.create_task(server._serve([listener]))
        try:
            await started.wait()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving


@asynccontextmanager
async def live(handler, *, auth=token_is_user, origins=(), store="memory", **options):
    """Serve a handler in this event loop. Gives an `Http` for the user ann, with `.runtime`."""
    async with Runtime(handler, store=store, **options) as runtime:
        app = runtime.asgi(auth=auth, origins=origins, dialects=HTTP_DIALECTS)
        async with serve_asgi(app) as url, http_client(url, "ann") as client:
            client.runtime = runtime
            try:
                yield client
            finally:
                await runtime.chats.shut_down(grace=0)


@asynccontextmanager
async def served(handler, wrap=lambda app: app, deflate=False, settings=(), **options):
    """Run `Server` in this event loop. Gives an `Http`, with `.port`, `.connections` and more."""
    async with Runtime(handler, store="memory", **options) as runtime:
        app = wrap(runtime.asgi(auth=token_is_user, dialects=HTTP_DIALECTS))
        settings = dict(settings, log_config=None, lifespan="off", ws_per_message_deflate=deflate)
        server = Server(app, runtime, **settings)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
            port = listener.getsockname()[1]
            # Not serve(), which would take over this process's signals.
            serving = asyncio.create_task(server._serve([listener]))
            try:
                async with http_client(f"http://127.0.0.1:{port}", "ann") as client:
                    client.port, client.connections = port, server.server_state.connections
                    client.runtime, client.server = runtime, server
                    yield client
            finally:
                server.should_exit = True
                await serving


@asynccontextmanager
async def narrow(port):
    """Give a socket whose kernel buffer holds little."""
    with socket.socket() as sock:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        sock.connect(("127.0.0.1", port))
        sock.setblocking(False)
        yield sock


async def end_process(process):
    """Kill a process. One that is measured gets SIGTERM first, so that it saves its coverage."""
    if process.returncode is None and "COVERAGE_PROCESS_CONFIG" in os.environ:
        process.terminate()
        with anyio.move_on_after(15, shield=True):
            await process.wait()
    if process.returncode is None:
        process.kill()


@asynccontextmanager
async def command(*arguments, cwd=ROOT, env=None):
    """Run a process with pipes. `.log()` gives its standard error. It is killed at the end."""
    with tempfile.TemporaryDirectory() as folder, open(log := Path(folder, "log"), "wb") as stderr:
        process = await asyncio.create_subprocess_exec(
            *map(str, arguments),
            cwd=cwd,
            env=os.environ | (env or {}),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
            limit=1 << 28,
        )
        process.log = lambda: log.read_text(errors="replace")
        try:
            yield process
        finally:
            await end_process(process)
            process.stdin.close()
            await process.communicate()
            print(process.log())


@asynccontextmanager
async def serve(*arguments, port=None, **options):
    """Run `manywire serve`. Gives an `Http`, with `.process`.

    If the process is killed, no other test's server takes its port.
    """
    with reserved_port() as own_port:
        flags = ("--port", port or own_port, "--token", TOKEN)
        async with command(MANYWIRE, "serve", *arguments, *flags, **options) as process:
            while b"http://" not in (line := await process.stdout.readline()):
                assert line, process.log()
            async with http_client(line.decode().split()[-1].rstrip("/"), TOKEN) as client:
                client.process = process
                yield client


@asynccontextmanager
async def sidecar(*arguments, program=(MANYWIRE, "sidecar"), **options):
    """Run `manywire sidecar` up to its ready frame. Gives `Frames`, with `.process`."""
    async with command(*program, *arguments, **options) as process:

        async def send(line):
            process.stdin.write((line.encode() if isinstance(line, str) else line) + b"\n")
            await process.stdin.drain()

        ready = await process.stdout.readline()
        assert ready == b'{"type":"ready","requestId":"","protocol":1}\n', process.log()
        frames = Frames(send, process.stdout.readline)
        frames.process = process
        yield frames
