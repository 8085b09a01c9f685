"""A process that serves a runtime on standard input and output."""

from collections.abc import Callable

import anyio

from ..transports.ipc.pipes import claim_stdio
from ..transports.ipc.sidecar import serve_pipes
from . import process
from .runtime import Runtime
from .storage import named_store_path

_EXIT_DEADLINE = 2.7


def sidecar_main(app_id: str, load: Callable[[], Runtime]) -> None:
    """Be a sidecar, as `manywire sidecar` is. It is the whole of a frozen app's entry script.

    Import your app inside `load`, so that what it prints cannot reach standard output. `app_id`,
    such as `com.example.notes`, names the default store, wherever the program is installed.
    """
    claim_stdio()
    runtime = load()
    runtime.store = runtime.store or named_store_path(app_id, app_id)
    run_sidecar(runtime)


def run_sidecar(runtime: Runtime) -> None:
    """Serve until the host closes standard input or sends SIGTERM, and then exit promptly."""
    pipes = claim_stdio()
    pipes.on_end = lambda: process.exit_within(_EXIT_DEADLINE)

    async def main() -> None:
        stop = anyio.Event()
        process.on_termination(lambda: (pipes.on_end(), stop.set()))
        async with runtime:
            process.settle()
            await serve_pipes(runtime.chats, pipes, stop)

    process.run(main)
