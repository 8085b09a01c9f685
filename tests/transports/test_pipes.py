"""Standard input and output on each kind of descriptor that a host may give."""

import os
import pty
import socket
import tty

import anyio
import pytest

from manywire.transports.ipc.pipes import Pipes

pytestmark = pytest.mark.anyio
LINE = b"x" * 2999 + b"\n"


def sockets():
    ends = socket.socketpair()
    ends[1].setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
    return [end.detach() for end in ends]


def terminal():
    ends = pty.openpty()
    tty.setraw(ends[1])
    return ends


def non_blocking_pipe():
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    return ends


@pytest.mark.parametrize("connect", [os.pipe, sockets, terminal, non_blocking_pipe])
async def test_a_host_that_stops_reading_blocks_no_write_and_loses_nothing(connect):
    reading, writing = connect()
    pipes, count, received = Pipes(reading, writing), 0, b""

    def fill():
        nonlocal count
        while pipes.write_now(LINE):
            count += 1

    with anyio.fail_after(20):
        for _ in range(200):
            # The thread stands for the event loop, so that a blocked write fails the test.
            await anyio.to_thread.run_sync(fill, abandon_on_cancel=True)
        while len(received) < count * len(LINE):
            received += await pipes.read()
        await pipes.write(b"end")
        assert (received, await pipes.read()) == (LINE * count, b"end")
        os.close(writing)
        assert await pipes.read() == b""
    os.close(reading)
