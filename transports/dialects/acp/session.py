"""A chat that the client has open."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress

import anyio
import attrs
from anyio.abc import TaskGroup, TaskStatus

from ....core.agents.tools import Toolset
from ....core.engine.turn import LOCAL_USER
from ....core.protocol import codec
from ....core.protocol.chunks import Error
from ....core.protocol.errors import Refusal
from ....core.protocol.messages import Message
from ....core.runs.replies import retell
from .encoder import UpdateEncoder, notification, user_message
from .session_state import SessionState
from .turn import Turn

ServerConnection = AbstractAsyncContextManager[Toolset]
"""One of the client's MCP servers, which is connected for the length of a block."""


@attrs.define(eq=False, kw_only=True)
class Session(SessionState):
    """Owns a session's turns and the client's MCP servers, which run in `tasks` after `open`."""

    tasks: TaskGroup
    title: str = ""
    """The title that the client has been told."""
    _turns: list[Turn] = attrs.field(init=False, factory=list[Turn])
    _call_owners: dict[str, str] = attrs.field(init=False, factory=dict[str, str])
    _closing: anyio.Event = attrs.field(init=False, factory=anyio.Event)
    _closed: anyio.Event = attrs.field(init=False, factory=anyio.Event)

    async def open(self, servers: Sequence[ServerConnection]) -> None:
        """Start to connect the servers, and lend them to this chat's runs until `close`."""
        await self.tasks.start(self._hold, servers)

    async def close(self) -> None:
        """End the open turns, and then the client's servers."""
        for turn in self._turns:
            turn.leave()
        self._closing.set()
        await self._closed.wait()

    def cancel(self) -> None:
        """Cancel the open turns."""
        for turn in self._turns:
            turn.cancel()

    async def prompt(self, message: Message) -> str:
        """Have a message answered. Return the stop reason, or raise the failure.

        If this call is cancelled, so is the turn, and its last updates still go out first.
        """
        earlier, turn = list(self._turns), Turn(self, self._new_encoder(self.client.has_notices))
        outcomes: list[str | Exception] = []

        async def run() -> None:
            try:
                outcomes.append(await turn.prompt(message, earlier))
            except Exception as error:
                outcomes.append(error)

        self._start(turn, run)
        try:
            await turn.ended.wait()
        except anyio.get_cancelled_exc_class():
            turn.cancel()
            await turn.ended.wait()
            raise
        await self.send_title()
        self.tasks.start_soon(self._send_generated_title)
        if isinstance(outcome := outcomes[0] if outcomes else "cancelled", Exception):
            raise outcome
        return outcome

    async def load(self) -> Callable[[], object]:
        """Show the whole chat. Return what to call once the client has been told that it is loaded.

        From then on the client follows a live run, and is asked for what a paused one waits for.
        """
        shown, last = set[str](), self._new_encoder(self.client.has_notices)
        for body in await self.chats.history(self.id, LOCAL_USER):
            message = Message.from_wire(codec.loads(body))
            shown.add(message.id)
            if message.role == "user":
                await self.write(user_message(self.id, message)).wait()
            elif message.role == "assistant":
                # A client shows a notice only briefly, so those of old answers are sent as text.
                encoder = self._new_encoder(show_notices=False)
                lines = [line for chunk in retell(message) for line in encoder.encode(chunk)]
                if isinstance(encoder.ending, Error):
                    lines += encoder.notice(encoder.ending.error_text)
                await self.write(lines).wait()
                last = encoder if encoder.calls.waiting else last
        await self.send_title()
        turn, caught_up, loaded = Turn(self, last), anyio.Event(), anyio.Event()
        self._start(turn, lambda: turn.follow(shown, caught_up, loaded))
        await caught_up.wait()
        return loaded.set

    async def send_title(self) -> None:
        """Send the chat's title if it has changed."""
        with suppress(Refusal):
            title = (await self.chats.describe(self.id, LOCAL_USER))["title"]
            if title and title != self.title:
                self.title = title
                update = {"sessionUpdate": "session_info_update", "title": title}
                self.write([notification(self.id, update)])

    async def _send_generated_title(self) -> None:
        await self.chats.until_titled(self.id)
        if not self._closing.is_set():
            await self.send_title()

    def _new_encoder(self, show_notices: bool) -> UpdateEncoder:
        return UpdateEncoder(self.id, self._call_owners, show_notices=show_notices)

    def _start(self, turn: Turn, run: Callable[[], Awaitable[None]]) -> None:
        async def run_to_end() -> None:
            try:
                await run()
            finally:
                self._turns.remove(turn)
                turn.ended.set()

        self.tasks.start_soon(run_to_end)
        self._turns.append(turn)
        if self._closing.is_set():
            turn.leave()

    async def _hold(
        self, servers: Sequence[ServerConnection], *, task_status: TaskStatus[None]
    ) -> None:
        try:
            async with AsyncExitStack() as stack:
                toolsets = [await stack.enter_async_context(server) for server in servers]
                with self.chats.lend_toolsets(self.id, LOCAL_USER, toolsets):
                    task_status.started()
                    await self._closing.wait()
                    while self._turns:
                        await self._turns[0].ended.wait()
        finally:
            self._closed.set()
