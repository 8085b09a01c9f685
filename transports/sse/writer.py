"""Chunks as server-sent events."""

from ...core.delivery.outbox import SLICE, Viewer
from ...core.protocol.chunks import Chunk, Error
from ...core.protocol.errors import Refusal
from ...core.protocol.tool_chunks import Decision

HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache, no-transform",
    "x-vercel-ai-ui-message-stream": "v1",
    "x-accel-buffering": "no",
}
"""The response's headers. They keep proxies from buffering or compressing it."""

HEARTBEAT = b": keep-alive\n\n"
"""A comment, since the client fails on an empty event."""

DONE = b"data: [DONE]\n\n"
"""A stream's last payload."""


class SSEWriter(Viewer):
    """Writes a response body. Its outbox's payloads are to be sent one after another."""

    def encode(self, items: list[Chunk | bytes]) -> list[bytes]:
        if items and items[-1] is DONE:
            return [*self.encode(items[:-1]), DONE]
        body = b"".join(
            [
                item if isinstance(item, bytes) else b"data: %b\n\n" % item.json
                for item in items
                if not isinstance(item, Decision)
            ]
        )
        if len(body) <= SLICE:
            return [body]
        return [body[start : start + SLICE] for start in range(0, len(body), SLICE)]

    def on_ending(self) -> None:
        self.end(DONE)

    def refuse(self, refusal: Refusal) -> None:
        self.write(Error(str(refusal)))
