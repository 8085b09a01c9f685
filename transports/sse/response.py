"""An ASGI response that streams."""

from collections.abc import Awaitable
from typing import Any

from starlette.types import Receive, Scope, Send

from ...core.delivery.outbox import Outbox
from ...core.engine.limits import Limits
from ..direct import find_send_now
from .writer import DONE, HEADERS, HEARTBEAT, SSEWriter

_RAW_HEADERS = [(name.encode(), value.encode()) for name, value in HEADERS.items()]


class EventStream:
    """Sends nothing before `stream`, so a refusal until then can have its own status."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, limits: Limits) -> None:
        self._body = _Body(send)
        self._receive = receive
        self._outbox = Outbox(self._body.send, find_send_now(scope, send), limits)
        self.writer = _OnlyWriter(self._outbox)

    @property
    def has_started(self) -> bool:
        """Whether the headers have gone out."""
        return self._body.has_started

    async def stream(self) -> None:
        """Start the response, even with nothing to say yet, and send until the writer has ended.

        A stalled reader's body is left unfinished, so that it is not taken for a whole one.
        """
        if self.writer.is_drained:
            self.writer.put(HEARTBEAT)
        await self._outbox.serve(HEARTBEAT, self._until_gone)

    async def _until_gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


class _OnlyWriter(SSEWriter):
    """A response has one stream, and ends with it."""

    def on_ending(self) -> None:
        super().on_ending()
        self._outbox.close()


class _Body:
    def __init__(self, send: Send) -> None:
        self.has_started = False
        self._send = send

    def send(self, payloads: list[bytes]) -> Awaitable[None]:
        more = payloads[-1] is not DONE
        body = {"type": "http.response.body", "body": b"".join(payloads), "more_body": more}
        return self._send(body) if self.has_started else self._start_with(body)

    async def _start_with(self, body: dict[str, Any]) -> None:
        self.has_started = True
        await self._send({"type": "http.response.start", "status": 200, "headers": [*_RAW_HEADERS]})
        await self._send(body)
