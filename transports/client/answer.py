"""One run's chunks, and the message that they build. An answer is for one task."""

from collections.abc import Callable
from typing import Self

from ...core.protocol.chunks import Chunk, Ending, Error, Start
from ...core.protocol.errors import PublicError
from ...core.protocol.messages import Message, ToolPart
from ...core.protocol.reducer import Reducer
from .connection import Inbox


class Answer:
    """A run's chunks, as an async iterator. Transient data has `transient` set.

    A refused request raises its `Refusal`. A run that fails ends with an `Error` chunk.
    `Restarted` means that the run goes on, and has to be resumed.
    """

    def __init__(
        self, inbox: Inbox, on_seen: Callable[[str], None], base: Message | None = None
    ) -> None:
        self.ending: Ending | None = None
        """The last chunk, once it has been read."""
        self.is_post = False
        """Whether the server stored the message as a post. The answer is then empty."""
        self._inbox = inbox
        self._on_seen = on_seen
        self._reducer = Reducer(base)

    @property
    def message(self) -> Message:
        """The message that the chunks read so far have built."""
        return self._reducer.message

    @property
    def waiting(self) -> list[ToolPart]:
        """The calls that wait for a decision or a result, once the answer has ended."""
        return [call for call in self.message.tool_calls if call.is_waiting]

    def call(self, tool_call_id: str) -> ToolPart | None:
        """Find a tool call, in constant time."""
        return self._reducer.call(tool_call_id)

    async def whole(self) -> Message:
        """Read to the end and return the message. Raises `PublicError` if the run failed."""
        async for _ in self:
            pass
        if isinstance(self.ending, Error):
            raise PublicError(self.ending.error_text)
        return self.message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if self.ending or not isinstance(chunk := await self._inbox.take(), Chunk):
            raise StopAsyncIteration
        self._reducer.apply(chunk)
        if isinstance(chunk, Start):
            self.is_post = chunk.message_id is None
            if chunk.message_id:
                self._on_seen(chunk.message_id)
        elif isinstance(chunk, Ending):
            self.ending = chunk
        return chunk
