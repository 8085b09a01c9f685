"""The store's logic, once for every SQL database.

Each call is a synchronous transaction, which a `Lane` runs off the event loop. The statements are
in the `_rows` modules. They take `?` parameters, and the marks in braces of `Dialect`.

No two writers wait in a circle: a chat's row is locked before its runs' rows, a writer that
locks runs alone does so in the order of their ids, and a sweep waits for nobody.
"""

import abc
import secrets
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import TypeVar

import anyio.to_thread
import attrs

from ...core.chats.chat import Change, Chat, Span, StoredMessage, TreeNode
from ...core.chats.store import JOURNAL_KEPT, Finished, Store, Verdict
from ...core.chats.usage_log import CallReport
from ...core.engine.metrics import STORE_TIME
from ...core.engine.tasks import background
from ...core.protocol.messages import new_id
from ...core.runs.record import InboxEntry, JournalEntry, Lease, RunRecord
from . import chat_rows, message_rows, run_rows, sql_usage, user_rows
from .indexing import Indexer
from .lane import Lane
from .session import Session, insert, select_in
from .sql_catalog import SqlCatalog
from .sql_files import SqlFiles
from .sql_retention import SqlRetention
from .sql_usage import SqlUsage

T = TypeVar("T")
LEASE_MS = 10_000
_SWEPT_AT_ONCE = 200


@attrs.frozen(kw_only=True)
class Lanes:
    """Where a store's transactions run. One lane may have several roles."""

    reads: Lane
    writes: Lane
    checkpoints: Lane
    """Leases must not run out behind a queue of other writes."""
    others: Sequence[Lane] = ()


