"""The part of the store port for what surrounds messages: lists, titles, members and feedback."""

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import attrs

from ..protocol.codec import Json, JsonObject
from .access import ChatInfo
from .chat import StoredMessage

Rating = Literal["up", "down"]


@attrs.frozen(kw_only=True)
class ChatSummary:
    """A chat without its messages. Times are milliseconds since 1970."""

    id: str
    owner: str
    agent: str | None
    title: str
    is_named: bool
    """Whether its title was chosen or generated, and is not just the start of a message."""
    metadata: JsonObject
    members: Collection[str]
    created_at: int
    updated_at: int
    """When its messages last changed."""
    is_live: bool

    @property
    def info(self) -> ChatInfo:
        """What the app's hooks are told of it."""
        return ChatInfo(self.id, self.owner, self.agent, self.metadata, self.members)

    def to_wire(self) -> JsonObject:
        """Return the form that clients get."""
        return {
            "id": self.id,
            "title": self.title,
            "agent": self.agent,
            "createdAt": self.created_at,
            "updatedAt": self.updated_at,
            "metadata": self.metadata,
            "live": self.is_live,
        }


@attrs.frozen(kw_only=True)
class NewChat:
    """A chat to store whole. A time that is `None` is the present."""

    id: str
    owner: str
    agent: str | None = None
    title: str = ""
    is_named: bool = False
    title_author: str | None = None
    """The user from whose words the title was made. It is erased with that user."""
    metadata: JsonObject = attrs.field(factory=JsonObject)
    members: Collection[str] = ()
    created_at: int | None = None
    updated_at: int | None = None
    messages: Sequence[StoredMessage] = ()
    """One path, with positions from 0."""


@attrs.frozen(kw_only=True)
class Feedback:
    """What one user said of one version of a message."""

    chat_id: str
    position: int
    message_id: str
    version: int
    """The message's index among its versions."""
    is_shown: bool
    user_id: str
    rating: Rating | None
    comment: str | None
    updated_at: int

    def to_wire(self) -> JsonObject:
        """Return it as JSON."""
        return {
            "chatId": self.chat_id,
            "messageId": self.message_id,
            "version": self.version,
            "user": self.user_id,
            "rating": self.rating,
            "comment": self.comment,
            "updatedAt": self.updated_at,
        }


class Catalog(abc.ABC):
    """Finds and labels chats. To these methods, a deleted chat does not exist.

    A method that changes a chat returns False if that does not exist.
    """

    @abc.abstractmethod
    async def create(self, chat: NewChat) -> bool:
        """Store a chat at version 1, or return False if its id is taken, even by a deleted one."""

    @abc.abstractmethod
    async def describe(self, chat_id: str) -> ChatSummary | None:
        """Return a chat's summary, if it exists."""

    @abc.abstractmethod
    async def list_chats(
        self,
        user_id: str,
        limit: int,
        after: tuple[int, str] | None = None,
        *,
        query: str | None = None,
        metadata: Mapping[str, Json] | None = None,
    ) -> list[ChatSummary]:
        """List chats by falling `(updated_at, id)`, starting below `after`.

        They are those that the user owns, is a member of, or has had a message or a run in. Each
        has these values in its `metadata`, and every word of the `query` in its title or in one of
        its messages, shown or not. A word of the query also matches the start of a longer one, in
        any letter case. All that was committed before the call is searched.
        """

    @abc.abstractmethod
    async def rename(self, chat_id: str, title: str, user_id: str) -> bool:
        """Give a chat the title that a user chose."""

    @abc.abstractmethod
    async def suggest_title(self, chat_id: str, title: str, message_id: str, user_id: str) -> None:
        """Name a chat after a user's message, unless it `is_named` or that message was erased."""

    @abc.abstractmethod
    async def set_metadata(self, chat_id: str, metadata: JsonObject) -> bool:
        """Replace a chat's metadata, and raise its version."""

    @abc.abstractmethod
    async def set_member(self, chat_id: str, user_id: str, is_member: bool) -> bool:
        """Add or remove a member, and raise the chat's version."""

    @abc.abstractmethod
    async def rate(
        self,
        chat_id: str,
        message_id: str,
        user_id: str,
        rating: Rating | None,
        comment: str | None,
    ) -> bool:
        """Replace a user's feedback on a message, or remove it if both of its values are `None`.

        The id names the shown message that has it, or else the newest. Returns False if none has.
        """

    @abc.abstractmethod
    async def feedback(
        self,
        limit: int,
        after: Feedback | None = None,
        *,
        chat_id: str | None = None,
        user_id: str | None = None,
        since: int = 0,
    ) -> list[Feedback]:
        """List feedback by rising `(chat_id, position, user_id)`, starting above `after`."""
