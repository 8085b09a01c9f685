"""The chat's connection, which is made again when it is lost.

The client runs on an event loop in another thread, so a blocked terminal does not stall it.
"""

import concurrent.futures
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, TypeVar

import anyio
import attrs
from anyio.from_thread import BlockingPortal
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from ....core.protocol.errors import ManywireError, TooLarge, Unavailable
from ....transports.client import Client, Disconnected, SidecarExited
from .inputs import Leave, Lines
from .screen import YELLOW, Screen, spell_out

T = TypeVar("T")
Opener = Callable[[], AbstractAsyncContextManager[Client]]

_POLL = 0.05
_PATIENCE = 120
_PAUSE = 0.5


class GaveUp(ManywireError):
    """The server stayed away, or the user would not wait for it."""


@attrs.define
class _Outage:
    deadline: float
    is_told: bool = False


def _leave() -> None:
    raise Leave


def _give_up() -> None:
    raise GaveUp("The server was not reached.")


def _was_too_large(error: Exception) -> bool:
    """Whether either end closed the socket over a frame's size, as it would at every retry."""
    closed = error.__cause__
    closes = (closed.rcvd, closed.sent) if isinstance(closed, ConnectionClosed) else ()
    return any(close and close.code == CloseCode.MESSAGE_TOO_BIG for close in closes)


class Link:
    """Runs the client's requests for the main thread, which watches for Ctrl-C meanwhile."""

    def __init__(
        self, opener: Opener, portal: BlockingPortal, screen: Screen, lines: Lines
    ) -> None:
        self._opener = opener
        self._portal = portal
        self._screen = screen
        self._lines = lines
        self._client: Client | None = None
        self._holder: Future[None] = Future()
        self._outage: _Outage | None = None

    def connect(self, on_interrupt: Callable[[], None] = _leave) -> Client:
        """Make a new connection in place of any other."""
        self.close()
        opened: Future[Client] = Future()
        self._holder = self._portal.start_task_soon(self._hold, opened)
        client = self._client = self._first_result([self._holder, opened], on_interrupt)
        return client

    def close(self) -> None:
        """Start to close the connection. The portal waits for that when it stops."""
        self._holder.cancel()
        self._client = None

    def call(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Make a request that is safe to repeat."""
        return self.retry(lambda client: self.wait(lambda: request(client)))

    def retry(self, attempt: Callable[[Client], T]) -> T:
        """Repeat an attempt until the server sees it through, or raise `GaveUp`."""
        self._outage = None
        while True:
            try:
                return attempt(self._client or self.connect(_give_up))
            except SidecarExited:
                raise
            except (Disconnected, Unavailable) as error:
                if isinstance(error, Disconnected):
                    self.close()
                if _was_too_large(error):
                    raise TooLarge("That is too large for the connection to the server.") from None
                self._pause_after(error)

    def enter(self, stream: AbstractAsyncContextManager[T]) -> AbstractContextManager[T]:
        """Open one of the client's streams for the length of a block."""
        return self._portal.wrap_async_context_manager(stream)

    def wait(
        self, work: Callable[[], Awaitable[T]], on_interrupt: Callable[[], None] = _leave
    ) -> T:
        """Run on the event loop. After Ctrl-C it keeps calling `on_interrupt`, which may raise."""
        future = self._portal.start_task_soon(work)
        try:
            return self._first_result([future], on_interrupt)
        finally:
            future.cancel()

    def end_outage(self) -> None:
        """Say that the server was back, so that the next failure gets a wait of its own."""
        self._outage = None

    async def _hold(self, opened: Future[Client]) -> None:
        async with self._opener() as client:
            opened.set_result(client)
            await anyio.sleep_forever()

    def _first_result(self, futures: list[Future[Any]], on_interrupt: Callable[[], None]) -> Any:
        """It polls, since Ctrl-C does not end a wait on Windows."""
        while True:
            if self._lines.poll():
                on_interrupt()
            for done in concurrent.futures.wait(futures, _POLL, "FIRST_COMPLETED").done:
                return done.result()

    def _pause_after(self, error: ManywireError) -> None:
        """The first failure is not told, since the server may be back already."""
        if self._outage is None:
            self._outage = _Outage(time.monotonic() + _PATIENCE)
        elif time.monotonic() > self._outage.deadline:
            raise GaveUp(str(error))
        elif not self._outage.is_told:
            self._outage.is_told = True
            cause = "The connection was lost." if isinstance(error, Disconnected) else error
            self._screen.note(spell_out(f"({cause} Trying again.)"), YELLOW)
            self._screen.status("Waiting for the server (Ctrl-C gives up)")
        self.wait(lambda: anyio.sleep(_PAUSE), _give_up)
