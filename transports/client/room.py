"""All that happens in a joined chat. A room is for one task."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol, Self

import attrs

from ...core.protocol.chunks import Chunk, Ending, Start
from ...core.protocol.codec import JsonObject
from ...core.protocol.messages import Message
from ...core.protocol.reducer import Reducer
from .connection import Inbox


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


class LoadPage(Protocol):
    """`Client.history` for one chat."""

    def __call__(self, *, limit: int, before: str) -> Awaitable[list[Message]]: ...


class Room:
    """A joined chat, as an endless async iterator of `History`, `Presence` and chunks.

    The attributes follow the events that have been read. After a restart an answer may come
    afresh: a second `Start` with its id replaces all that came before.
    """

    def __init__(
        self, inbox: Inbox, load_page: LoadPage, on_seen: Callable[[str | None], None]
    ) -> None:
        self.members: dict[str, Member] = {}
        """Who is present, by connection."""
        self.own_connection: str | None = None
        self.has_earlier = False
        """Whether `load_earlier` has messages to add."""
        self._inbox = inbox
        self._load_page = load_page
        self._on_seen = on_seen
        self._history: list[Message] = []
        self._fetched = 0
        """How many messages `load_earlier` put first. The `from` of a frame does not count them."""
        self._answer: Reducer | None = None
        """The latest run's answer, until the history has it."""
        self._running_id: str | None = None

    @property
    def messages(self) -> list[Message]:
        """The chat. An answer that is being written comes last, after any posts."""
        if self._answer is None:
            return list(self._history)
        answer = self._answer.message
        return [*(message for message in self._history if message.id != answer.id), answer]

    async def load_earlier(self, limit: int = 50) -> list[Message]:
        """Put the page before the first message at the start of `messages`, and return it."""
        if not (self.has_earlier and self._history):
            return []
        first = self._history[0]
        # One message more than the page tells whether there are earlier ones still.
        found = await self._load_page(limit=limit + 1, before=first.id)
        if not self._history or self._history[0] is not first:
            return []
        page, self.has_earlier = found[-limit:], len(found) > limit
        self._history[:0] = page
        self._fetched += len(page)
        return page

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk | History | Presence:
        item = await self._inbox.take()
        if isinstance(item, Chunk):
            return self._fold(item)
        return (
            self._update_history(item) if item["type"] == "history" else self._update_members(item)
        )

    def _fold(self, chunk: Chunk) -> Chunk:
        if isinstance(chunk, Start):
            self._answer, self._running_id = Reducer(), chunk.message_id
            self._on_seen(chunk.message_id)
        if self._answer is not None and self._running_id:
            self._answer.apply(chunk)
        if isinstance(chunk, Ending):
            self._running_id = None
        return chunk

    def _update_history(self, frame: JsonObject) -> History:
        if frame["from"] == 0:
            self._fetched, self.has_earlier = 0, frame["hasEarlier"]
        messages = [Message.from_wire(wire) for wire in frame["messages"]]
        event = History(self._fetched + frame["from"], messages)
        self._history[event.keep :] = messages
        # A post during a run comes in a frame that leaves out the answer, and the answer goes on.
        if self._running_id is None or any(m.id == self._running_id for m in messages):
            self._answer = self._running_id = None
            self._on_seen(self._history[-1].id if self._history else None)
        return event

    def _update_members(self, frame: JsonObject) -> Presence:
        joined = [
            Member(wire["connection"], wire["user"], wire["name"]) for wire in frame["joined"]
        ]
        self.members.update((member.connection, member) for member in joined)
        self.own_connection = frame["self"]
        left = [self.members.pop(key) for key in frame["left"] if key in self.members]
        return Presence(joined, left)
