"""Small helpers over anyio."""

import inspect
import math
from collections.abc import AsyncGenerator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar, cast

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")
MaybeAwaitable = T | Awaitable[T]


async def resolve(value: MaybeAwaitable[T]) -> T:
    """Return the result of a hook that may be sync or async."""
    return cast(T, await value if inspect.isawaitable(value) else value)


def first_cause(error: BaseException) -> BaseException:
    """Unwrap the groups that task groups put around an exception. A failure comes before a stop."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    causes = map(first_cause, cast(BaseExceptionGroup[BaseException], error).exceptions)
    return min(causes, key=lambda cause: not isinstance(cause, Exception))


def is_cancelled() -> bool:
    """Whether a scope around this task is cancelled.

    Awaiting an asyncio task that somebody else cancelled raises the same exception as a real
    cancellation does. That one is a failure.
    """
    return anyio.current_effective_deadline() == -math.inf


@asynccontextmanager
async def background() -> AsyncGenerator[TaskGroup]:
    """Open a task group whose tasks are cancelled when the block ends.

    An exception from the block comes out as it is, not in a group.
    """
    failure: Exception | None = None
    async with anyio.create_task_group() as tasks:
        try:
            yield tasks
        except Exception as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure is not None:
        raise failure


class Signal:
    """An event that can fire again and again. It wakes only those who are waiting at the time."""

    __slots__ = ("_event",)

    def __init__(self) -> None:
        self._event: anyio.Event | None = None

    def fire(self) -> None:
        if self._event is not None:
            self._event.set()
            self._event = None

    def next(self) -> anyio.Event:
        """Return the event that the next firing sets. Take it before checking what you wait for."""
        if self._event is None:
            self._event = anyio.Event()
        return self._event


class Latch:
    """Counts the tasks that are inside a `with` block of it, or between `enter` and `leave`."""

    def __init__(self) -> None:
        self._inside = 0
        self._emptied = Signal()

    @property
    def is_empty(self) -> bool:
        """Whether no task is inside."""
        return not self._inside

    def enter(self) -> None:
        """Count one more."""
        self._inside += 1

    def leave(self, *_: object) -> None:
        """Count one less."""
        self._inside -= 1
        if not self._inside:
            self._emptied.fire()

    __enter__ = enter
    __exit__ = leave

    async def until_empty(self) -> None:
        """Wait until no task is inside."""
        while self._inside:
            await self._emptied.next().wait()
