"""What a process of the command line sets up around a runtime: loop, logs, signals and exit."""

import asyncio
import gc
import importlib.util
import os
import signal
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from .logs import log_to_stderr

_OPEN_FILES = 65_536


def run(main: Callable[[], Awaitable[None]]) -> None:
    """Run on uvloop where it exists, with logs on standard error."""
    log_to_stderr()
    anyio.run(main, backend_options={"use_uvloop": importlib.util.find_spec("uvloop") is not None})


def settle() -> None:
    """Tune the interpreter for serving. The garbage collector is spared what start-up made."""
    gc.freeze()
    # A collection stalls the loop for as long as its generation is large. With -1 the middle
    # generation stays empty, so a new object is scanned once before it counts as old.
    gc.set_threshold(50_000, -1, 100)


def allow_many_sockets() -> None:
    """Raise the soft limit on open files, which is often 1,024 or less, as far as is allowed."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def on_termination(stop: Callable[[], object]) -> None:
    """Call `stop` on the event loop at SIGTERM or Ctrl-C, in a way that Windows has too."""
    loop = asyncio.get_running_loop()

    def handle(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def exit_within(seconds: float) -> None:
    """End the process then, whatever a tool's thread or the event loop is stuck in."""
    timer = threading.Timer(seconds, os._exit, [0])  # pyright: ignore[reportPrivateUsage]
    timer.daemon = True
    timer.start()
