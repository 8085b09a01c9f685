"""Holds a request's history to its limits while it is read.

The caller's strings hold JSON and files of their own, which the request's decoder has not counted.
"""

from ....core.chats.chat import weight_of
from ....core.engine.limits import Limits
from ....core.engine.pacing import in_turns, take_steps
from ....core.protocol import codec
from ....core.protocol.codec import Json
from ....core.protocol.errors import BadRequest, JSONError, TooLarge
from ....core.protocol.long_text import SLICE, slices
from ...decoding import decode_request


class Budget:
    """Counts what one request has asked for, and raises `TooLarge` past a limit."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._parts = self._weight = 0

    def add_parts(self, count: int) -> None:
        """Count parts, calls or files. Each takes about as long to read as a message."""
        self._parts += count
        if self._parts > self._limits.request_messages:
            limit = self._limits.describe("request_messages")
            raise TooLarge(f"messages: with each part counted as one, these are past {limit}.")

    async def read_arguments(self, text: str) -> Json:
        """Decode a call's arguments. If they cannot be read, return the text."""
        raw = bytearray()
        async for piece in in_turns(slices(text)):
            raw += (encoded := piece.encode(errors="backslashreplace"))
            self._weight += weight_of(encoded)
            if self._weight > self._limits.chat_size:
                limit = self._limits.describe("chat_size")
                raise TooLarge(f"messages: the arguments of the tool calls are past {limit}.")
        try:
            if len(text) <= SLICE:
                return codec.loads_exactly(text)
            return await take_steps(decode_request(raw, self._limits))
        except (JSONError, BadRequest):
            return text
