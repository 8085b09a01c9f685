"""Connections that outlive a run, such as a model's HTTP session or an MCP server."""

from collections.abc import AsyncGenerator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from .log import report
from .tasks import background, first_cause

T = TypeVar("T")
_CLOSE_TIMEOUT = 5


class _Held:
    def __init__(self) -> None:
        self.opened = anyio.Event()
        self.released = anyio.Event()
        self.scope = anyio.CancelScope(shield=True)
        self.value: Any = None
        self.error: BaseException | None = None

    def release(self) -> None:
        self.released.set()
        patience = _CLOSE_TIMEOUT if self.opened.is_set() else 0
        self.scope.deadline = anyio.current_time() + patience


class Resources:
    """Opens each resource once, in a task of its own, and closes all of them with its owner.

    The owner is the `Runtime`, or else the one call that runs a handler.
    """

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._held: dict[Hashable, _Held] = {}

    async def get(self, key: Hashable, connect: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """Return the resource under `key`, entering `connect()` if it is not open.

        Callers share one attempt, which goes on if they are cancelled. If it fails, they all get
        its exception and the next call tries again. `connect` sets its own deadline.
        """
        if (held := self._held.get(key)) is None:
            held = self._held[key] = _Held()
            self._tasks.start_soon(self._hold, key, held, connect)
        if not held.opened.is_set():
            await held.opened.wait()
        if held.error is not None:
            raise held.error
        return held.value

    def discard(self, key: Hashable) -> None:
        """Close a resource in the background, so that the next `get` opens a new one."""
        if held := self._held.pop(key, None):
            held.release()

    def discard_all(self) -> None:
        """Close every resource in the background."""
        for key in list(self._held):
            self.discard(key)

    async def _hold(
        self, key: Hashable, held: _Held, connect: Callable[[], AbstractAsyncContextManager[Any]]
    ) -> None:
        try:
            with held.scope:
                async with connect() as held.value:
                    held.opened.set()
                    await held.released.wait()
            if not held.opened.is_set():
                raise ConnectionAbortedError("closed while it was being opened")
        except Exception as error:
            if held.opened.is_set():
                report("resource failed", error)
            else:
                held.error = first_cause(error)
        finally:
            held.opened.set()
            if self._held.get(key) is held:
                del self._held[key]


@asynccontextmanager
async def open_resources() -> AsyncGenerator[Resources]:
    """Own resources for the length of a block."""
    async with background() as tasks:
        resources = Resources(tasks)
        try:
            yield resources
        finally:
            resources.discard_all()
