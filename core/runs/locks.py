"""Lets the requests for one chat take effect one at a time, in the order of their arrival."""

import anyio


class OrderedLock:
    """A lock whose order is fixed without awaiting, so that a later task cannot get ahead."""

    def __init__(self) -> None:
        self._line: list[anyio.Event | None] = []

    @property
    def is_held(self) -> bool:
        """Whether anything holds the lock or waits for it."""
        return bool(self._line)

    def ticket(self) -> "Ticket":
        """Take the next place in line. The caller has to enter the ticket with `async with`."""
        return Ticket(self._line)


class Ticket:
    """One place in the line for a lock. The first in line holds the lock."""

    def __init__(self, line: list[anyio.Event | None]) -> None:
        self._line = line
        self._granted = anyio.Event() if line else None
        line.append(self._granted)

    async def __aenter__(self) -> None:
        try:
            if self._granted:
                await self._granted.wait()
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._line.remove(self._granted)
        if self._line and (granted := self._line[0]):
            granted.set()
