"""The client over the pipes of a child process."""

import codecs
import os
import subprocess
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import Process

from ...core.engine.programs import why_not_started
from ...core.engine.tasks import background
from ...core.protocol import codec
from ...core.protocol.errors import JSONError, UsageError
from ..ipc.lines import Lines
from ..ipc.sidecar import PROTOCOL_VERSION
from .client import Client
from .connection import BUFFER_SIZE, TIMEOUT, Disconnected, open_connection

_LOG_KEPT = 4000
_EXIT_GRACE = 4
_LAST_OUTPUT = 0.5
_PIPE_ERRORS = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError)


class SidecarExited(Disconnected):
    """The sidecar ended. `status` is its exit status, and `log` the end of its standard error."""

    def __init__(self, status: int, log: str) -> None:
        self.status, self.log = status, log
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        self.summary = f"The sidecar {how}."
        super().__init__(f"{self.summary}\n{log}".strip())


class _Child:
    def __init__(self, process: Process, limit: int) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._limit = limit
        self._lines = Lines(limit)
        self._frames: deque[bytearray] = deque()
        self._reading = anyio.CancelScope()
        self._log = ""
        self._log_ended = anyio.Event()

    async def send(self, frame: bytes) -> None:
        try:
            await self._stdin.send(frame + b"\n")
        except _PIPE_ERRORS as error:
            raise Disconnected from error

    async def receive(self) -> bytes:
        while not self._frames:
            if not (data := await self._read()):
                raise SidecarExited(await self.end(), self._log)
            self._frames.extend(self._lines.feed(data))
        if len(self._frames[0]) > self._limit:
            raise Disconnected(f"A frame is past the buffer_size of {self._limit} bytes.")
        return bytes(self._frames.popleft())

    async def until_ready(self, timeout: float) -> None:
        """Skip what a launcher may print before the `ready` frame."""
        with anyio.move_on_after(timeout):
            while True:
                with suppress(JSONError):
                    match codec.loads(await self.receive()):
                        case {"type": "ready", "protocol": version} if version != PROTOCOL_VERSION:
                            raise Disconnected(f"The sidecar speaks another protocol: {version}.")
                        case {"type": "ready"}:
                            return
                        case _:
                            pass
        raise Disconnected(f"The sidecar was not ready within {timeout:g} s.\n{self._log}".strip())

    async def read_log(self, on_log: Callable[[str], object]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for data in self._stderr:
            text = decoder.decode(data)
            self._log = (self._log + text)[-_LOG_KEPT:]
            on_log(text)
        self._log_ended.set()

    async def watch(self) -> None:
        """Notice an exit although a process that the sidecar forked keeps the pipe open."""
        await self._process.wait()
        self._reading.deadline = anyio.current_time() + _LAST_OUTPUT

    async def end(self) -> int:
        """Close its input, so that it saves and exits. Kill it if it does not."""
        with anyio.move_on_after(_EXIT_GRACE), suppress(*_PIPE_ERRORS):
            await self._stdin.aclose()
            while await self._read():
                pass
            await self._process.wait()
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.kill()
        with anyio.move_on_after(_LAST_OUTPUT):
            await self._log_ended.wait()
        return await self._process.wait()

    async def _read(self) -> bytes:
        has_exited = self._process.returncode is not None
        with anyio.move_on_after(_LAST_OUTPUT if has_exited else None) as self._reading:
            return await anext(self._stdout, b"")
        return b""


@asynccontextmanager
async def spawn(
    command: Sequence[str | os.PathLike[str]],
    *,
    cwd: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    on_log: Callable[[str], object] = lambda _: None,
    timeout: float = TIMEOUT,
    buffer_size: int = BUFFER_SIZE,
) -> AsyncGenerator[Client]:
    """Run a sidecar, such as `["manywire", "sidecar", "app:handler"]`, for the length of a block.

    `env` adds to this process's environment. `on_log` gets its standard error as it comes. If it
    dies, requests raise `SidecarExited`. The terminal's Ctrl-C does not reach it. `timeout` and
    `buffer_size` are those of `connect`.
    """
    if isinstance(command, str) or not command:
        raise UsageError('A command is a list of arguments, such as ["manywire", "sidecar"].')
    environment = {**os.environ, **(env or {})}
    try:
        process = await anyio.open_process(
            command,
            cwd=cwd,
            env=environment,
            # Each system ignores the other's way of keeping Ctrl-C from a child.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    except OSError as error:
        cause = why_not_started(error, command[0], cwd, environment)
        raise Disconnected(f"Cannot start the sidecar: {cause}.") from error
    child = _Child(process, buffer_size)
    async with process, background() as tasks:
        tasks.start_soon(child.read_log, on_log)
        tasks.start_soon(child.watch)
        try:
            await child.until_ready(timeout)
            async with open_connection(child, timeout, buffer_size) as connection:
                yield Client(connection)
        finally:
            with anyio.CancelScope(shield=True):
                await child.end()
