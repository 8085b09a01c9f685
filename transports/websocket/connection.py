"""One WebSocket, whichever server accepted it."""

from collections.abc import AsyncIterable, Mapping
from contextlib import suppress

import anyio
import anyio.lowlevel

from ...core.chats.access import Credentials
from ...core.delivery.outbox import Send, SendNow, open_outbox
from ...core.engine.context import User
from ...core.engine.limits import Limits
from ...core.engine.tasks import background
from ...core.protocol.errors import Refusal
from ..direct import mark_stranger
from ..frames.session import Session
from ..gate import Gate
from .writer import RoomWriter

CLOSE_TIMEOUT = 1
_POLICY_VIOLATION = 1008


def largest_message(limits: Limits) -> int:
    """Give the size at which the server itself should close a socket.

    It is above the request limit, so that a frame past that gets an answer and the socket lives.
    """
    return 2 * limits.request_size


async def serve_connection(
    gate: Gate,
    credentials: Credentials,
    messages: AsyncIterable[str | bytes],
    send: Send,
    send_now: SendNow | None,
) -> tuple[int, str] | None:
    """Answer frames until the client leaves. If the server ends it, give the code and reason."""
    chats = gate.chats()
    reason: str | None = None
    is_known = False
    mark_stranger(credentials.scope, True)

    async def identify(headers: Mapping[str, str]) -> User:
        nonlocal is_known
        user = await gate.identify(credentials.with_frame(headers))
        is_known = True
        mark_stranger(credentials.scope, False)
        return user

    def close(why: str) -> None:
        nonlocal reason
        reason = why
        tasks.cancel_scope.cancel()

    async def close_if_unknown() -> None:
        await anyio.sleep(chats.limits.auth_timeout)
        if not is_known:
            with suppress(Refusal):
                await identify({})
                return
            close(f"Not authenticated within {chats.limits.describe('auth_timeout')}.")

    stalled = f"Not read within {chats.limits.describe('send_timeout')}."
    sending = open_outbox(send, chats.limits, send_now=send_now, on_broken=lambda: close(stalled))
    async with background() as tasks, sending as outbox:
        session = Session(chats, outbox, tasks, RoomWriter, identify)
        tasks.start_soon(close_if_unknown)
        async for message in messages:
            await session.receive(message)
            del message
            await anyio.lowlevel.checkpoint()
        tasks.cancel_scope.cancel()
    return (_POLICY_VIOLATION, reason) if reason else None
