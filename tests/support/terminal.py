"""`manywire chat` on a pseudo-terminal, seen through a terminal emulator, or with pipes."""

import asyncio
import os
import pty
import re
import sys
import termios
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import pyte

from support.servers import MANYWIRE, end_process

HERE = Path(__file__).parent
ROWS, COLUMNS = 150, 100
PROMPT = r"\n>\Z"
# The child takes the terminal as its own, as it does under a shell.
LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor, self.process = descriptor, process
        self.raw, self._position = b"", 0
        self._screen = pyte.Screen(COLUMNS, ROWS)
        self._stream = pyte.ByteStream(self._screen)

    @property
    def text(self):
        """What is on the screen, without the blanks at the end of each row."""
        return "\n".join(row.rstrip() for row in self._screen.display).rstrip()

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self.descriptor)[3] & termios.ECHO)

    def press(self, keys):
        os.write(self.descriptor, keys.encode(errors="surrogateescape"))

    async def expect(self, pattern):
        """Wait until the screen shows this, after what was last expected."""
        with anyio.move_on_after(40):
            while not (found := re.compile(pattern).search(self.text, self._position)):
                await anyio.wait_readable(self.descriptor)
                self._stream.feed(data := os.read(self.descriptor, 65536))
                self.raw += data
            self._position = found.end()
            return found
        raise AssertionError(f"{pattern!r} is not in {self.text[self._position :]!r}")

    async def say(self, line, prompt=PROMPT):
        await self.expect(prompt)
        self.press(line + "\r")


@asynccontextmanager
async def terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (ROWS, COLUMNS))
    process = await anyio.open_process(
        [sys.executable, "-Sc", LOGIN, MANYWIRE, "chat", *arguments],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=HERE,
        env=os.environ | {"TERM": "xterm", "LC_ALL": "C.UTF-8"} | env,
    )
    try:
        yield Terminal(ours, process)
    finally:
        await end_process(process)
        await process.aclose()
        os.close(ours)
        os.close(theirs)


async def piped(*arguments, input=b"", **env):
    # `run_process` lets a child inherit standard input when there is nothing to send.
    command, env = [MANYWIRE, "chat", *map(str, arguments)], os.environ | env
    done = await anyio.run_process(command, input=input or b"\n", cwd=HERE, env=env, check=False)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


class Network:
    """A relay to a server. It can lose what goes "up" or "down", and cut its connections."""

    def __init__(self, port):
        self.is_up, self.loses, self.has_lost = True, None, anyio.Event()
        self._port, self._writers, self.relays = port, [], []

    def cut(self):
        self.loses = None
        while self._writers:
            self._writers.pop().transport.abort()

    async def relay(self, reader, writer):
        self.relays.append(asyncio.current_task())
        if not self.is_up:
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [writer, far_writer]
        await asyncio.gather(
            self._copy("up", reader, far_writer), self._copy("down", far_reader, writer)
        )

    async def _copy(self, direction, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                if direction == self.loses:
                    self.has_lost.set()
                else:
                    writer.write(data)
        writer.close()


@asynccontextmanager
async def network_to(server):
    """Give a `Network`, whose `.link` leads to the server as the user ann."""
    network = Network(urlsplit(server.url).port)
    async with await asyncio.start_server(network.relay, "127.0.0.1", 0) as listener:
        network.link = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/#token=ann"
        try:
            yield network
        finally:
            network.cut()
            await asyncio.gather(*network.relays)
