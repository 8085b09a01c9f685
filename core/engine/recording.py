"""A writer for tests."""

from ..protocol.chunks import Chunk, Ending
from ..protocol.content import Data
from ..protocol.messages import Message
from ..protocol.raw import RawChunk, fix, fix_transient
from ..protocol.reducer import Reducer


class RecordingWriter:
    """A `StreamWriter` that keeps what it is given."""

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        """The chunks that belong to the message."""
        self.transient: list[Data] = []
        """The data that was shown once."""

    @property
    def message(self) -> Message:
        """The message that a client would have built."""
        reducer = Reducer()
        for chunk in self.chunks:
            reducer.apply(chunk)
        return reducer.message

    def write(self, chunk: Chunk | RawChunk) -> None:
        if not self._has_ended():
            self.chunks.append(fix(chunk))

    def write_transient(self, data: Data) -> None:
        if not self._has_ended():
            self.transient.append(fix_transient(data))

    def _has_ended(self) -> bool:
        return bool(self.chunks) and isinstance(self.chunks[-1], Ending)
