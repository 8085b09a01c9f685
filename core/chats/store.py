"""The store port: a chat's history and its runs.

A chat has a version, which rises with each `commit`, `finish` and `delete`. It has at most one live
run, and any number that wait. The live run's answer is stored as it was at the start, the journal
has what was written since, and `finish` replaces the answer. Every write of a run shows its
`Lease`, so a node that was replaced cannot overwrite its successor.
"""

import abc
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Self

import attrs

from ..protocol import codec
from ..protocol.codec import JsonObject
from ..protocol.messages import Message
from ..runs.record import InboxEntry, JournalEntry, Lease, RunRecord
from .file_store import FileStore

JOURNAL_KEPT = 60
"""For how many seconds an ended run and its journal stay, for viewers on other nodes."""

Verdict = InboxEntry | Literal["lost"]
"""What a checkpoint says of a run: its inbox entry, or that its lease is lost."""

Finished = Literal["idle", "queued", "lost"]
"""What is left when a run has ended: nothing to start, a queued run, or a lease that was lost."""


@attrs.frozen
class StoredMessage:
    """A message as JSON. Clients get `body` and nothing else.

    `request_body` is the `ctx.body` of an answer, kept for as long as the answer may go on.
    """

    id: str
    role: str
    author: str | None
    body: bytes = attrs.field(repr=False)
    notes: bytes = attrs.field(repr=False)
    request_body: bytes = attrs.field(default=b"", repr=False)

    @classmethod
    def of(cls, message: Message, request_body: bytes = b"") -> Self:
        """Encode a message."""
        body, notes = codec.dumps(message.to_wire()), codec.dumps(message.notes)
        return cls(message.id, message.role, message.author, body, notes, request_body)

    @property
    def size(self) -> int:
        """How many bytes it takes."""
        return len(self.body) + len(self.notes) + len(self.request_body)

    def decode(self) -> Message:
        """Return the message."""
        return Message.from_wire(codec.loads(self.body), self.author, codec.loads(self.notes))


@attrs.frozen(kw_only=True)
class Chat:
    """A consistent view of a chat. One that was never stored has version 0 and no owner."""

    id: str
    version: int = 0
    owner: str | None = None
    agent: str | None = None
    deleted: bool = False
    run: RunRecord | None = None
    """The run that started last, until it is swept."""
    queue: Sequence[RunRecord] = ()
    """The queued and blocked runs that are due: answers first, then as they became due."""
    messages: Sequence[StoredMessage] = ()
    """Those that are not hidden, in order, with the live run's answer as it began."""
    hidden_ids: Collection[str] = ()

    @property
    def live_run(self) -> RunRecord | None:
        """The run that has started and not ended, if there is one."""
        return self.run if self.run and self.run.state != "ended" else None

    @property
    def size(self) -> int:
        """How many bytes its messages take, with those that wait."""
        waiting = sum(len(run.command) + len(run.body) for run in self.queue)
        return waiting + sum(message.size for message in self.messages)


@attrs.frozen(kw_only=True)
class Change:
    """What a command does to a chat at `version`, in the order of these fields."""

    chat_id: str
    version: int
    run: RunRecord
    """A new run or one that waits, in its next state: `queued`, `running` or `ended`.

    Its user owns the chat if that is new, and its agent becomes the chat's.
    """
    title: str = ""
    """Used only for a new chat."""
    revised: StoredMessage | None = None
    """Replaces the message that has its id."""
    hide_from: str | None = None
    """The id of the first message to hide. All after it are hidden too."""
    added: Sequence[StoredMessage] = ()
    unblocks: bool = False
    """Whether the chat's blocked runs are queued again."""
    inbox: Mapping[str, InboxEntry] = attrs.field(factory=dict[str, InboxEntry])
    """Entries for the inboxes of the chat's other runs, by their ids."""
    journal: Sequence[JournalEntry] = ()


@attrs.frozen
class ChatSummary:
    """A chat in a list. Times are milliseconds since 1970."""

    id: str
    title: str
    created_at: int
    updated_at: int

    def to_wire(self) -> JsonObject:
        """Return the form that clients get."""
        times = {"createdAt": self.created_at, "updatedAt": self.updated_at}
        return {"id": self.id, "title": self.title, **times}


class Store(FileStore):
    """Keeps chats. Each call is atomic and durable, has a deadline, and never blocks the loop.

    A call that cannot be done raises `Unavailable`. It has then changed nothing, or everything if
    only the database's answer was lost. `StoreContract` in `manywire.core.chats.contract` tests
    what is promised here.
    """

    is_shared: bool = False
    """Whether nodes on several machines can use it at once."""
    is_persistent: bool = True
    """Whether it outlasts its process, so that a run can be handed over at shutdown."""

    @abc.abstractmethod
    def open(self) -> AbstractAsyncContextManager[object]:
        """Connect and migrate, for the length of a block. Each opening is one node.

        A lease that its node stops renewing, as when it closes or dies, is over in ten seconds.
        """

    @abc.abstractmethod
    async def check(self) -> None:
        """Return if the store can be written to, and otherwise raise `Unavailable`."""

    @abc.abstractmethod
    async def load(self, chat_id: str, *, messages: bool = True) -> Chat:
        """Read a chat, with or without its messages and the commands of its queue."""

    @abc.abstractmethod
    async def versions(self, chat_ids: Collection[str]) -> Mapping[str, int]:
        """Return the version of each of these chats that exists."""

    @abc.abstractmethod
    async def commit(self, change: Change) -> bool:
        """Make a change, or return False if the chat has another version or is deleted.

        While a run is live, only a change that queues a run is made. This node gets the lease of a
        run that starts, with fence 1, and of one that `is_reserved`, with fence 0.
        """

    @abc.abstractmethod
    async def checkpoint(
        self, leases: Sequence[Lease], entries: Sequence[JournalEntry]
    ) -> Mapping[str, Verdict]:
        """Renew leases and add their runs' entries. An entry that is there already is skipped.

        The result names, by id, the runs that have an inbox entry and those whose lease is lost.
        """

    @abc.abstractmethod
    async def finish(
        self, lease: Lease, message: StoredMessage, entries: Sequence[JournalEntry], pauses: bool
    ) -> Finished:
        """Save a run's answer and last entries, erase its private entries, and end it.

        If it `pauses` and its inbox is empty, the queued runs that are due are blocked, apart from
        answers. A second call with the lease that ended the run changes nothing.
        """

    @abc.abstractmethod
    async def release(self, leases: Sequence[Lease]) -> None:
        """Give up leases, so that any node can take their runs at once."""

    @abc.abstractmethod
    async def take_over(self, run: RunRecord) -> Lease | None:
        """Become the owner of an orphaned run, or return `None` if it is not one."""

    @abc.abstractmethod
    async def available_runs(self, agents: Collection[str], limit: int) -> list[RunRecord]:
        """List all orphaned runs, and up to `limit` queued ones that are due on idle chats.

        The queued ones are those of these agents and those told to stop, without their commands.
        """

    @abc.abstractmethod
    async def journal(
        self, run_id: str, after: tuple[int, int] = (0, 0), *, private: bool = False
    ) -> list[JournalEntry] | None:
        """Return a run's entries by `(fence, end)`, from above `after`, or `None` for no such run.

        Private entries are among them only with `private`.
        """

    @abc.abstractmethod
    async def post(self, entries: Mapping[str, InboxEntry]) -> None:
        """Put entries in runs' inboxes, by the runs' ids. An inbox holds one, and `stop` stays."""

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
