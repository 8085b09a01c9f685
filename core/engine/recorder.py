"""What a run needs from a store."""

from collections.abc import Sequence

import anyio.lowlevel

from ..protocol.chunks import Chunk
from ..protocol.codec import Json
from ..protocol.messages import Message


class Superseded(Exception):
    """`save` raises this if another execution has taken the run over. That one will end it."""


class Recorder:
    """Stores a run's notes in order with its chunks. This base class stores nothing.

    What a run writes between two awaits has to become durable as a whole or not at all.
    """

    def note(self, key: str, value: Json) -> None:
        """Take a note, which replaces any earlier one with this key."""

    def drop_note(self, key: str) -> None:
        """Learn that a note was deleted."""

    async def commit(self) -> None:
        """Return once every chunk and note so far is durable. It never raises.

        Each tool call of a step asks for one, so callers that come together should share it.
        """
        await anyio.lowlevel.checkpoint()

    async def save(self, message: Message, last_chunks: Sequence[Chunk]) -> None:
        """Store the final message. `last_chunks` go out only if this does not raise."""
