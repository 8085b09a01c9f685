"""The store port: a chat's history, and who owns its run.

A chat has a version, which rises with each `commit`, `finish` and `delete`. It has at most one live
run. That run's answer is stored as it was at the start, the journal has what was written since, and
`finish` replaces the answer. Every write of a run shows its `Lease`, so a node that was replaced
cannot overwrite its successor.
"""

import abc
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Self

import attrs

from ..protocol import codec
from ..protocol.codec import JsonObject
from ..protocol.messages import Message

JOURNAL_KEPT = 60
"""For how many seconds an ended run's journal stays, for viewers on other nodes."""


@attrs.frozen
class StoredMessage:
    """A message as JSON. `body` is what clients get, and `notes` is what they never get."""

    id: str
    role: str
    author: str | None
    body: bytes = attrs.field(repr=False)
    notes: bytes = attrs.field(repr=False)

    @classmethod
    def of(cls, message: Message) -> Self:
        """Encode a message."""
        body, notes = codec.dumps(message.to_wire()), codec.dumps(message.notes)
        return cls(message.id, message.role, message.author, body, notes)

    def decode(self) -> Message:
        """Give the message back."""
        return Message.from_wire(codec.loads(self.body), self.author, codec.loads(self.notes))


@attrs.frozen
class RunInfo:
    """Which run writes which message, for whom. `key` tells a repeat of its request."""

    id: str
    message_id: str
    user: str
    key: str = ""


@attrs.frozen
class RunState:
    """A chat's latest run. It is `orphaned` if it has not ended and its owner is gone."""

    info: RunInfo
    status: Literal["live", "orphaned", "ended"]
    seconds_since_end: float = 0


@attrs.frozen
class Lease:
    """The right to write for a run. Each new owner has a higher fence."""

    chat_id: str
    run_id: str
    fence: int


@attrs.frozen
class Chat:
    """A consistent view of a chat. One that was never stored has version 0 and no owner."""

    id: str
    version: int = 0
    owner: str | None = None
    deleted: bool = False
    run: RunState | None = None
    messages: Sequence[StoredMessage] = ()
    """Those that are not hidden, in order, with the live run's answer as it began."""
    hidden_ids: Collection[str] = ()

    @property
    def live_run(self) -> RunInfo | None:
        """The run that has not ended, if there is one."""
        return self.run.info if self.run and self.run.status != "ended" else None


@attrs.frozen(kw_only=True)
class Change:
    """What a request does to a chat at `version`, in this order.

    It hides the message `hide_from` and all after it, replaces the one with the id of `revised`,
    appends `added`, and begins `run`. `owner` and `title` count only for a new chat.
    """

    chat_id: str
    version: int
    owner: str
    title: str = ""
    hide_from: str | None = None
    revised: StoredMessage | None = None
    added: Sequence[StoredMessage] = ()
    run: RunInfo | None = None


@attrs.frozen
class JournalEntry:
    """Some lines of a run's journal. `end` counts the run's lines up to and with these."""

    run_id: str
    end: int
    lines: Sequence[bytes]


@attrs.frozen
class ChatSummary:
    """A chat in a list. Times are milliseconds since 1970."""

    id: str
    title: str
    created_at: int
    updated_at: int

    def to_wire(self) -> JsonObject:
        """Give the form that clients get."""
        times = {"createdAt": self.created_at, "updatedAt": self.updated_at}
        return {"id": self.id, "title": self.title, **times}


class Store(abc.ABC):
    """Keeps chats. Each call is atomic and durable, has a deadline, and never blocks the loop.

    A call that cannot be done raises `Unavailable`. It has then changed nothing, or everything if
    only the database's answer was lost. `StoreContract` in `manywire.core.chats.contract` tests
    what is promised here.
    """

    is_shared: bool = False
    """Whether nodes on several machines can use it at once."""

    @abc.abstractmethod
    def open(self) -> AbstractAsyncContextManager[object]:
        """Connect and migrate, for the length of a block. Each opening is one node.

        Runs that it has not finished when it closes or dies are orphaned within ten seconds.
        """

    @abc.abstractmethod
    async def load(self, chat_id: str, *, messages: bool = True) -> Chat:
        """Read a chat, with or without its messages."""

    @abc.abstractmethod
    async def versions(self, chat_ids: Collection[str]) -> Mapping[str, int]:
        """Give the version of each of these chats that exists."""

    @abc.abstractmethod
    async def commit(self, change: Change) -> bool:
        """Make a change, or give False if the chat has another version, a live run or is deleted.

        This node owns the new run, with the chat's new version as its fence.
        """

    @abc.abstractmethod
    async def checkpoint(
        self, leases: Sequence[Lease], entries: Sequence[JournalEntry]
    ) -> Mapping[str, Literal["stop", "lost"]]:
        """Renew leases and add their runs' entries. An entry that is there already is skipped.

        The result names, by id, the runs that were asked to stop and those whose lease is lost.
        """

    @abc.abstractmethod
    async def finish(
        self, lease: Lease, message: StoredMessage, entries: Sequence[JournalEntry]
    ) -> bool:
        """Save a run's answer and last entries and end it, or give False if the lease is lost.

        A second call with the lease that ended the run gives True and changes nothing.
        """

    @abc.abstractmethod
    async def take_over(self, chat_id: str, run_id: str) -> Lease | None:
        """Become the owner of an orphaned run, or give `None` if it is not one."""

    @abc.abstractmethod
    async def journal(self, run_id: str, position: int = 0) -> list[bytes]:
        """Give a run's lines after the first `position`."""

    @abc.abstractmethod
    async def request_stop(self, run_id: str) -> None:
        """Have the owner's next `checkpoint` say that this run should stop."""

    @abc.abstractmethod
    async def list_chats(
        self, owner: str, limit: int, after: tuple[int, str] | None = None
    ) -> list[ChatSummary]:
        """List a user's chats by falling `(updated_at, id)`, starting below `after`."""

    @abc.abstractmethod
    async def delete(self, chat_id: str) -> None:
        """Erase a chat's messages, title, runs and journals. Its id stays taken."""

    @abc.abstractmethod
    async def sweep(self) -> None:
        """Drop the runs that ended more than `JOURNAL_KEPT` seconds ago, with their journals."""
