"""The frames that answer one request, as bytes."""

from collections.abc import Sequence

from ...core.delivery.encoder import SLICE, Payload, concatenate, json_array
from ...core.protocol import codec
from ...core.protocol.chunks import Chunk, Delta, Ending
from ...core.protocol.codec import Json
from ...core.protocol.errors import Refusal


class FrameEncoder:
    """Numbers each chunk and wraps it in a frame. The chunk's own JSON is made once for all."""

    __slots__ = ("_chunk_head", "_prefix", "_request_id", "_sequence", "_tail", "is_join")

    def __init__(self, request_id: str, terminator: bytes, prefix: bytes = b"") -> None:
        self.is_join = False
        """Whether the request goes on after a run's ending."""
        self._request_id = request_id
        self._prefix = prefix
        self._tail = b"}" + terminator
        self._sequence = 0
        self._chunk_head = self._open("chunk") + b',"sequence":'

    def encode(self, chunk: Chunk) -> Sequence[Payload]:
        json, head, number = chunk.json, self._chunk_head, self._sequence
        self._sequence += 1
        if len(json) <= SLICE:
            frame = b'%b%d,"chunk":%b%b' % (head, number, json, self._tail)
        else:
            frame = (b'%b%d,"chunk":' % (head, number), json, self._tail)
        if isinstance(chunk, Delta) or self.is_join or not isinstance(chunk, Ending):
            return (frame,)
        return (frame, self.frame("end"))

    def encode_refusal(self, refusal: Refusal) -> Sequence[bytes]:
        fields = {"errorText": str(refusal), "code": refusal.code, "status": refusal.status}
        return [self.frame("error", **fields)]

    def frame(self, kind: str, /, **fields: Json) -> bytes:
        """Encode a frame that is not a chunk."""
        return self._open(kind, **fields) + self._tail

    def result(self, parts: Sequence[bytes]) -> Payload:
        """Encode a `result` frame around the parts of a JSON value."""
        return concatenate(self._open("result"), b',"data":', *parts, self._tail)

    def history(self, start: int, bodies: Sequence[bytes], has_earlier: bool) -> Payload:
        """Encode a `history` frame around the JSON of messages."""
        head = self._open("history", hasEarlier=has_earlier, **{"from": start})
        return concatenate(head, b',"messages":', *json_array(bodies), self._tail)

    def _open(self, kind: str, /, **fields: Json) -> bytes:
        """Encode a frame without its closing brace."""
        frame = {"type": kind, "requestId": self._request_id, **fields}
        return self._prefix + codec.dumps(frame)[:-1]
