"""Waits between the tries of a model call that failed for a temporary reason."""

import random

import anyio

from ..engine.log import logger
from ..protocol.errors import ModelError

_FIRST_DELAY = 0.5
LONGEST_DELAY = 60
"""In seconds. A call whose server asks for a longer wait fails at once."""


class Backoff:
    """Allows one call this many further tries."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._failures = 0

    async def wait(self, error: ModelError) -> bool:
        """Wait until the next try is due and return `True`, or return `False` if there is none."""
        delay = error.retry_after
        if delay is None:
            delay = min(_FIRST_DELAY * 2**self._failures * random.uniform(1, 1.5), LONGEST_DELAY)
        if not error.retryable or self._failures >= self._retries or delay > LONGEST_DELAY:
            return False
        self._failures += 1
        logger().warning("model call will be retried", error=str(error), delay=round(delay, 1))
        await anyio.sleep(delay)
        return True
