"""The store's logic, once for every SQL database.

Each call is a synchronous transaction, which a `Lane` runs off the event loop. Statements take `?`
parameters, and the marks in braces that `Dialect` lists.

No two writers wait in a circle: a chat's row is locked before its runs' rows, a checkpoint locks
runs alone and in the order of their ids, and a sweep waits for nobody.
"""

import abc
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from typing import Literal, TypeVar

import anyio.to_thread
import attrs

from ...core.chats.store import (
    JOURNAL_KEPT,
    Change,
    Chat,
    ChatSummary,
    JournalEntry,
    Lease,
    RunInfo,
    RunState,
    Store,
    StoredMessage,
)
from ...core.engine.tasks import background
from ...core.protocol.messages import new_id
from .lane import Lane
from .session import Row, Session, in_batches, insert, marks, select_in

T = TypeVar("T")
LEASE_MS = 10_000
_RENEW_BELOW_MS = 9_000
_SWEPT_AT_ONCE = 200


@attrs.frozen(kw_only=True)
class Lanes:
    """Where a store's transactions run. One lane may have several roles."""

    reads: Lane
    writes: Lane
    checkpoints: Lane
    """Leases must not run out behind a queue of other writes."""
    others: Sequence[Lane] = ()


class SqlStore(Store):
    """Chats in four tables. `schema.py` has them."""

    node: str
    """Names this opening of the store as the owner of runs."""
    _lanes: Lanes

    @abc.abstractmethod
    def connect(self, stack: ExitStack, create: bool) -> Lanes:
        """Connect and migrate, in a thread. What is put on `stack` is closed with the store."""

    @asynccontextmanager
    async def open(self, *, create: bool = True) -> AsyncGenerator[None]:
        """Open the store. Without `create`, a database that holds none raises `UsageError`."""
        self.node = new_id()
        with ExitStack() as stack:
            self._lanes = made = await anyio.to_thread.run_sync(self.connect, stack, create)
            async with background() as tasks:
                lanes = {made.reads, made.writes, made.checkpoints, *made.others}
                for lane in lanes:
                    for worker in lane.workers:
                        tasks.start_soon(lane.serve, worker)
                try:
                    yield
                finally:
                    for lane in lanes:
                        lane.close()

    async def read(self, work: Callable[[Session], T]) -> T:
        """Run `work` on one snapshot. Raises `Unavailable` if the database fails."""
        return await self._lanes.reads.run(work)

    async def write(self, work: Callable[[Session], T]) -> T:
        """Run `work` in a transaction. It may be run again after a rollback."""
        return await self._lanes.writes.run(work)

    def is_alive(self, node: str, lease_left: int) -> bool:
        """Say whether a run's owner is still there, given the milliseconds left of its lease."""
        return lease_left > 0

    async def load(self, chat_id: str, *, messages: bool = True) -> Chat:
        def work(db: Session) -> Chat:
            found = db.rows(
                """SELECT c.version, c.owner, c.deleted,
                    r.id, r.message_id, r.user_id, r.request_key,
                    r.node, r.expires_at - {now}, {now} - r.ended_at
                FROM {p}chats c LEFT JOIN {p}runs r ON r.id = c.run_id WHERE c.id = ?""",
                [chat_id],
            )
            if not found:
                return Chat(chat_id)
            version, owner, deleted, *run = found[0]
            shown, hidden = _messages(db, chat_id) if messages else ((), ())
            return Chat(chat_id, version, owner, bool(deleted), self._state(run), shown, hidden)

        return await self.read(work)

    async def versions(self, chat_ids: Collection[str]) -> Mapping[str, int]:
        query = "SELECT id, version FROM {p}chats WHERE id IN {list}"
        return await self.read(lambda db: dict(select_in(db, query, list(chat_ids), values=2)))

    async def commit(self, change: Change) -> bool:
        chat_id, run = change.chat_id, change.run

        def work(db: Session) -> bool:
            if (length := _advance_chat(db, change)) is None:
                return False
            if change.hide_from is not None:
                db.count(
                    """UPDATE {p}messages SET hidden = 1 WHERE chat_id = ? AND hidden = 0
                    AND position >= (SELECT position FROM {p}messages
                        WHERE chat_id = ? AND id = ? AND hidden = 0)""",
                    [chat_id, chat_id, change.hide_from],
                )
            if change.revised:
                _revise(db, chat_id, change.revised)
            rows = [
                (chat_id, position, m.id, m.role, m.author, m.body, m.notes)
                for position, m in enumerate(change.added, length - len(change.added))
            ]
            insert(db, "{p}messages (chat_id, position, id, role, author, body, notes)", rows)
            if run:
                owner = (self.node, change.version + 1, LEASE_MS)
                db.count(
                    """INSERT INTO {p}runs
                    (id, chat_id, message_id, user_id, request_key, node, fence, expires_at)
                    VALUES (?, ?, ?, ?, ?, ?, ?, {now} + ?)""",
                    [run.id, chat_id, run.message_id, run.user, run.key, *owner],
                )
            return True

        return await self.write(work)

    async def checkpoint(
        self, leases: Sequence[Lease], entries: Sequence[JournalEntry]
    ) -> Mapping[str, Literal["stop", "lost"]]:
        def work(db: Session) -> dict[str, Literal["stop", "lost"]]:
            query = """SELECT id, fence, stop_requested, expires_at - {now} FROM {p}runs
                WHERE id IN {list} AND ended_at IS NULL ORDER BY id {lock}"""
            fences = {lease.run_id: lease.fence for lease in leases}
            found = select_in(db, query, sorted(fences), values=4)
            held = {run: (stop, left) for run, fence, stop, left in found if fences[run] == fence}
            due = [run for run, (_, left) in held.items() if left < _RENEW_BELOW_MS]
            for batch in in_batches(due):
                renew = "UPDATE {p}runs SET expires_at = {now} + ? WHERE id IN "
                db.count(renew + marks(batch), [LEASE_MS, *batch])
            _append(db, [entry for entry in entries if entry.run_id in held])
            return {
                run: "stop" if run in held else "lost"
                for run in fences
                if run not in held or held[run][0]
            }

        return await self._lanes.checkpoints.run(work)

    async def finish(
        self, lease: Lease, message: StoredMessage, entries: Sequence[JournalEntry]
    ) -> bool:
        def work(db: Session) -> bool:
            db.lock("SELECT 1 FROM {p}chats WHERE id = ? {lock}", [lease.chat_id])
            if not db.count(
                """UPDATE {p}runs SET ended_at = {now}
                WHERE id = ? AND fence = ? AND ended_at IS NULL""",
                [lease.run_id, lease.fence],
            ):
                query = "SELECT 1 FROM {p}runs WHERE id = ? AND fence = ?"
                return bool(db.rows(query, [lease.run_id, lease.fence]))
            db.count(
                """UPDATE {p}chats SET version = version + 1, is_busy = 0, updated_at = {now}
                WHERE id = ?""",
                [lease.chat_id],
            )
            _revise(db, lease.chat_id, message)
            _append(db, entries)
            return True

        return await self.write(work)

    async def take_over(self, chat_id: str, run_id: str) -> Lease | None:
        def work(db: Session) -> Lease | None:
            for node, left, fence in db.rows(
                """SELECT node, expires_at - {now}, fence FROM {p}runs
                WHERE id = ? AND ended_at IS NULL {lock}""",
                [run_id],
            ):
                if not self.is_alive(node, left):
                    db.count(
                        """UPDATE {p}runs SET node = ?, fence = ?, expires_at = {now} + ?
                        WHERE id = ?""",
                        [self.node, fence + 1, LEASE_MS, run_id],
                    )
                    return Lease(chat_id, run_id, fence + 1)
            return None

        return await self.write(work)

    async def journal(self, run_id: str, position: int = 0) -> list[bytes]:
        query = """SELECT line_count, lines FROM {p}journal
            WHERE run_id = ? AND line_count > ? ORDER BY line_count"""
        rows = await self.read(lambda db: db.many(query, [run_id, position], values=1, blobs=1))
        lines = [line for _, text in rows for line in text.split(b"\n")]
        return lines[position - rows[-1][0] :] if rows else []

    async def request_stop(self, run_id: str) -> None:
        query = "UPDATE {p}runs SET stop_requested = 1 WHERE id = ?"
        await self.write(lambda db: db.count(query, [run_id]))

    async def list_chats(
        self, owner: str, limit: int, after: tuple[int, str] | None = None
    ) -> list[ChatSummary]:
        query = """SELECT id, title, created_at, updated_at FROM {p}chats
            WHERE owner = ? AND deleted = 0 AND (updated_at, id) < (?, ?)
            ORDER BY updated_at DESC, id DESC LIMIT ?"""
        parameters = [owner, *(after or (2**62, "")), limit]
        rows = await self.read(lambda db: db.many(query, parameters, values=4))
        return [ChatSummary(*row) for row in rows]

    async def delete(self, chat_id: str) -> None:
        def work(db: Session) -> None:
            if db.count(
                """UPDATE {p}chats SET deleted = 1, title = '', run_id = NULL, is_busy = 0,
                version = version + 1 WHERE id = ?""",
                [chat_id],
            ):
                db.count("DELETE FROM {p}messages WHERE chat_id = ?", [chat_id])
                db.count("DELETE FROM {p}runs WHERE chat_id = ?", [chat_id])

        await self.write(work)

    async def sweep(self) -> None:
        query = """DELETE FROM {p}runs WHERE id IN (
            SELECT id FROM {p}runs WHERE ended_at < {now} - ? LIMIT ? {skip_locked})"""
        parameters = [JOURNAL_KEPT * 1000, _SWEPT_AT_ONCE]
        while await self.write(lambda db: db.count(query, parameters)) == _SWEPT_AT_ONCE:
            pass

    def _state(self, row: Row) -> RunState | None:
        run_id, message_id, user, key, node, lease_left, since_end = row
        if run_id is None:
            return None
        info = RunInfo(run_id, message_id, user, key)
        if since_end is not None:
            return RunState(info, "ended", since_end / 1000)
        return RunState(info, "live" if self.is_alive(node, lease_left) else "orphaned")


