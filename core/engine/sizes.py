"""What a chunk adds to a message's size. A value that it replaces is taken off."""

from ..protocol import codec
from ..protocol.chunks import Chunk, MessageMetadata
from ..protocol.codec import Json
from ..protocol.content import Data
from ..protocol.reducer import Reducer
from ..protocol.tool_chunks import ToolOutput, ToolOutputAvailable


class Sizes:
    """Measures the chunks of one message, other than deltas."""

    def __init__(self, reducer: Reducer) -> None:
        self._reducer = reducer
        self._previews: dict[str, int] = {}
        """The size of each running call's latest preliminary output."""

    def growth(self, chunk: Chunk) -> int:
        """Return how many bytes the message would grow by."""
        reducer, size = self._reducer, len(chunk.json)
        if isinstance(chunk, ToolOutput):
            return size - self._previews.get(chunk.tool_call_id, 0)
        if isinstance(chunk, MessageMetadata):
            return _merge_growth(reducer.metadata, chunk.message_metadata)
        if isinstance(chunk, Data) and (index := reducer.position(chunk)) is not None:
            replaced = reducer.part(index)
            return size - (len(replaced.json) if isinstance(replaced, Data) else 0)
        return size

    def add(self, chunk: Chunk) -> int:
        """Return the growth for a chunk that is about to be applied."""
        growth = self.growth(chunk)
        if isinstance(chunk, ToolOutputAvailable) and chunk.preliminary:
            self._previews[chunk.tool_call_id] = len(chunk.json)
        elif isinstance(chunk, ToolOutput):
            self._previews.pop(chunk.tool_call_id, None)
        return growth


def _merge_growth(old: Json, new: Json) -> int:
    if not (old.__class__ is new.__class__ is dict):
        return len(codec.dumps(new)) - len(codec.dumps(old))
    return sum(
        _merge_growth(old[key], value) if key in old else len(codec.dumps({key: value}))
        for key, value in new.items()
    )
