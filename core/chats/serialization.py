"""Encodes, decodes and weighs stored messages. Other tasks get their turns during a large job."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TypeVar

import anyio.lowlevel

from ..engine.limits import MIB
from ..protocol import codec
from ..protocol.long_text import encode_in_pieces, slices
from ..protocol.messages import Message, ReasoningPart, TextPart
from .store import StoredMessage

T = TypeVar("T")

_BYTES_AT_ONCE = MIB // 2
_CONTAINER_WEIGHT = 256
_VALUE_WEIGHT = 24


async def encode_message(message: Message, request_body: bytes = b"") -> StoredMessage:
    """Return a message as the store keeps it."""
    texts = [part.text for part in message.parts if isinstance(part, TextPart | ReasoningPart)]
    if sum(map(len, texts)) < _BYTES_AT_ONCE:
        return StoredMessage.of(message, request_body)
    body = bytearray()
    async for piece in _paced(encode_in_pieces(message.to_wire()), _cost_of_piece):
        body += piece
    encoded, notes = bytes(body), codec.dumps(message.notes)
    await anyio.lowlevel.checkpoint()
    return StoredMessage(message.id, message.role, message.author, encoded, notes, request_body)


async def decode_messages(stored: Sequence[StoredMessage]) -> list[Message]:
    """Decode a chat's messages."""
    return [message.decode() async for message in _paced(stored, lambda it: it.size)]


async def weigh_messages(stored: Sequence[StoredMessage]) -> int:
    """Estimate the memory that these messages take once they are decoded."""
    return await weigh(*(json for m in stored for json in (m.body, m.request_body, m.notes)))


async def weigh(*documents: bytes) -> int:
    """Estimate the memory of decoded JSON. Many small values take far more than their bytes."""
    total = 0
    pieces = (piece for whole in documents for piece in slices(whole))
    async for json in _paced(pieces, _cost_of_piece):
        containers = json.count(b"[") + json.count(b"{")
        total += len(json) + _CONTAINER_WEIGHT * containers + _VALUE_WEIGHT * json.count(b",")
    return total


def _cost_of_piece(piece: bytes) -> int:
    """Even the shortest piece takes as long as a few hundred bytes of text."""
    return max(len(piece), 256)


async def _paced(items: Iterable[T], size_of: Callable[[T], int]) -> AsyncIterator[T]:
    """Yield the items in batches, and let other tasks run around each large batch."""
    batch = 0
    for item in items:
        size = size_of(item)
        if (batch := batch + size) > _BYTES_AT_ONCE:
            await anyio.lowlevel.checkpoint()
            batch = size
        yield item
    if batch > _BYTES_AT_ONCE:
        await anyio.lowlevel.checkpoint()
