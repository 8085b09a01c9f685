"""Encodes, decodes and weighs stored messages. Other tasks get their turns during a large job."""

import io
from collections.abc import Sequence

from ..engine.limits import MIB
from ..engine.pacing import in_turns, load_json
from ..protocol import codec
from ..protocol.content import File
from ..protocol.long_text import encode_in_pieces, slices
from ..protocol.messages import Message, ReasoningPart, TextPart
from .chat import StoredMessage, weight_of

_BYTES_AT_ONCE = MIB // 2


async def encode_message(message: Message, request_body: bytes = b"") -> StoredMessage:
    """Return a message as the store keeps it."""
    texts = [part.text for part in message.parts if isinstance(part, TextPart | ReasoningPart)]
    texts += [part.url for part in message.parts if isinstance(part, File)]
    if sum(map(len, texts)) < _BYTES_AT_ONCE:
        body = codec.dumps(message.to_wire())
    else:
        joined = io.BytesIO()  # Unlike a bytearray, it gives its bytes up without a copy.
        async for piece in in_turns(encode_in_pieces(message.to_wire())):
            joined.write(piece)
        body = joined.getvalue()
    documents = body, codec.dumps(message.notes), request_body
    weight = await weigh(*documents)
    return StoredMessage(message.id, message.role, message.author, *documents, weight)


async def encode_messages(messages: Sequence[Message]) -> list[StoredMessage]:
    """Return messages that have no request's body as the store keeps them."""
    return [await encode_message(message) async for message in in_turns(messages)]


async def decode_messages(stored: Sequence[StoredMessage]) -> list[Message]:
    """Decode a chat's messages."""
    return [each.decode(await load_json(each.body)) async for each in in_turns(stored)]


async def weigh(*documents: bytes) -> int:
    """Return the `weight_of` these JSON documents together."""
    if sum(map(len, documents)) < _BYTES_AT_ONCE:
        return sum(map(weight_of, documents))
    pieces = (piece for whole in documents for piece in slices(whole))
    return sum([weight_of(piece) async for piece in in_turns(pieces)])
