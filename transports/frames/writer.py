"""The frames that answer one request."""

from collections.abc import Sequence
from typing import ClassVar

from ...core.delivery.outbox import Outbox, Viewer
from ...core.protocol import codec
from ...core.protocol.chunks import Chunk
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import Refusal


class FrameWriter(Viewer):
    """Numbers each chunk and wraps it in a frame. The chunk's own JSON is made once for all."""

    TERMINATOR: ClassVar[bytes]

    def __init__(self, outbox: Outbox, request_id: str = "") -> None:
        super().__init__(outbox)
        self.stays = False
        """Whether it goes on after an ending, as a `join` does."""
        self._request_id = request_id
        self._sequence = 0
        self._head = b'{"type":"chunk","requestId":%b,"sequence":' % codec.dumps(request_id)

    @classmethod
    def frame(cls, kind: str, request_id: str, /, **fields: Json) -> bytes:
        """Encode a frame that is not a chunk."""
        return codec.dumps({"type": kind, "requestId": request_id, **fields}) + cls.TERMINATOR

    @classmethod
    def error_frame(cls, request_id: str, refusal: Refusal) -> bytes:
        """Encode a refusal."""
        fields = {"errorText": str(refusal), "code": refusal.code, "status": refusal.status}
        return cls.frame("error", request_id, **fields)

    def encode(self, items: list[Chunk | bytes]) -> list[bytes]:
        frames: list[bytes] = []
        for item in items:
            if not isinstance(item, bytes):
                item = b'%b%d,"chunk":%b}%b' % (
                    self._head,
                    self._sequence,
                    item.json,
                    self.TERMINATOR,
                )
                self._sequence += 1
            frames.append(item)
        return frames

    def on_ending(self) -> None:
        if not self.stays:
            self.end_with("end")

    def end_with(self, kind: str, **fields: Json) -> None:
        """End the request with this frame."""
        self.end(self.frame(kind, self._request_id, **fields))

    def refuse(self, refusal: Refusal) -> None:
        self.end(self.error_frame(self._request_id, refusal))

    def show_history(self, start: int, bodies: Sequence[bytes]) -> None:
        """Write a `history` frame."""
        fields = {"from": start, "messages": [codec.Encoded(body) for body in bodies]}
        self.put(self.frame("history", self._request_id, **fields))

    def show_presence(self, joined: Sequence[JsonObject], left: Sequence[str], own: str) -> None:
        """Write a `presence` frame."""
        self.put(self.frame("presence", self._request_id, joined=joined, left=left, self=own))
