"""The process's own standard input and output, kept for one protocol's lines alone.

Blocking reads and writes in threads are the one way that works for pipes, files and consoles on
every system. Waking a thread costs more than a token does, so a short write that cannot block is
made directly.
"""

import functools
import io
import os
import queue
import select
import socket
import stat
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

import anyio
import anyio.to_thread

_READ_SIZE = 1 << 16
_READS_AHEAD = 256


class Pipes:
    """Two descriptors that carry bytes, whatever the locale."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.on_end: Callable[[], object] = lambda: None
        """Called in a thread when input ends, even if the event loop is stuck."""
        self._incoming = incoming
        self._outgoing = outgoing
        self._failure: OSError | None = None

    @functools.cached_property
    def _limiter(self) -> anyio.CapacityLimiter:
        return anyio.CapacityLimiter(2)

    @functools.cached_property
    def _pieces(self) -> queue.Queue[bytes]:
        """Input that a thread has read ahead, so that its end is seen while the loop is stuck."""
        pieces = queue.Queue[bytes](_READS_AHEAD)
        threading.Thread(target=self._read_all, args=[pieces], daemon=True).start()
        return pieces

    @functools.cached_property
    def _unwritten(self) -> queue.Queue[bytes]:
        """Output for a thread to write, in order. It holds two pieces at most."""
        pieces = queue.Queue[bytes]()
        threading.Thread(target=self._write_all, args=[pieces], daemon=True).start()
        return pieces

    @functools.cached_property
    def _send_short(self) -> Callable[[bytes], int] | None:
        """A write of up to `PIPE_BUF` bytes that cannot block once the output polls as writable.

        Terminals and files have none: they poll as writable even if a write would have to wait.
        """
        if sys.platform == "win32":
            return None
        mode = os.fstat(self._outgoing).st_mode
        if stat.S_ISSOCK(mode):  # Node gives its children sockets.
            connection = socket.socket(fileno=self._outgoing)
            weakref.finalize(self, connection.detach)
            return lambda data: connection.send(data, socket.MSG_DONTWAIT)
        return functools.partial(os.write, self._outgoing) if stat.S_ISFIFO(mode) else None

    async def read(self) -> bytes:
        """Return the next bytes, or none at the end."""
        return await anyio.to_thread.run_sync(
            self._pieces.get, abandon_on_cancel=True, limiter=self._limiter
        )

    async def write(self, data: bytes) -> None:
        """Return once this, and all before it, is with the host."""
        if not self.write_now(data):
            self._unwritten.put(data)
        if self._is_idle:
            return
        await anyio.to_thread.run_sync(
            self._unwritten.join, abandon_on_cancel=True, limiter=self._limiter
        )
        if self._failure:
            raise self._failure

    def write_now(self, data: bytes) -> bool:
        """Start a write without waiting for it, unless an earlier one is unfinished or failed."""
        if not self._is_idle:
            return False
        if rest := data[self._write_directly(data) :]:
            self._unwritten.put(rest)
        return True

    @property
    def _is_idle(self) -> bool:
        return not (self._unwritten.unfinished_tasks or self._failure)

    def _write_directly(self, data: bytes) -> int:
        """Write as much as cannot block, and return how many bytes that was."""
        if self._send_short is None or len(data) > select.PIPE_BUF:
            return 0
        poller = select.poll()
        poller.register(self._outgoing, select.POLLOUT)
        if poller.poll(0) != [(self._outgoing, select.POLLOUT)]:
            return 0
        try:
            return self._send_short(data)
        except OSError:
            return 0  # The thread waits for room, or records the failure.

    def _read_all(self, pieces: queue.Queue[bytes]) -> None:
        with suppress(OSError):
            while data := _read(self._incoming):
                pieces.put(data)
        self.on_end()
        pieces.put(b"")

    def _write_all(self, pieces: queue.Queue[bytes]) -> None:
        while True:
            rest = memoryview(pieces.get())
            try:
                while rest:
                    rest = rest[_write(self._outgoing, rest) :]
            except OSError as error:
                self._failure = error
            del rest  # Even an empty view keeps its bytes alive.
            pieces.task_done()


def _read(descriptor: int) -> bytes:
    """Wait for input, even if a process that shares the descriptor has made it non-blocking."""
    while True:
        try:
            return os.read(descriptor, _READ_SIZE)
        except BlockingIOError:
            select.select([descriptor], [], [])


def _write(descriptor: int, data: memoryview) -> int:
    """Return how many bytes were written. If there was no room, that is 0, once there is some."""
    try:
        return os.write(descriptor, data)
    except BlockingIOError:
        select.select([], [descriptor], [])
        return 0


@functools.cache
def claim_stdio() -> Pipes:
    """Move the real standard input and output out of reach of prints, libraries and children.

    From now on descriptor 0 is empty and descriptor 1 is standard error. Call it before importing
    code that may print.
    """
    pipes = Pipes(os.dup(0), os.dup(1))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A print must not fail because the locale cannot spell it.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # pyright: ignore
    return pipes
