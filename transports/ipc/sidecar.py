"""Serves one host over a pair of pipes."""

import math
from collections.abc import Mapping

import anyio
import anyio.lowlevel
import attrs

from ...core.delivery.outbox import open_outbox
from ...core.engine.context import LOCAL_USER, User
from ...core.engine.tasks import background
from ...core.runs.orchestrator import Orchestrator
from ..frames.encoder import FrameEncoder
from .lines import Lines
from .pipes import Pipes
from .writer import IPCWriter

PROTOCOL_VERSION = 1
_READY = FrameEncoder("", IPCWriter.TERMINATOR).frame("ready", protocol=PROTOCOL_VERSION)
_LAST_CALL = 0.4


async def serve_pipes(chats: Orchestrator, pipes: Pipes, stop: anyio.Event | None = None) -> None:
    """Answer frames until input ends, output breaks or `stop` is set; then save and return."""
    await pipes.write(_READY)
    # This loads pydantic, which the host need not wait for.
    from ..frames.dispatcher import Dispatcher
    from ..quotas import Quotas

    async def identify(_: Mapping[str, str]) -> User:
        return LOCAL_USER

    async def read() -> None:
        lines, data = Lines(chats.limits.request_size), b"?"
        while data:
            for line in lines.feed(data := await pipes.read()):
                upload = quotas.upload(quotas.account(LOCAL_USER))
                await upload.add(line)
                del line
                await dispatcher.receive(upload)
                await anyio.lowlevel.checkpoint()
        over.set()

    over = stop or anyio.Event()
    # A host that is suspended or in a debugger has not gone. It says so by closing the pipe.
    limits = attrs.evolve(chats.limits, send_timeout=math.inf)
    quotas = Quotas(limits)
    sending = open_outbox(
        lambda frames: pipes.write(_joined(frames)),
        limits,
        send_now=lambda frames: pipes.write_now(_joined(frames)),
        on_broken=over.set,
    )
    async with background() as tasks, sending as outbox:
        dispatcher = Dispatcher(chats, quotas, outbox, tasks, IPCWriter, identify)
        tasks.start_soon(read)
        await over.wait()
        with anyio.move_on_after(_LAST_CALL):
            await dispatcher.until_answered()
        await chats.shut_down(grace=0, hand_over=False)
        tasks.cancel_scope.deadline = anyio.current_time() + _LAST_CALL


def _joined(frames: list[bytes]) -> bytes:
    # JSON allows these two in a string, but some line readers end a line at them.
    lines = b"".join(frames).replace(b"\xe2\x80\xa8", b"\\u2028")
    return lines.replace(b"\xe2\x80\xa9", b"\\u2029")
