"""Serves one editor over a pair of pipes."""

import anyio
from anyio.abc import TaskGroup

from ....core.delivery.outbox import Outbox
from ....core.runs.orchestrator import Orchestrator
from ...ipc.host import serve_host
from ...ipc.lines import join_lines
from ...ipc.pipes import Pipes
from .agent import Agent, ConnectServer
from .connection import Peer
from .content import with_files


async def serve_acp(
    chats: Orchestrator, pipes: Pipes, stop: anyio.Event, *, connect: ConnectServer
) -> None:
    """Answer a client until input ends, output breaks or `stop` is set; then save and return."""

    def start(_: object, outbox: Outbox, tasks: TaskGroup) -> Peer:
        peer = Agent(chats, outbox, tasks, connect).peer
        tasks.start_soon(peer.serve)
        return peer

    async def send(lines: list[bytes]) -> None:
        async for batch in with_files(chats, lines):
            await pipes.write(join_lines(batch))

    await serve_host(chats, pipes, start, stop, send)
