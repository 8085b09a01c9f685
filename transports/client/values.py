"""What the server says of chats and messages, as typed values."""

from typing import Literal, Self

import attrs

from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.messages import Message

Rating = Literal["up", "down"]


@attrs.frozen
class ChatSummary:
    """A chat without its messages. The times are milliseconds since 1970."""

    id: str
    title: str
    created_at: int
    updated_at: int
    agent: str | None = None
    metadata: JsonObject = attrs.field(factory=JsonObject, hash=False)
    live: bool = False
    """Whether an answer is being written."""

    @classmethod
    def from_wire(cls, wire: JsonObject) -> Self:
        """Read the server's JSON."""
        keys = ("id", "title", "createdAt", "updatedAt", "agent", "metadata", "live")
        return cls(*(wire[key] for key in keys))


@attrs.frozen
class Feedback:
    """A user's rating of a message."""

    message_id: str
    rating: Rating | None
    comment: str | None


@attrs.frozen
class Author:
    """The user who wrote a message."""

    id: str
    name: str | None


@attrs.frozen
class Version:
    """A message's place among its versions, counted from 0 and oldest first."""

    index: int
    count: int


def author_of(message: Message) -> Author | None:
    """Return who wrote a user's message that came from the server."""
    wire = _metadata(message, "author")
    return wire and Author(wire["id"], wire.get("name"))


def version_of(message: Message) -> Version:
    """Return which version a message from the server is. One with no others is 0 of 1."""
    wire = _metadata(message, "version")
    return Version(wire["index"], wire["count"]) if wire else Version(0, 1)


def _metadata(message: Message, key: str) -> Json:
    metadata: Json = message.metadata
    return metadata.get(key) if metadata.__class__ is dict else None
