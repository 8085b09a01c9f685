"""A writer for tests."""

from ..protocol.chunks import Chunk, Ending
from ..protocol.content import Data
from ..protocol.messages import Message
from ..protocol.raw import RawChunk, freeze, freeze_transient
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
        chunk = freeze(chunk)
        if self.chunks and isinstance(self.chunks[-1], Ending):
            return
        if isinstance(chunk, Data) and chunk.transient:
            self.transient.append(chunk)
        else:
            self.chunks.append(chunk)

    def write_transient(self, data: Data) -> None:
        self.write(freeze_transient(data))
