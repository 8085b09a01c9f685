"""Encodes, decodes and weighs stored messages. Other tasks get their turns during a large job."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TypeVar

import anyio.lowlevel

from ..engine.limits import MIB
from ..protocol import codec
from ..protocol.long_text import encode_in_pieces, slices
from ..protocol.messages import Message, ReasoningPart, TextPart
from .chat import StoredMessage, weight_of

T = TypeVar("T")

_BYTES_AT_ONCE = MIB // 2


async def encode_message(message: Message, request_body: bytes = b"") -> StoredMessage:
    """Return a message as the store keeps it."""
    texts = [part.text for part in message.parts if isinstance(part, TextPart | ReasoningPart)]
    if sum(map(len, texts)) < _BYTES_AT_ONCE:
        body = codec.dumps(message.to_wire())
    else:
        joined = bytearray()
        async for piece in _paced(encode_in_pieces(message.to_wire()), _cost_of_piece):
            joined += piece
        body = bytes(joined)
    documents = body, codec.dumps(message.notes), request_body
    weight = await weigh(*documents)
    return StoredMessage(message.id, message.role, message.author, *documents, weight)


async def encode_messages(messages: Sequence[Message]) -> list[StoredMessage]:
    """Return messages that have no request's body as the store keeps them."""
    return [await encode_message(message) async for message in in_turns(messages)]


def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield small items, and let other tasks run after each few hundred."""
    return _paced(items, lambda _: _BYTES_AT_ONCE // 256)


async def decode_messages(stored: Sequence[StoredMessage]) -> list[Message]:
    """Decode a chat's messages."""
    return [message.decode() async for message in _paced(stored, lambda it: it.size)]


async def weigh(*documents: bytes) -> int:
    """Return the `weight_of` these JSON documents together."""
    if sum(map(len, documents)) < _BYTES_AT_ONCE:
        return sum(map(weight_of, documents))
    pieces = (piece for whole in documents for piece in slices(whole))
    return sum([weight_of(piece) async for piece in _paced(pieces, _cost_of_piece)])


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
