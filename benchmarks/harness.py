"""Starts servers on loopback and reads their CPU time. Linux only."""

import asyncio
import gc
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import uvloop

from benchmarks.load import TOKEN
from support.ports import reserved_port

ROOT = Path(__file__).parents[1]
MANYWIRE = Path(sys.executable).with_name("manywire")
_LONGEST_RUN = 3600


class Server:
    def __init__(self, pid, port):
        self.pid, self.port = pid, port

    def cpu(self):
        """Seconds of user and system time, over all threads."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def memory(self):
        """Resident megabytes."""
        return psutil.Process(self.pid).memory_info().rss / 1e6


@asynccontextmanager
async def server(*command, env=None):
    """Run a command in which `PORT` stands for a free port, from when it listens there."""
    options = {"cwd": ROOT, "env": os.environ | (env or {}), "stdout": subprocess.DEVNULL}
    with reserved_port() as port:
        arguments = [str(port if word == "PORT" else word) for word in command]
        with subprocess.Popen(arguments, **options) as process:
            try:
                while not _is_listening(port):
                    if process.poll() is not None:
                        raise RuntimeError(f"{command[0]} did not start")
                    await asyncio.sleep(0.05)
                yield Server(process.pid, port)
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def mock_model():
    """Run the mock, and give the environment in which a server uses it and a new data folder."""
    with tempfile.TemporaryDirectory() as folder:
        async with server(sys.executable, "-m", "benchmarks.mock_model", "PORT") as mock:
            url = f"http://127.0.0.1:{mock.port}/v1"
            yield {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "mock", "XDG_DATA_HOME": folder}


def manywire(env, *flags, app="benchmarks.app:handler"):
    """Run the installed `manywire serve`, with default settings unless `flags` change them."""
    return server(MANYWIRE, "serve", app, "--port", "PORT", "--token", TOKEN, *flags, env=env)


def percentile(values, share):
    return statistics.quantiles(values, n=100)[share - 1]


def run(main):
    """Run a benchmark, with room for its sockets and a limit on its time."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    gc.set_threshold(1_000_000)  # A collection in the client would count as the server's delay.
    uvloop.run(asyncio.wait_for(main, _LONGEST_RUN))
