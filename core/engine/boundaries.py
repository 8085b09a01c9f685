"""Ends a run at a step boundary, for steering and for a hand-over."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar

import anyio

from .tasks import Latch

_entered: ContextVar[tuple[object, ...]] = ContextVar("manywire_sections", default=())


class Section:
    """A kind of work that a requested ending waits for."""

    def __init__(self) -> None:
        self.end: Callable[[], object] | None = None
        """Ends the run. It is set once that is requested."""
        self._at_work = Latch()

    def hold(self) -> AbstractContextManager[None]:
        """Keep the ending waiting. Boundaries within the block, or its tasks, do not count."""
        return _Hold(self._at_work)

    def end_if_idle(self) -> None:
        """At a boundary where nothing can wait, end the run if no such work is under way."""
        if self.end and self._at_work.is_empty:
            self.end()

    async def end_when_idle(self) -> None:
        """If the ending is requested, wait for the work under way and end the run."""
        if self.end and self._at_work not in _entered.get():
            await self._at_work.until_empty()
            self.end_if_idle()
            await anyio.sleep_forever()


class _Hold:
    def __init__(self, at_work: Latch) -> None:
        self._at_work = at_work

    def __enter__(self) -> None:
        self._token = _entered.set((*_entered.get(), self._at_work))
        self._at_work.enter()

    def __exit__(self, *_: object) -> None:
        self._at_work.leave()
        _entered.reset(self._token)


class Boundaries:
    """What the two kinds of ending wait for."""

    def __init__(self) -> None:
        self.step = Section()
        """Steering waits for whole steps, with their tools and sub-agents."""
        self.work = Section()
        """A hand-over waits only for what could not be resumed, such as a tool or a model call."""

    async def cross(self) -> None:
        """Return at once if new work may begin. Otherwise wait here until the run is cancelled."""
        await self.step.end_when_idle()
        await self.work.end_when_idle()
