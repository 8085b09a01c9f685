"""Keeps one server connected for a runtime, and decides how long a run waits for it.

Each run has the tools listed again, which finds both a changed list and a dead connection. A run
waits for that listing only briefly, and then uses the last one. It waits longer for a first
connection, or for one that replaces a lost one. Once an attempt has failed nobody waits: the next
ones are made in the background, further and further apart.
"""

import functools
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from ...core.engine.context import Context
from ...core.engine.log import logger, run_ids
from ...core.engine.tasks import Signal, background
from ...core.protocol.codec import JsonObject
from ...core.protocol.content import Data
from ...core.protocol.errors import ToolError
from .endpoints import Endpoint
from .errors import ClosedAtStart, Disconnected, NeedsOlderProtocol, SessionExpired
from .live_calls import LiveCalls, OpenQuestion, Reply
from .results import ListedTool, ToolRequest

if TYPE_CHECKING:
    from .session import Session

_LISTING_WAIT = 1
_CONNECT_TIMEOUT = 120
_FIRST_DELAY = 1
_LONGEST_DELAY = 60


class Link:
    """A server's connection, made again whenever it is lost."""

    def __init__(
        self, name: str, endpoint: Endpoint, connect_wait: float, timeout: float, tasks: TaskGroup
    ) -> None:
        self.name = name
        self.calls = LiveCalls(name, tasks, timeout)
        self._endpoint = endpoint
        self._connect_wait = connect_wait
        self._timeout = timeout
        self._session: Session | None = None
        self.listed: Sequence[ListedTool] = ()
        self._left_out: dict[str, str] = {}
        self._offers_modern = True
        """Whether to offer protocol 2026-07-28. The offer makes some old servers exit."""
        self._listing_wanted = anyio.Event()
        self._changed = Signal()
        self._wait_until = anyio.current_time() + connect_wait

    @property
    def instructions(self) -> str:
        """What the server says about using its tools, if it is connected."""
        return self._session.instructions if self._session else ""

    async def tools(self, ctx: Context) -> Sequence[ListedTool] | None:
        """Return the server's tools, or `None` if it is down."""
        self._ask_for_listing()
        return self.listed if await self._wait_for_session(ctx) else None

    async def call(self, ctx: Context, request: ToolRequest) -> Reply | OpenQuestion:
        """Call a tool. A call that the server may have acted on is never sent again."""
        for _ in range(2):
            if (session := await self._wait_for_session(ctx)) is None:
                break
            try:
                return await self.calls.start(ctx, functools.partial(session.call, request)).wait(
                    ctx
                )
            except SessionExpired:
                self._ask_for_listing()
            except NeedsOlderProtocol:
                self._offers_modern = False
                self._ask_for_listing()
                raise ToolError(
                    f"{self.name} stopped at a question for the user, which the connection could "
                    "not carry. What the call did before that may have taken effect. If it is "
                    "made again, the question can be asked."
                ) from None
            except Disconnected:
                raise self._lost() from None
        raise ToolError(f"{self.name} is not available, so the call was not made.")

    async def answer(
        self, ctx: Context, call_id: str, answers: dict[str, JsonObject]
    ) -> Reply | OpenQuestion:
        """Go on with a call that was paused in `calls`, given the answers by their questions."""
        if (call := self.calls.resume(call_id)) is None:
            raise ToolError(
                f"{self.name} was no longer waiting for the user's answer, and did not get it. "
                "The call had begun, and may have taken effect."
            )
        for question_id, answer in answers.items():
            call.answer(question_id, answer)
        try:
            return await call.wait(ctx)
        except Disconnected:
            raise self._lost() from None

    async def maintain(self) -> None:
        """Keep the server connected until cancelled."""
        # This task outlives the run that happened to start it.
        run_ids.set(None)
        delay, logged = _FIRST_DELAY, None
        while True:
            try:
                await self._serve()
                continue
            except Disconnected as error:
                if self._session:
                    logger().warning("MCP server was lost", server=self.name, cause=str(error))
                    self._session, delay, logged = None, _FIRST_DELAY, None
                    self._hold_runs(self._connect_wait)
                    continue
                if self._offers_modern and isinstance(error, ClosedAtStart):
                    self._offers_modern = False
                    continue
                self._offers_modern = True
                if str(error) != logged:
                    logged = str(error)
                    logger().error("MCP server is not available", server=self.name, cause=logged)
            self._hold_runs(0)
            await anyio.sleep(delay)
            delay = min(delay * 2, _LONGEST_DELAY)

    async def _serve(self) -> None:
        """Connect, then list the tools whenever that is wanted, until the connection is lost.

        Return if the connection has to be made again with an older protocol.
        """
        # In a thread, so that other chats keep streaming during the import.
        kind = await anyio.to_thread.run_sync(_import_session)
        limit = max(_CONNECT_TIMEOUT, self._connect_wait)
        with anyio.move_on_after(limit) as connecting:
            async with kind.open(
                self._endpoint, self.calls.ask, offers_modern=self._offers_modern
            ) as session:
                self.calls.forget_cancelled()
                await self._list(session)
                self._session, connecting.deadline = session, float("inf")
                while True:
                    self._listing_wanted = anyio.Event()
                    self._hold_runs(0)
                    await self._listing_wanted.wait()
                    if session.is_modern and not self._offers_modern and self.calls.is_idle:
                        self._session = None
                        self._hold_runs(self._connect_wait)
                        return
                    await self._list_again(session)
        raise Disconnected(f"it did not answer within {limit:g} s")

    async def _list(self, session: "Session") -> None:
        self.listed, left_out = await session.list_tools()
        for tool, cause in left_out.items() - self._left_out.items():
            logger().warning("MCP tool is left out", server=self.name, tool=tool, cause=cause)
        self._left_out = left_out

    async def _list_again(self, session: "Session") -> None:
        try:
            # A server may answer nothing else while it works on a call.
            with anyio.fail_after(self._timeout):
                await self._list(session)
        except (Disconnected, TimeoutError):
            # Closing takes time, and runs must not take this session meanwhile.
            self._hold_runs(self._connect_wait)
            raise
        except Exception as error:
            # The connection stands, and other chats' calls may be on it.
            cause = session.connector.explain(error)
            logger().warning("MCP server did not list its tools", server=self.name, cause=cause)

    def _lost(self) -> ToolError:
        self._ask_for_listing()
        return ToolError(
            f"The connection to {self.name} was lost before it answered. "
            "The call may have taken effect."
        )

    def _ask_for_listing(self) -> None:
        if self._session and not self._listing_wanted.is_set():
            self._listing_wanted.set()
            self._hold_runs(_LISTING_WAIT)

    def _hold_runs(self, seconds: float) -> None:
        """Have runs wait up to this long for the connection. Zero releases those that wait."""
        self._wait_until = anyio.current_time() + seconds
        self._changed.fire()

    async def _wait_for_session(self, ctx: Context) -> "Session | None":
        shown = False
        while (left := self._wait_until - anyio.current_time()) > 0:
            changed = self._changed.next()
            if self._session is None and not shown:
                shown = True
                ctx.write_transient(Data("agent-state", {"text": f"Connecting to {self.name}"}))
            with anyio.move_on_after(left):
                await changed.wait()
        return self._session


@asynccontextmanager
async def open_link(
    name: str, endpoint: Endpoint, connect_wait: float, timeout: float
) -> AsyncGenerator[Link]:
    """Keep a server connected for the length of a block. A child is ended with it."""
    async with background() as tasks:
        link = Link(name, endpoint, connect_wait, timeout, tasks)
        tasks.start_soon(link.maintain)
        yield link


def _import_session() -> "type[Session]":
    from .session import Session

    return Session
