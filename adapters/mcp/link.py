"""Keeps one server connected for a runtime, and decides how long a run waits for it.

Each run has the tools listed again, which finds both a changed list and a dead connection. A run
waits for that listing only briefly, and then uses the last one. It waits longer for a first
connection, or for one that replaces a lost one. Once an attempt has failed nobody waits: the next
ones are made in the background, further and further apart.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from ...core.engine.context import Context
from ...core.engine.log import logger, run_ids
from ...core.engine.tasks import Signal, background
from ...core.protocol.codec import JsonObject
from ...core.protocol.content import Data
from ...core.protocol.errors import ManywireError, ToolError
from .endpoints import Endpoint
from .results import ListedTool

if TYPE_CHECKING:
    from .session import Session

_LISTING_WAIT = 1
_CONNECT_TIMEOUT = 120
_FIRST_DELAY = 1
_LONGEST_DELAY = 60


class Disconnected(ManywireError):
    """There is no connection. The text is for the log, and holds no URL or header."""


class SessionExpired(Disconnected):
    """The server has forgotten the session, so it did not act on the request."""


class Link:
    """A server's connection, made again whenever it is lost."""

    def __init__(self, name: str, endpoint: Endpoint, connect_wait: float, timeout: float) -> None:
        self._name = name
        self._endpoint = endpoint
        self._connect_wait = connect_wait
        self._timeout = timeout
        self._session: Session | None = None
        self._tools: Sequence[ListedTool] = ()
        self._listing_wanted = anyio.Event()
        self._changed = Signal()
        self._wait_until = anyio.current_time() + connect_wait

    async def tools(self, ctx: Context) -> Sequence[ListedTool] | None:
        """Return the server's tools, or `None` if it is down."""
        self._check()
        return self._tools if await self._settled(ctx) else None

    async def call(self, tool: str, ctx: Context, arguments: JsonObject) -> JsonObject:
        """Call a tool. A call that the server may have acted on is never sent again."""
        for _ in range(2):
            if (session := await self._settled(ctx)) is None:
                break
            try:
                return await session.call(tool, arguments, ctx.progress)
            except SessionExpired:
                self._check()
            except Disconnected:
                self._check()
                raise ToolError(
                    f"The connection to {self._name} was lost before it answered. "
                    "The call may have taken effect."
                ) from None
        raise ToolError(f"{self._name} is not available, so the call was not made.")

    async def maintain(self) -> None:
        """Keep the server connected until cancelled."""
        # This task outlives the run that happened to start it.
        run_ids.set(None)
        delay, logged = _FIRST_DELAY, None
        while True:
            try:
                await self._serve()
            except Disconnected as error:
                if self._session:
                    logger().warning("MCP server was lost", server=self._name, cause=str(error))
                    self._session, delay, logged = None, _FIRST_DELAY, None
                    self._hold_runs(self._connect_wait)
                    continue
                if str(error) != logged:
                    logged = str(error)
                    logger().error("MCP server is not available", server=self._name, cause=logged)
            self._hold_runs(0)
            await anyio.sleep(delay)
            delay = min(delay * 2, _LONGEST_DELAY)

    async def _serve(self) -> None:
        """Connect, then list the tools whenever that is wanted, until the connection is lost."""
        # In a thread, so that other chats keep streaming during the import.
        kind = await anyio.to_thread.run_sync(_import_session)
        limit = max(_CONNECT_TIMEOUT, self._connect_wait)
        with anyio.move_on_after(limit) as connecting:
            async with kind.open(self._endpoint) as session:
                self._tools = await session.list_tools()
                self._session, connecting.deadline = session, float("inf")
                while True:
                    self._listing_wanted = anyio.Event()
                    self._hold_runs(0)
                    await self._listing_wanted.wait()
                    await self._list_again(session)
        raise Disconnected(f"it did not answer within {limit:g} s")

    async def _list_again(self, session: "Session") -> None:
        try:
            # A server may answer nothing else while it works on a call.
            with anyio.fail_after(self._timeout):
                self._tools = await session.list_tools()
        except (Disconnected, TimeoutError):
            # Closing takes time, and runs must not take this session meanwhile.
            self._hold_runs(self._connect_wait)
            raise
        except Exception as error:
            # The connection stands, and other chats' calls may be on it.
            cause = session.explain(error)
            logger().warning("MCP server did not list its tools", server=self._name, cause=cause)

    def _check(self) -> None:
        if self._session and not self._listing_wanted.is_set():
            self._listing_wanted.set()
            self._hold_runs(_LISTING_WAIT)

    def _hold_runs(self, seconds: float) -> None:
        self._wait_until = anyio.current_time() + seconds
        self._changed.fire()

    async def _settled(self, ctx: Context) -> "Session | None":
        shown = False
        while (left := self._wait_until - anyio.current_time()) > 0:
            changed = self._changed.next()
            if self._session is None and not shown:
                shown = True
                ctx.write_transient(Data("agent-state", {"text": f"Connecting to {self._name}"}))
            with anyio.move_on_after(left):
                await changed.wait()
        return self._session


@asynccontextmanager
async def open_link(
    name: str, endpoint: Endpoint, connect_wait: float, timeout: float
) -> AsyncGenerator[Link]:
    """Keep a server connected for the length of a block. A child is ended with it."""
    link = Link(name, endpoint, connect_wait, timeout)
    async with background() as tasks:
        tasks.start_soon(link.maintain)
        yield link


def _import_session() -> "type[Session]":
    from .session import Session

    return Session
