"""What a client reads: one answer, or all that happens in a room. Each is for one task."""

from collections.abc import Sequence
from typing import Self

import attrs

from ...core.protocol.chunks import Chunk, Ending, Error, Start
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import PublicError
from ...core.protocol.messages import Message, ToolPart
from ...core.protocol.reducer import Reducer
from .connection import Inbox


class Answer:
    """A run's chunks, as an async iterator. Transient data has `transient` set.

    A refused request raises its `Refusal`. A run that fails ends with an `Error` chunk.
    `Restarted` means that the run goes on, and has to be resumed.
    """

    def __init__(self, inbox: Inbox, base: Message | None = None) -> None:
        self.ending: Ending | None = None
        """The last chunk, once it has been read."""
        self._inbox = inbox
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
        if isinstance(chunk, Ending):
            self.ending = chunk
        return chunk


@attrs.frozen
class Member:
    """One connection in a room."""

    connection: str
    user: str
    name: str


@attrs.frozen
class History:
    """The chat changed: these messages replace all but the first `keep`."""

    keep: int
    messages: Sequence[Message]


@attrs.frozen
class Presence:
    """Members came or went. The first event lists everyone."""

    joined: Sequence[Member]
    left: Sequence[Member]


class Room:
    """A joined chat, as an endless async iterator of `History`, `Presence` and chunks.

    The attributes follow the events that have been read. After a restart an answer may come
    afresh: a second `Start` with its id replaces all that came before.
    """

    def __init__(self, inbox: Inbox) -> None:
        self.members: dict[str, Member] = {}
        """Who is present, by connection."""
        self.own_connection: str | None = None
        self._inbox = inbox
        self._history: list[Message] = []
        self._run: Reducer | None = None

    @property
    def messages(self) -> list[Message]:
        """The chat, with the answer that is being written."""
        answer = [] if self._run is None else [self._run.message]
        return list({message.id: message for message in [*self._history, *answer]}.values())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk | History | Presence:
        item = await self._inbox.take()
        if isinstance(item, Chunk):
            return self._fold(item)
        return self._revise(item) if item["type"] == "history" else self._count(item)

    def _fold(self, chunk: Chunk) -> Chunk:
        if isinstance(chunk, Start):
            self._run = Reducer()
        if self._run is not None:
            self._run.apply(chunk)
        if isinstance(chunk, Ending):
            self._history, self._run = self.messages, None
        return chunk

    def _revise(self, frame: JsonObject) -> History:
        event = History(frame["from"], [Message.from_wire(wire) for wire in frame["messages"]])
        self._history[event.keep :] = event.messages
        return event

    def _count(self, frame: JsonObject) -> Presence:
        joined = [
            Member(wire["connection"], wire["user"], wire["name"]) for wire in frame["joined"]
        ]
        self.members.update((member.connection, member) for member in joined)
        self.own_connection = frame["self"]
        left = [self.members.pop(key) for key in frame["left"] if key in self.members]
        return Presence(joined, left)
