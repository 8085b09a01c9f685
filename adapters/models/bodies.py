"""Writes a request's JSON around its messages, each of which is encoded once."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from ...core.agents.model import ModelRequest
from ...core.engine.limits import MIB
from ...core.engine.shared import unwrap
from ...core.protocol import codec
from ...core.protocol.codec import JsonObject
from ...core.protocol.long_text import encode_in_pieces
from ...core.protocol.messages import Message, TextPart
from .metadata import instructions_for

Body = Callable[[], Iterator[bytes]]
"""Yields a request's JSON in short pieces, each time that it is called."""
ToItems = Callable[[int, Message], Iterable[JsonObject]]
"""Returns the API's items for the message at a position."""


async def write_body(
    request: ModelRequest, fields: JsonObject, name: str, to_items: ToItems, key: Hashable
) -> Body:
    """Return a body that has the messages under `name`, and the fields that are not `None`.

    `key` holds all that `to_items` depends on. The instructions are a first, system message.
    """

    def encode_items(index: int, message: Message) -> Iterator[bytes]:
        for item in to_items(index, message):
            yield b","
            yield from encode_in_pieces(item)

    def encode(index: int, message: Message) -> bytes | None:
        encoded = bytearray()
        for piece in encode_items(index, message):
            encoded += piece
            if len(encoded) > MIB:
                return None
        return bytes(encoded)

    fields = {field: value for field, value in fields.items() if value is not None}
    if name in fields:  # The settings' `extra` has replaced the messages.
        return lambda: iter([codec.dumps(fields)])
    end = b"],%b" % codec.dumps(fields)[1:] if fields else b"]}"
    instructions, (messages, memo) = instructions_for(request), unwrap(request.messages)
    first = (
        b"".join(encode_items(0, Message("", "system", [TextPart(instructions)])))
        if instructions
        else b""
    )
    blocks = await memo.encode(key, messages, encode)

    def items() -> Iterator[bytes]:
        yield first
        for block in blocks:
            yield from encode_items(block, messages[block]) if isinstance(block, int) else [block]

    def body() -> Iterator[bytes]:
        pieces = filter(None, items())
        yield b'{"%b":[' % name.encode()
        yield next(pieces, b"")[1:]  # Each item has a comma before it.
        yield from pieces
        yield end

    return body
