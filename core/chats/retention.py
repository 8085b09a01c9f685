"""The part of the store port that exports and erases a user's data, and purges old chats."""

import abc
from collections.abc import Collection, Sequence

import attrs

from ..runs.record import RunRecord
from .catalog import ChatSummary, Feedback
from .chat import StoredMessage


@attrs.frozen(kw_only=True)
class UserRecords:
    """What one chat holds of one user."""

    chat: ChatSummary
    title_author: str | None
    messages: Sequence[StoredMessage]
    """In order, and shown or not: the user's own, and the answers in which they decided a call."""
    hidden: Collection[int]
    """The positions of those messages that are not shown."""
    waiting: Sequence[RunRecord]
    """The user's queued, blocked and scheduled runs, with their commands."""
    feedback: Sequence[Feedback]


@attrs.frozen
class Erasure:
    """The ids of the chats that an erasure changed, and of those that it had to leave."""

    changed: Collection[str]
    busy: Collection[str]


class Retention(abc.ABC):
    """Reads and erases data across chats. Each chat is erased in a transaction of its own."""

    @abc.abstractmethod
    async def chats_of(self, user_id: str, limit: int, after: str = "") -> list[str]:
        """List the rising ids above `after` of the chats that may hold anything of a user."""

    @abc.abstractmethod
    async def records_of(self, user_id: str, chat_id: str) -> UserRecords | None:
        """Return what a chat holds of a user, or `None` if it is deleted or does not exist."""

    @abc.abstractmethod
    async def runs_of(self, user_id: str) -> list[RunRecord]:
        """List the runs that have not ended, and are a user's or go on with an answer of theirs."""

    @abc.abstractmethod
    async def erase_user(self, user_id: str) -> Erasure:
        """Erase a user from every chat, apart from those in which one of `runs_of` is live.

        A chat that they own and nobody else wrote in is deleted, and then has no owner. Any other
        gets a new version. It loses their runs, feedback, membership and title, and the feedback on
        their messages. Those messages become `erasure.blank`, and the others `erasure.without`
        them, as does the answer of a live run when that is saved. If they owned it, its owner
        becomes an id that no user has.
        """

    @abc.abstractmethod
    async def purge(self, before: int) -> list[str]:
        """Delete the chats last updated before this time that have no live or queued run.

        Returns their ids.
        """
