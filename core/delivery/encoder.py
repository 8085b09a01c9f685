"""What a transport adds to the buffered writer: the bytes for each chunk."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from ..protocol.chunks import Chunk, Error
from ..protocol.errors import Refusal

SLICE = 64 * 1024
"""How many bytes go to a connection at a time. Each slice has its own send deadline."""

Payload = bytes | tuple[bytes, ...]
"""One message for a connection. A large one stays in parts, which all its readers share."""


class Encoder(Protocol):
    """Turns one stream into payloads. It is synchronous, is called in order, and may keep state."""

    def encode(self, chunk: Chunk) -> Sequence[Payload]:
        """Return a chunk's payloads, which may be none. Those of an ending close the stream."""
        ...

    def encode_refusal(self, refusal: Refusal) -> Sequence[Payload]:
        """Return the payloads that close the stream early, and say why."""
        ...


class JSONEncoder:
    """Makes each chunk's JSON one payload, with nothing around it."""

    def encode(self, chunk: Chunk) -> Sequence[Payload]:
        return [chunk.json]

    def encode_refusal(self, refusal: Refusal) -> Sequence[Payload]:
        return self.encode(Error(str(refusal)))


def concatenate(*parts: bytes) -> Payload:
    """Return the parts as one payload, without copying them if they are large."""
    return parts if sum(map(len, parts)) > SLICE else b"".join(parts)


def json_array(items: Sequence[bytes]) -> list[bytes]:
    """Return the parts of an array of these JSON values."""
    listed = [b","] * (2 * len(items) - 1)
    listed[::2] = items
    return [b"[", *listed, b"]"]


def slices(parts: Sequence[bytes]) -> Iterator[bytes]:
    """Yield the bytes of the parts, `SLICE` at a time."""
    pending = bytearray()
    for part in parts:
        rest = memoryview(part)
        while len(pending) + len(rest) > SLICE:
            room = SLICE - len(pending)
            yield b"".join((pending, rest[:room]))
            pending, rest = bytearray(), rest[room:]
        pending += rest
    yield bytes(pending)
