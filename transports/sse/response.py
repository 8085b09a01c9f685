"""An ASGI response that is sent through an outbox: a stream of events, or a long result."""

from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from typing import Any

from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from ...core.delivery.encoder import Payload, concatenate
from ...core.delivery.outbox import Outbox
from ...core.delivery.viewer import Viewer
from ...core.engine.limits import Limits
from ...core.protocol.errors import Refusal
from ..extensions import find_send_now
from ..frames.writer import FrameWriter
from .writer import EVENT_HEADERS, HEADERS, HEARTBEAT, SSEWriter

PRIVATE_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
JSON_HEADERS = {**PRIVATE_HEADERS, "content-type": "application/json"}


def refusal_response(refusal: Refusal) -> Response:
    """Return the status and the plain text of a refusal."""
    headers = dict(PRIVATE_HEADERS)
    if refusal.status == 401:
        headers["www-authenticate"] = "Bearer"
    elif refusal.status in (429, 503):
        headers["retry-after"] = str(refusal.retry_after)
    return PlainTextResponse(str(refusal).encode(errors="replace"), refusal.status, headers)


def _encode_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]


_STREAM_HEADERS = _encode_headers(HEADERS)


class BufferedResponse:
    """Sends nothing before `send`, so a refusal until then can have its own status."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, limits: Limits) -> None:
        self._body = body = _Body(send)
        self._receive = receive
        send_now = find_send_now(scope, send)
        self.outbox = Outbox(body.send, send_now, limits, body.send_slices, body.send_last)
        self.writer: Viewer = _ResponseWriter(self.outbox)

    @property
    def has_started(self) -> bool:
        """Whether the headers have gone out."""
        return self._body.has_started

    def set_result(self, parts: Sequence[bytes], headers: Mapping[str, str]) -> None:
        """Make these bytes the whole response, in place of a stream."""
        parts = self.writer.with_link_base(parts)
        length = str(sum(map(len, parts)))
        self._body.headers = _encode_headers({**headers, "content-length": length})
        self.writer.end(concatenate(*parts))

    def as_join(self) -> FrameWriter:
        """Make the response a stream of a join's frames, and return their writer."""
        self._body.headers = _encode_headers(EVENT_HEADERS)
        self.writer = writer = _JoinWriter(self.outbox)
        writer.frames.is_join = True
        return writer

    async def send(self) -> None:
        """Start the response, even with nothing to say yet, and send until the writer has ended.

        A stalled reader's body is left unfinished, so that it is not taken for a whole one.
        """
        if self.writer.is_drained:
            self.writer.put(HEARTBEAT)
        await self.outbox.serve(HEARTBEAT, self._until_gone)

    async def _until_gone(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


class _Body:
    def __init__(self, send: Send) -> None:
        self.has_started = False
        self.headers = _STREAM_HEADERS
        self._send = send

    def send(self, payloads: list[bytes], more: bool = True) -> Awaitable[None]:
        body = {"type": "http.response.body", "body": b"".join(payloads), "more_body": more}
        return self._send(body) if self.has_started else self._start_with(body)

    def send_last(self, payloads: list[bytes]) -> Awaitable[None]:
        return self.send(payloads, more=False)

    async def send_slices(self, slices: AsyncIterator[bytes]) -> None:
        async for piece in slices:
            await self.send([piece])

    async def _start_with(self, body: dict[str, Any]) -> None:
        self.has_started = True
        await self._send({"type": "http.response.start", "status": 200, "headers": [*self.headers]})
        await self._send(body)


class _OnlyStream(Viewer):
    """A response has one stream, and ends with it."""

    def end(self, last: Payload | None = None) -> None:
        super().end(last)
        self._outbox.close()


class _ResponseWriter(_OnlyStream, SSEWriter):
    """Makes each chunk of an answer one event."""


class _JoinWriter(_OnlyStream, FrameWriter):
    """Makes each frame of a join one event."""

    PREFIX, TERMINATOR = b"data: ", b"\n\n"