class SqlStore(SqlCatalog, SqlRetention, SqlUsage, SqlFiles, Store):
    """Chats in the tables of `schema.py`."""

    node: str
    """Names this opening of the store as the owner of runs."""
    _lanes: Lanes

    @abc.abstractmethod
    def connect(self, stack: ExitStack, create: bool) -> Lanes:
        """Connect and migrate, in a thread. What is put on `stack` is closed with the store."""

    @asynccontextmanager
    async def open(self, *, create: bool = True) -> AsyncGenerator[None]:
        """Open the store. Without `create`, a database that holds none raises `UsageError`."""
        self.node, self.indexer = new_id(), Indexer(self)
        with ExitStack() as stack:
            self._lanes = made = await anyio.to_thread.run_sync(self.connect, stack, create)
            async with background() as tasks:
                lanes = {made.reads, made.writes, made.checkpoints, *made.others}
                for lane in lanes:
                    lane.start()
                    tasks.start_soon(lane.until_closed)
                tasks.start_soon(self.indexer.serve)
                try:
                    yield
                finally:
                    for lane in lanes:
                        lane.close()

    async def read(self, work: Callable[[Session], T]) -> T:
        with STORE_TIME.timing("read"):
            return await self._lanes.reads.run(work)

    async def write(self, work: Callable[[Session], T]) -> T:
        try:
            with STORE_TIME.timing("write"):
                return await self._lanes.writes.run(work)
        finally:
            self.indexer.wake()

    def is_alive(self, node: str, idle_ms: int) -> bool:
        return idle_ms < LEASE_MS

    async def check(self) -> None:
        await self.write(lambda db: db.count("UPDATE {p}schema SET version = version"))

    async def secret(self) -> bytes:
        def work(db: Session) -> bytes:
            insert(db, "{p}secret (id, value)", [(1, secrets.token_bytes(32))])
            return bytes(db.rows("SELECT value FROM {p}secret")[0][0])

        return await self.write(work)

    async def load(self, chat_id: str, span: Span | None = None) -> Chat:
        return await self.read(lambda db: chat_rows.load(db, chat_id, self.is_alive, span))

    async def outline(self, chat_id: str, since: int = 0) -> list[TreeNode]:
        return await self.read(lambda db: message_rows.outline(db, chat_id, since))

    async def siblings(self, chat_id: str, message_id: str) -> list[TreeNode]:
        return await self.read(lambda db: message_rows.siblings(db, chat_id, message_id))

    async def read_messages(self, chat_id: str, positions: Sequence[int]) -> list[StoredMessage]:
        return await self.read(lambda db: message_rows.at(db, chat_id, positions))

    async def versions(self, chat_ids: Collection[str]) -> Mapping[str, int]:
        query = "SELECT id, version FROM {p}chats WHERE id IN {list}"
        return await self.read(lambda db: dict(select_in(db, query, list(chat_ids))))

    async def commit(self, change: Change) -> bool:
        def work(db: Session) -> bool:
            if not chat_rows.apply(db, change):
                return False
            if change.unblocks:
                run_rows.unblock(db, change.chat_id)
            run_rows.post(db, change.inbox)
            if change.run:
                run_rows.save(db, change.run, self.node)
            run_rows.append(db, change.journal)
            return True

        return await self.write(work)

    async def checkpoint(
        self,
        leases: Sequence[Lease],
        entries: Sequence[JournalEntry],
        calls: Sequence[CallReport] = (),
    ) -> Mapping[str, Verdict]:
        def work(db: Session) -> dict[str, Verdict]:
            inboxes = run_rows.renew(db, leases)
            run_rows.append(db, [entry for entry in entries if entry.run_id in inboxes])
            sql_usage.save(db, calls)
            verdicts: dict[str, Verdict] = {run: entry for run, entry in inboxes.items() if entry}
            verdicts.update(
                (lease.run_id, "lost") for lease in leases if lease.run_id not in inboxes
            )
            return verdicts

        with STORE_TIME.timing("checkpoint"):
            return await self._lanes.checkpoints.run(work)

    async def finish(
        self,
        lease: Lease,
        message: StoredMessage,
        entries: Sequence[JournalEntry],
        pauses: bool,
        discards: bool = False,
        calls: Sequence[CallReport] = (),
    ) -> Finished:
        def work(db: Session) -> Finished:
            db.lock("SELECT 1 FROM {p}chats WHERE id = ? {lock}", [lease.chat_id])
            if has_ended := run_rows.end(db, lease, entries, pauses):
                answer = user_rows.without_erased(db, lease, message)
                chat_rows.save_answer(db, lease.chat_id, answer, discards)
            sql_usage.save(db, calls)
            if not (has_ended or run_rows.has_fence(db, lease)):
                return "lost"
            return "queued" if run_rows.has_queue(db, lease.chat_id) else "idle"

        return await self.write(work)

    async def release(self, leases: Sequence[Lease]) -> None:
        await self.write(lambda db: run_rows.release(db, leases))

    async def take_over(self, run: RunRecord) -> Lease | None:
        return await self.write(lambda db: run_rows.take_over(db, run, self.node, self.is_alive))

    async def available_runs(self, agents: Collection[str], limit: int) -> list[RunRecord]:
        return await self.read(lambda db: run_rows.available(db, agents, limit, self.is_alive))

    async def count_queued(self) -> int:
        return await self.read(run_rows.count_queued)

    async def journal(
        self, run_id: str, after: tuple[int, int] = (0, 0), *, private: bool = False
    ) -> list[JournalEntry] | None:
        return await self.read(lambda db: run_rows.journal(db, run_id, after, private))

    async def post(self, entries: Mapping[str, InboxEntry]) -> None:
        await self.write(lambda db: run_rows.post(db, entries))

    async def delete(self, chat_id: str) -> None:
        await self.write(lambda db: chat_rows.delete(db, chat_id))

    async def sweep(self) -> None:
        query = """DELETE FROM {p}runs WHERE id IN (
            SELECT id FROM {p}runs WHERE ended_at < {now} - ? LIMIT ? {skip_locked})"""
        parameters = [JOURNAL_KEPT * 1000, _SWEPT_AT_ONCE]
        while await self.write(lambda db: db.count(query, parameters)) == _SWEPT_AT_ONCE:
            pass
