"""Brings what a framework reports from its threads to the event loop."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress


class LoopCaller:
    """Calls functions on the loop that made it: at once there, and soon from any other thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    def __call__(self, work: Callable[[], None]) -> None:
        if threading.get_ident() == self._thread:
            work()
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(work)
