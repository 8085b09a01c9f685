"""A process that serves a runtime on standard input and output."""

from collections.abc import Awaitable, Callable

import anyio

from ..core.runs.orchestrator import Orchestrator
from ..transports.ipc.pipes import Pipes, claim_stdio
from ..transports.ipc.sidecar import serve_pipes
from . import process
from .runtime import Runtime
from .storage import id_store_path

_EXIT_DEADLINE = 2.7


def sidecar_main(app_id: str, load: Callable[[], Runtime]) -> None:
    """Be a sidecar, as `manywire sidecar` is. It is the whole of a frozen app's entry script.

    Import your app inside `load`, so that what it prints cannot reach standard output. `app_id`,
    such as `com.example.notes`, names the default store, wherever the program is installed.
    """
    claim_stdio()
    runtime = load()
    runtime.store = runtime.store or id_store_path(app_id)
    run_sidecar(runtime)


def run_sidecar(runtime: Runtime) -> None:
    """Serve frames until the host closes standard input or sends SIGTERM."""
    run_on_stdio(runtime, serve_pipes)


def run_on_stdio(
    runtime: Runtime, serve: Callable[[Orchestrator, Pipes, anyio.Event], Awaitable[None]]
) -> None:
    """Run `serve` on the guarded pipes, and exit promptly at the end of input or at SIGTERM."""
    pipes = claim_stdio()
    pipes.on_end = lambda: process.exit_within(_EXIT_DEADLINE)

    async def main() -> None:
        stop = anyio.Event()
        process.on_termination(lambda: (pipes.on_end(), stop.set()))
        async with runtime:
            process.settle()
            await serve(runtime.chats, pipes, stop)

    process.run(main)