def _advance_chat(db: Session, change: Change) -> int | None:
    """Claim the chat's next version. Gives how many message positions are then taken."""
    run_id, added = change.run and change.run.id, len(change.added)
    if change.version == 0:
        created = db.count(
            """INSERT INTO {p}chats
            (id, owner, title, version, length, run_id, is_busy, created_at, updated_at)
            VALUES (?, ?, ?, 1, ?, ?, ?, {now}, {now}) ON CONFLICT DO NOTHING""",
            [change.chat_id, change.owner, change.title, added, run_id, int(bool(run_id))],
        )
        return added if created else None
    updated = db.count(
        """UPDATE {p}chats SET version = version + 1, length = length + ?, is_busy = ?,
        run_id = COALESCE(?, run_id), updated_at = {now}
        WHERE id = ? AND version = ? AND is_busy = 0 AND deleted = 0""",
        [added, int(bool(run_id)), run_id, change.chat_id, change.version],
    )
    query = "SELECT length FROM {p}chats WHERE id = ?"
    return db.rows(query, [change.chat_id])[0][0] if updated else None


def _messages(db: Session, chat_id: str) -> tuple[list[StoredMessage], set[str]]:
    rows = db.many(
        """SELECT hidden, id, role, author,
            CASE WHEN hidden = 0 THEN body ELSE '' END, CASE WHEN hidden = 0 THEN notes ELSE '' END
        FROM {p}messages WHERE chat_id = ? ORDER BY position""",
        [chat_id],
        values=4,
        blobs=2,
    )
    shown = [StoredMessage(*row[1:]) for row in rows if not row[0]]
    return shown, {row[1] for row in rows if row[0]}


def _revise(db: Session, chat_id: str, message: StoredMessage) -> None:
    db.count(
        """UPDATE {p}messages SET body = ?, notes = ? WHERE chat_id = ? AND position = (
            SELECT position FROM {p}messages WHERE chat_id = ? AND id = ? AND hidden = 0
            ORDER BY position DESC LIMIT 1)""",
        [message.body, message.notes, chat_id, chat_id, message.id],
    )


def _append(db: Session, entries: Sequence[JournalEntry]) -> None:
    rows = [(entry.run_id, entry.end, b"\n".join(entry.lines)) for entry in entries]
    insert(db, "{p}journal (run_id, line_count, lines)", rows)
