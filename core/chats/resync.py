"""Turns any number of hints that a chat has changed into one look at a time."""

from collections.abc import Awaitable, Callable

import anyio
from anyio.abc import TaskGroup

_PAUSE = 0.02


class Resync:
    """Calls `look` after each `nudge`. Nudges during a look lead to one more, after a pause."""

    def __init__(self, tasks: TaskGroup, look: Callable[[], Awaitable[None]]) -> None:
        self._tasks = tasks
        self._look = look
        self._is_nudged = self._is_looking = False

    def nudge(self) -> None:
        """Have it look soon."""
        self._is_nudged = True
        if not self._is_looking:
            self._is_looking = True
            self._tasks.start_soon(self._look_while_nudged)

    async def _look_while_nudged(self) -> None:
        while self._is_nudged:
            self._is_nudged = False
            await self._look()
            await anyio.sleep(_PAUSE)
        self._is_looking = False
