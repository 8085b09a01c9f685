"""What the parts of a SQL store are built on."""

import abc
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TypeVar

from .session import Session

T = TypeVar("T")


class Transactions(abc.ABC):
    """Runs synchronous work on a database, off the event loop."""

    @abc.abstractmethod
    async def read(self, work: Callable[[Session], T]) -> T:
        """Run `work` on one snapshot. Raises `Unavailable` if the database fails."""

    @abc.abstractmethod
    async def write(self, work: Callable[[Session], T]) -> T:
        """Run `work` in a transaction. It may be run again after a rollback."""

    @abc.abstractmethod
    def is_alive(self, node: str, idle_ms: int) -> bool:
        """Whether a node still holds a lease that it renewed this many milliseconds ago."""

    def erasing(self) -> AbstractAsyncContextManager[None]:
        """Clear the database's files of what a block deletes, where the store can do that."""
        return nullcontext()
