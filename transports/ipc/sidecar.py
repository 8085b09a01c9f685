"""Serves frames to one host over a pair of pipes."""

from collections.abc import Mapping

import anyio

from ...core.engine.turn import LOCAL_USER, User
from ...core.runs.orchestrator import Orchestrator
from ..frames.encoder import FrameEncoder
from .pipes import Pipes
from .writer import IPCWriter

PROTOCOL_VERSION = 1
_READY = FrameEncoder("", IPCWriter.TERMINATOR).frame("ready", protocol=PROTOCOL_VERSION)


async def serve_pipes(chats: Orchestrator, pipes: Pipes, stop: anyio.Event | None = None) -> None:
    """Answer frames until input ends, output breaks or `stop` is set; then save and return."""
    await pipes.write(_READY)
    # These load pydantic, which the host need not wait for.
    from ..frames.dispatcher import Dispatcher
    from .host import serve_host

    await serve_host(
        chats,
        pipes,
        lambda quotas, outbox, tasks: Dispatcher(
            chats, quotas, outbox, tasks, IPCWriter, _identify
        ),
        stop,
    )


async def _identify(_: Mapping[str, str]) -> User:
    return LOCAL_USER
