"""Chunks as server-sent events."""

from ...core.delivery.encoder import Encoder
from ...core.delivery.outbox import Outbox
from ...core.delivery.viewer import Viewer
from ..dialects.ai_sdk.encoder import STREAM_HEADERS, UIMessageEncoder

EVENT_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
}
"""The headers of any stream of events. They keep proxies from buffering or compressing it."""

HEADERS = {**EVENT_HEADERS, **STREAM_HEADERS}
"""The headers of a UI message stream."""

HEARTBEAT = b": keep-alive\n\n"
"""A comment, since the client fails on an empty event."""


class SSEWriter(Viewer):
    """Writes a response body, by default the AI SDK's. Send its payloads one after another."""

    def __init__(self, outbox: Outbox, encoder: Encoder | None = None) -> None:
        super().__init__(outbox, encoder or UIMessageEncoder())
