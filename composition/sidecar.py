"""`manywire sidecar`: a runtime on standard input and output."""

import anyio

from ..transports.ipc.pipes import claim_stdio
from ..transports.ipc.sidecar import serve_pipes
from . import process
from .loading import AppOptions, load_runtime

_EXIT_DEADLINE = 2.8


def run_sidecar(options: AppOptions) -> None:
    """Serve until standard input closes. Logs and prints go to standard error."""
    pipes = claim_stdio()
    pipes.on_end = lambda: process.exit_within(_EXIT_DEADLINE)
    runtime = load_runtime(options)

    async def main() -> None:
        stop = anyio.Event()
        process.on_termination(lambda: (pipes.on_end(), stop.set()))
        async with runtime:
            process.settle()
            await serve_pipes(runtime.chats, pipes, stop)

    process.run(main)
