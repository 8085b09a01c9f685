"""Small helpers over anyio."""

import inspect
from collections.abc import AsyncGenerator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar, cast

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")
MaybeAwaitable = T | Awaitable[T]


async def resolve(value: MaybeAwaitable[T]) -> T:
    """Give the result of a hook that may be sync or async."""
    return cast(T, await value if inspect.isawaitable(value) else value)


def first_cause(error: BaseException) -> BaseException:
    """Unwrap the groups that task groups put around an exception."""
    while isinstance(error, BaseExceptionGroup):
        error = cast(BaseExceptionGroup[BaseException], error).exceptions[0]
    return error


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
        """Give the event that the next firing sets. Take it before checking what you wait for."""
        if self._event is None:
            self._event = anyio.Event()
        return self._event
