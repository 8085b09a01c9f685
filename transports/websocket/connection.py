"""One WebSocket, whichever server accepted it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

import anyio
import anyio.lowlevel
import attrs
from anyio.abc import TaskGroup

from ...core.chats.access import Credentials
from ...core.delivery.outbox import Outbox, SendNow, SendPayloads, SendSlices, open_outbox
from ...core.engine.limits import Limits
from ...core.engine.tasks import background
from ...core.engine.turn import User
from ...core.protocol.errors import Refusal
from ..frames.dispatcher import Dispatcher
from ..gate import Gate, link_base
from .writer import RoomWriter

CLOSE_TIMEOUT = 1
_POLICY_VIOLATION = 1008
_TRY_AGAIN_LATER = 1013

Piece = tuple[bytes, bool]
"""Some bytes of a message, and whether more of it follows."""


@attrs.frozen(kw_only=True)
class Socket:
    """What a server provides of an accepted socket. `receive` returns `None` once it is closed."""

    credentials: Credentials
    receive: Callable[[], Awaitable[Piece | None]]
    send: SendPayloads
    send_now: SendNow | None
    send_slices: SendSlices | None
    on_authenticated: Callable[[], object]


def choose_subprotocol(offered: Sequence[str]) -> str | None:
    """Return the client's first choice. A browser that gets none of its offers drops the socket."""
    return offered[0] if offered else None


def largest_message(limits: Limits) -> int:
    """Return the size at which the server itself should close a socket.

    It is above the request limit, so that a frame past that gets an answer and the socket lives.
    """
    return 2 * limits.request_size


async def serve_connection(gate: Gate, socket: Socket) -> tuple[int, str] | None:
    """Answer frames until the client leaves. If the server ends it, return the code and reason."""
    async with background() as tasks:
        connection = _Connection(gate, socket, tasks)
        await connection.serve()
    return connection.closing  # pyright: ignore[reportPossiblyUnboundVariable]


class _Connection:
    """A socket counts against the first user who is identified on it."""

    def __init__(self, gate: Gate, socket: Socket, tasks: TaskGroup) -> None:
        self.closing: tuple[int, str] | None = None
        self._gate = gate
        self._socket = socket
        self._tasks = tasks
        self._chats = gate.chats()
        self._quotas = gate.quotas
        self._account = gate.quotas.unauthenticated
        self._charges = ExitStack()
        self._outbox: Outbox

    async def serve(self) -> None:
        socket, limits, quotas = self._socket, self._chats.limits, self._quotas
        stalled = f"Not read within {limits.describe('send_timeout')}, or while memory was short."
        async with open_outbox(
            socket.send,
            limits,
            send_now=socket.send_now,
            send_slices=socket.send_slices,
            on_broken=lambda: self._close(_POLICY_VIOLATION, stalled),
        ) as self._outbox:
            self._outbox.link_base = link_base(socket.credentials)
            dispatcher = Dispatcher(
                self._chats, quotas, self._outbox, self._tasks, RoomWriter, self._identify
            )
            self._tasks.start_soon(self._close_unless_authenticated)
            with self._charges:
                self._charges.enter_context(quotas.downloads.track(self._outbox, self._account))
                while await self._receive_message(dispatcher):
                    await self._account.take_turn()
                # Thousands of sockets may close at once, and each takes some work to take down.
                await self._account.take_turn()
            self._tasks.cancel_scope.cancel()

    async def _receive_message(self, dispatcher: Dispatcher) -> bool:
        """Read and dispatch one message. Return False instead if the client has left."""
        upload = None
        try:
            while piece := await self._socket.receive():
                upload = upload or self._quotas.upload(self._account, self._cut_off)
                await upload.add(piece[0])
                has_more, piece = piece[1], None
                if not has_more:
                    whole, upload = upload, None
                    await dispatcher.receive(whole)
                await anyio.lowlevel.checkpoint()
                if not has_more:
                    return True
            return False
        finally:
            if upload:
                upload.release()

    async def _identify(self, headers: Mapping[str, str]) -> User:
        user = await self._gate.identify(self._socket.credentials.with_frame(headers))
        if self._account is self._quotas.unauthenticated:
            account = self._quotas.account(user)
            with ExitStack() as charges:
                charges.enter_context(account.connection())
                self._charges.close()
                charges.enter_context(self._quotas.downloads.track(self._outbox, account))
                self._charges.enter_context(charges.pop_all())
            self._account = account
            self._socket.on_authenticated()
        return user

    async def _close_unless_authenticated(self) -> None:
        limits = self._chats.limits
        await anyio.sleep(limits.auth_timeout)
        if self._account is self._quotas.unauthenticated:
            with suppress(Refusal):
                await self._identify({})
        if self._account is self._quotas.unauthenticated:
            reason = f"Not authenticated within {limits.describe('auth_timeout')}."
            self._close(_POLICY_VIOLATION, reason)

    def _cut_off(self) -> None:
        if self._account is self._quotas.unauthenticated:
            self._close(_TRY_AGAIN_LATER, "Too much is arriving on unauthenticated sockets.")

    def _close(self, code: int, reason: str) -> None:
        self.closing = code, reason
        self._tasks.cancel_scope.cancel()
