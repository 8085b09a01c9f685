"""The store port: a chat's history and its runs.

A chat has a version, which rises with each `commit`, `finish` and `delete`. It has at most one live
run, and any number that wait. The live run's answer is stored as it was at the start, the journal
has what was written since, and `finish` replaces the answer. Every write of a run shows its
`Lease`, so a node that was replaced cannot overwrite its successor.
"""

import abc
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal

from ..runs.record import InboxEntry, JournalEntry, Lease, RunRecord
from .catalog import Catalog
from .chat import Change, Chat, Span, StoredMessage, TreeNode
from .file_store import FileStore
from .retention import Retention
from .usage_log import CallReport, UsageLog

JOURNAL_KEPT = 60
"""For how many seconds an ended run and its journal stay, for viewers on other nodes."""

Verdict = InboxEntry | Literal["lost"]
"""What a checkpoint says of a run: its inbox entry, or that its lease is lost."""

Finished = Literal["idle", "queued", "lost"]
"""What is left when a run has ended: nothing to start, a queued run, or a lease that was lost."""


class Store(Catalog, Retention, UsageLog, FileStore):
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
    async def secret(self) -> bytes:
        """Return the store's 32 random bytes, which are made once and are the same on each node."""

    @abc.abstractmethod
    async def load(self, chat_id: str, span: Span | None = None) -> Chat:
        """Read a chat. Without a `span`, no message is read."""

    @abc.abstractmethod
    async def outline(self, chat_id: str, since: int = 0) -> list[TreeNode]:
        """List the places of a chat's messages from this position on, in order, shown or not."""

    @abc.abstractmethod
    async def siblings(self, chat_id: str, message_id: str) -> list[TreeNode]:
        """List in order the messages that share a parent with this one, which is among them.

        The id names the shown message that has it, or else the newest. If none has it, none are
        listed.
        """

    @abc.abstractmethod
    async def read_messages(self, chat_id: str, positions: Sequence[int]) -> list[StoredMessage]:
        """Read the messages at these rising positions, shown or not, without their `version`."""

    @abc.abstractmethod
    async def versions(self, chat_ids: Collection[str]) -> Mapping[str, int]:
        """Return the version of each of these chats that exists."""

    @abc.abstractmethod
    async def commit(self, change: Change) -> bool:
        """Make a change, or return False if the chat has another version or is deleted.

        While a run is live, it also returns False for a change that `needs_idle_chat`. This node
        gets the lease of a run that starts, with fence 1, and of one that `is_reserved`, with
        fence 0.
        """

    @abc.abstractmethod
    async def checkpoint(
        self,
        leases: Sequence[Lease],
        entries: Sequence[JournalEntry],
        calls: Sequence[CallReport] = (),
    ) -> Mapping[str, Verdict]:
        """Renew leases and add their runs' entries. An entry that is there already is skipped.

        The result names, by id, the runs that have an inbox entry and those whose lease is lost.
        The `calls` are stored whatever became of their runs' leases, here and in `finish`.
        """

    @abc.abstractmethod
    async def finish(
        self,
        lease: Lease,
        message: StoredMessage,
        entries: Sequence[JournalEntry],
        pauses: bool,
        discards: bool = False,
        calls: Sequence[CallReport] = (),
    ) -> Finished:
        """Save a run's answer and last entries, erase its private entries, and end it.

        The answer replaces the content of the message at its position. If the run `pauses` and its
        inbox is empty, the queued runs that are due are blocked, apart from answers.

        `discards` is given only for an answer that has other versions. It loses its request's
        body and becomes `DISCARDED`. The version that was hidden last is shown again with its
        followers, the last of which becomes the parent of a post that followed the answer.

        A second call with the lease that ended the run changes nothing.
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
    async def count_queued(self) -> int:
        """Count the queued runs that are due, on all chats. Blocked ones are not counted."""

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
    async def delete(self, chat_id: str) -> None:
        """Erase a chat's messages, title, runs and journals. Its id stays taken."""

    @abc.abstractmethod
    async def sweep(self) -> None:
        """Drop the runs that ended more than `JOURNAL_KEPT` seconds ago, with their journals."""
