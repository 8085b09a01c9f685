"""What one user has open, and how fast they ask."""

import math
import sys
import time
from collections.abc import Generator
from contextlib import contextmanager

import anyio
import anyio.lowlevel

from ...core.engine.limits import Limits
from ...core.protocol.errors import TooMany

RATE_PERIOD = 60
_REQUESTS_PER_TURN = 4


def open_files_limit() -> float:
    """Return how many files this process may have open."""
    if sys.platform == "win32":
        return math.inf
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return math.inf if soft == resource.RLIM_INFINITY else soft


class Account:
    """One user's use of a server. The sole user of a server is held to no per-user limit."""

    def __init__(self, limits: Limits, *, is_sole_user: bool = False) -> None:
        self.is_sole_user = is_sole_user
        self.decoding = anyio.Lock(fast_acquire=True)
        """Held while a long request is decoded, which takes many times its size."""
        self.loading = anyio.Lock(fast_acquire=True)
        """Held while a result of unknown size is loaded."""
        self._limits = limits
        self._turns = anyio.Semaphore(_REQUESTS_PER_TURN, fast_acquire=True)
        self._connections = 0
        self._most_connections = min(limits.user_connections, open_files_limit() / 2)
        self._requests_left: float = limits.user_request_rate
        self._refilled_at = time.monotonic()

    @property
    def is_idle(self) -> bool:
        """Whether a new account would be the same as this one."""
        return not self._connections and time.monotonic() - self._refilled_at > RATE_PERIOD

    def count_request(self) -> None:
        """Count a request against the user's rate, or raise `TooMany`."""
        if self.is_sole_user:
            return
        rate, now = self._limits.user_request_rate, time.monotonic()
        refill = (now - self._refilled_at) * rate / RATE_PERIOD
        self._requests_left, self._refilled_at = min(rate, self._requests_left + refill), now
        if self._requests_left < 1:
            limit = self._limits.describe("user_request_rate")
            refusal = TooMany(f"You are past {limit} a minute. Try again soon.")
            refusal.retry_after = math.ceil((1 - self._requests_left) * RATE_PERIOD / rate)
            raise refusal
        self._requests_left -= 1

    @contextmanager
    def connection(self) -> Generator[None]:
        """Count a socket or an open request for the length of a block, or raise `TooMany`."""
        if self._connections >= self._most_connections and not self.is_sole_user:
            limit = self._limits.describe("user_connections")
            if self._most_connections < self._limits.user_connections:
                limit += f", cut to {self._connections} by the server's limit on open files"
            raise TooMany(f"Your open sockets and requests are at {limit}.")
        self._connections += 1
        try:
            yield
        finally:
            self._connections -= 1

    async def take_turn(self) -> None:
        """Let only a few of the user's requests begin in each turn of the event loop."""
        if not self.is_sole_user:
            async with self._turns:
                await anyio.lowlevel.checkpoint()
