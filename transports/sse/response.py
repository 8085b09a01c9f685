"""An ASGI response that is sent through an outbox: a stream of events, or a long result."""

from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from typing import Any

from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from ...core.delivery.encoder import Encoder, Payload, concatenate
from ...core.delivery.outbox import Outbox
from ...core.delivery.viewer import Viewer
from ...core.engine.limits import Limits
from ...core.protocol.errors import Refusal
from ..extensions import find_send_now
from ..frames.writer import FrameWriter
from .writer import EVENT_HEADERS, HEARTBEAT, SSEWriter

PRIVATE_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
JSON_HEADERS = {**PRIVATE_HEADERS, "content-type": "application/json"}


def refusal_headers(refusal: Refusal) -> dict[str, str]:
    """Return the headers that go with a refusal in any dialect."""
    headers = dict(PRIVATE_HEADERS)
    if refusal.status == 401:
        headers["www-authenticate"] = "Bearer"
    elif refusal.status in (429, 503):
        headers["retry-after"] = str(refusal.retry_after)
    return headers


def refusal_response(refusal: Refusal) -> Response:
    """Return the status and the plain text of a refusal."""
    text = str(refusal).encode(errors="replace")
    return PlainTextResponse(text, refusal.status, refusal_headers(refusal))


class BufferedResponse:
    """Sends nothing before `send`, so a refusal until then can have its own status.

    First choose what it is, with `as_events`, `as_frames` or `set_result`.
    """

    def __init__(self, scope: Scope, receive: Receive, send: Send, limits: Limits) -> None:
        self._body = body = _Body(send)
        self._receive = receive
        send_now = find_send_now(scope, send)
        self.outbox = Outbox(body.send, send_now, limits, body.send_slices, body.send_last)
        self._writer: Viewer | None = None

    @property
    def has_started(self) -> bool:
        """Whether the headers have gone out."""
        return self._body.has_started

    def as_events(self, encoder: Encoder, headers: Mapping[str, str] | None = None) -> Viewer:
        """Make the response a stream of this encoder's events, and return its writer."""
        self._body.headers = {**EVENT_HEADERS, **(headers or {})}
        self._writer = _ResponseWriter(self.outbox, encoder)
        return self._writer

    def as_frames(self) -> FrameWriter:
        """Make the response a stream with one frame in each event, and return its writer."""
        self._body.headers = EVENT_HEADERS
        self._writer = writer = _FrameEventWriter(self.outbox)
        return writer

    def set_result(self, parts: Sequence[bytes]) -> None:
        """Make the response the JSON value that has these parts."""
        self._writer = _OnlyStream(self.outbox)
        parts = self._writer.with_link_base(parts)
        self._body.headers = {**JSON_HEADERS, "content-length": str(sum(map(len, parts)))}
        self._writer.end(concatenate(*parts))

    async def send(self) -> None:
        """Start the response, even with nothing to say yet, and send until the writer has ended.

        It also returns when the reader leaves. A stalled reader's body is left unfinished, so that
        it is not taken for a whole one.
        """
        assert self._writer, "the route has not said what the response is"
        if self._writer.is_drained:
            self._writer.put(HEARTBEAT)
        await self.outbox.serve(HEARTBEAT, self.until_gone)

    async def until_gone(self) -> None:
        """Return when the client has left. Call it only once the request's body is read."""
        while (await self._receive())["type"] != "http.disconnect":
            pass


class _Body:
    def __init__(self, send: Send) -> None:
        self.has_started = False
        self.headers: Mapping[str, str] = {}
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
        headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self._send(body)


class _OnlyStream(Viewer):
    """A response has one stream, and ends with it."""

    def end(self, last: Payload | None = None) -> None:
        super().end(last)
        self._outbox.close()


class _ResponseWriter(_OnlyStream, SSEWriter):
    """Makes each chunk of an answer one event."""


class _FrameEventWriter(_OnlyStream, FrameWriter):
    """Makes each frame one event."""

    PREFIX, TERMINATOR = b"data: ", b"\n\n"
