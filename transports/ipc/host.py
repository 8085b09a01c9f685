"""Exchanges lines with the one program that started this process, whatever they mean."""

import math
from collections.abc import Callable
from typing import Protocol

import anyio
import anyio.lowlevel
import attrs
from anyio.abc import TaskGroup

from ...core.delivery.outbox import Outbox, SendPayloads, open_outbox
from ...core.engine.tasks import background
from ...core.engine.turn import LOCAL_USER
from ...core.runs.orchestrator import Orchestrator
from ..quotas import Quotas, Upload
from .lines import Lines, join_lines
from .pipes import Pipes

_LAST_CALL = 0.4


class Receiver(Protocol):
    """Gives the host's lines their meaning."""

    async def receive(self, upload: Upload) -> None:
        """Take one line, and release its upload in time. No more is read until this returns."""
        ...

    async def until_answered(self) -> None:
        """Wait until no request is owed an answer."""
        ...


async def serve_host(
    chats: Orchestrator,
    pipes: Pipes,
    make_receiver: Callable[[Quotas, Outbox, TaskGroup], Receiver],
    stop: anyio.Event | None = None,
    send: SendPayloads | None = None,
) -> None:
    """Serve until input ends, output breaks or `stop` is set. Then save the runs and return.

    `send` takes the place of a plain write, for all lines but deltas that go out at once.
    """

    async def read() -> None:
        lines, data = Lines(chats.limits.request_size), b"?"
        while data:
            for line in lines.feed(data := await pipes.read()):
                upload = quotas.upload(quotas.account(LOCAL_USER))
                await upload.add(line)
                del line
                await receiver.receive(upload)
                await anyio.lowlevel.checkpoint()
        over.set()

    over = stop or anyio.Event()
    # A host that is suspended or in a debugger has not gone. It says so by closing the pipe.
    limits = attrs.evolve(chats.limits, send_timeout=math.inf)
    quotas = Quotas(limits)
    sending = open_outbox(
        send or (lambda lines: pipes.write(join_lines(lines))),
        limits,
        send_now=lambda lines: pipes.write_now(join_lines(lines)),
        on_broken=over.set,
    )
    async with background() as tasks, sending as outbox:
        receiver = make_receiver(quotas, outbox, tasks)
        tasks.start_soon(read)
        await over.wait()
        with anyio.move_on_after(_LAST_CALL):
            await receiver.until_answered()
        await chats.shut_down(grace=0, hand_over=False)
        tasks.cancel_scope.deadline = anyio.current_time() + _LAST_CALL
        await receiver.until_answered()
