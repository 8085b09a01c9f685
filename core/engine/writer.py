"""The one thing that the engine writes to."""

from typing import Protocol, runtime_checkable

from ..protocol.chunks import Chunk
from ..protocol.content import Data


@runtime_checkable
class StreamWriter(Protocol):
    """Takes the chunks of one stream, in order.

    Both methods are synchronous. They never wait for a reader and never raise because one left.
    A payload is frozen when it is written. An ending (`Finish`, `Abort` or `Error`) ends the
    stream, and whatever follows it is dropped.
    """

    def write(self, chunk: Chunk, /) -> None:
        """Write a chunk that belongs to the message."""
        ...

    def write_transient(self, data: Data, /) -> None:
        """Write data that is shown once and never stored or replayed."""
        ...
