"""An ASGI response that streams."""

from collections.abc import AsyncGenerator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

from starlette.types import Receive, Scope, Send

from ...core.engine.limits import Limits
from ...core.engine.outbox import open_outbox
from ..direct import find_send_now
from .writer import HEADERS, HEARTBEAT, SSEWriter

_RAW_HEADERS = [(name.encode(), value.encode()) for name, value in HEADERS.items()]


class EventStream:
    """Sends its headers with its first bytes, so a refusal before that can have its own status."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, limits: Limits) -> None:
        self.has_started = False
        self._receive = receive
        self._send = send
        self._send_now = find_send_now(scope, send)
        self._limits = limits

    @asynccontextmanager
    async def writer(self) -> AsyncGenerator[SSEWriter]:
        """Give the body's writer. The block is cancelled if the reader leaves or stalls."""

        def leave() -> None:
            outbox.tasks.cancel_scope.cancel()

        async def listen() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            outbox.broken = True
            leave()

        async with open_outbox(
            self._send_body,
            self._limits,
            send_now=self._send_now,
            heartbeat=HEARTBEAT,
            on_broken=leave,
        ) as outbox:
            outbox.tasks.start_soon(listen)
            yield SSEWriter(outbox)
        # A stalled reader's body is left unfinished, so that it is not taken for a whole one.
        if self.has_started and not outbox.broken:
            await self._send({"type": "http.response.body"})

    async def stream(self, writer: SSEWriter) -> None:
        """Start the response, even with nothing to say yet, and wait until all of it is sent."""
        if writer.is_drained and not self.has_started:
            writer.put(HEARTBEAT)
        await writer.done.wait()

    def _send_body(self, payloads: list[bytes]) -> Awaitable[None]:
        body = {"type": "http.response.body", "body": b"".join(payloads), "more_body": True}
        return self._send(body) if self.has_started else self._start_with(body)

    async def _start_with(self, body: dict[str, Any]) -> None:
        self.has_started = True
        await self._send({"type": "http.response.start", "status": 200, "headers": [*_RAW_HEADERS]})
        await self._send(body)
