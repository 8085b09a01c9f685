"""Chats in a SQLite file, or in memory."""

import functools
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    closing,
    nullcontext,
)
from pathlib import Path

import anyio
import anyio.to_thread

from ...core.protocol.errors import Unavailable, UsageError
from .erasing import Eraser
from .lane import Job, Lane, StoreFailed
from .liveness import hold_lock, is_locked
from .reserve import Reserve
from .schema import check_is_store, migrate
from .session import Dialect, Session
from .sql import Lanes, SqlStore
from .write_lock import WriteLock, create_private

_DIALECT = Dialect(
    name="sqlite",
    p="manywire_",
    now="CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    lock="",
    skip_locked="",
    text="TEXT",
    blob="BLOB",
    clustered="WITHOUT ROWID",
    parameter="?",
    tables="SELECT name FROM sqlite_master",
)
_OLDEST_VERSION = (3, 30, 0)
"""The first with `FILTER` on aggregate functions."""
_BUSY_TIMEOUT = 5
_BEGIN = ("BEGIN",)
_BEGIN_WRITE = ("BEGIN IMMEDIATE", "SELECT 1 FROM sqlite_master LIMIT 0")
"""The SELECT renews the schema. After another connection's VACUUM, a trigger finds no table."""
_JOBS_A_COMMIT = 256
# A quota or a limit on file size shows as a failed write.
_NO_ROOM_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


class _NoRoom(StoreFailed):
    """A write failed in the way that it does on a full disk."""


class MemoryStore(SqlStore):
    """Keeps chats until it is closed. It is SQLite with no file, so it behaves the same."""

    is_persistent = False

    def connect(self, stack: ExitStack, create: bool) -> Lanes:
        connection = _open_connection(":memory:", stack)
        _migrate(connection, create)
        lane = _lane(connection, _BEGIN)
        return Lanes(reads=lane, writes=lane, checkpoints=lane)


class SQLiteStore(SqlStore):
    """Keeps chats in a file that only its user can read. Processes on one machine may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._locks = self.path.with_name(f"{self.path.name}-nodes")
        self._eraser = Eraser(self.path)
        self._reserve = Reserve(self.path)

    def connect(self, stack: ExitStack, create: bool) -> Lanes:
        if not create and not self.path.exists():
            raise UsageError(f"There is no store at {self.path}.")
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            create_private(self.path)  # SQLite gives its other files this one's mode.
            if self._reserve.is_disk_full():
                self._reserve.release()
            writer = _open_connection(self.path, stack)
            if not create:  # Another program's database must not get a lock file beside it.
                check_is_store(Session(writer, _DIALECT))
            lock = stack.enter_context(closing(WriteLock(self.path, _BUSY_TIMEOUT)))
            with lock:
                _migrate(writer, create)
                _use_wal(writer)
            stack.enter_context(hold_lock(self._locks, self.node))
            reads = _lane(_open_connection(self.path, stack), _BEGIN)
        except FileExistsError as error:
            cause = f"{error.filename} is not a folder"
            raise UsageError(f"Cannot use {self.path} as a SQLite store: {cause}.") from error
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"Cannot use {self.path} as a SQLite store: {error}") from error
        self._eraser.open(self.node, lambda node: is_locked(self._locks / node))
        stack.callback(self._eraser.close)
        if create:
            self._reserve.refill()
        writes = _lane(writer, _BEGIN_WRITE, lock)
        return Lanes(reads=reads, writes=writes, checkpoints=writes)

    def is_alive(self, node: str, idle_ms: int) -> bool:
        if node == self.node:
            return super().is_alive(node, idle_ms)
        return is_locked(self._locks / node)

    async def check(self) -> None:
        await super().check()
        # A small write may still fit in the log's file when a chat's turn would not.
        if await anyio.to_thread.run_sync(self._reserve.is_disk_full):
            raise Unavailable("The store's disk is full.")

    async def delete(self, chat_id: str) -> None:
        await self._erasing(functools.partial(super().delete, chat_id))

    async def remove_contents(self, content_ids: Sequence[str]) -> None:
        await self._erasing(functools.partial(super().remove_contents, content_ids))

    def erasing(self) -> AbstractAsyncContextManager[None]:
        return self._eraser.deleting(is_urgent=True)

    async def sweep(self) -> None:
        await super().sweep()
        await self._eraser.catch_up()
        await anyio.to_thread.run_sync(self._reserve.refill)

    async def _erasing(self, delete: Callable[[], Awaitable[object]]) -> None:
        """Carry out a deletion, also on a full disk, and clear the files of what it deleted."""
        with anyio.CancelScope(shield=True):  # A cancelled write is still done.
            async with self._eraser.deleting():
                try:
                    await delete()
                except _NoRoom:
                    await self._delete_from_full_disk(delete)

    async def _delete_from_full_disk(self, delete: Callable[[], Awaitable[object]]) -> None:
        await anyio.to_thread.run_sync(self._reserve.release)
        await anyio.to_thread.run_sync(self._eraser.shrink_log)
        try:
            await delete()
        except _NoRoom as error:
            raise StoreFailed(
                "The store's disk is full, and deleting a chat takes about as much free space as "
                "the chat holds. Free that much on the disk, and delete it again.",
                error.cause,
            ) from None


def _open_connection(path: Path | str, stack: ExitStack) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        raise UsageError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and manywire needs 3.30 or later. "
            "Use a Python with a newer one, or a PostgreSQL store."
        )
    connection = sqlite3.connect(
        path, timeout=_BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
    )
    stack.callback(connection.close)
    connection.executescript(
        """PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
        PRAGMA journal_size_limit = 67108864"""
    )
    return connection


def _migrate(connection: sqlite3.Connection, create: bool) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        migrate(Session(connection, _DIALECT), create=create)


def _use_wal(connection: sqlite3.Connection) -> None:
    # This statement does not wait for a process that is starting at the same moment.
    deadline = time.monotonic() + _BUSY_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _lane(
    connection: sqlite3.Connection, begin: Sequence[str], lock: WriteLock | None = None
) -> Lane:
    run = functools.partial(_run_batch, connection, begin, lock or nullcontext())
    return Lane([run], _JOBS_A_COMMIT)


def _run_batch(
    connection: sqlite3.Connection,
    begin: Sequence[str],
    lock: AbstractContextManager[None],
    jobs: list[Job],
) -> None:
    """Run jobs in one transaction, since it is the commit that takes time."""
    session, began = Session(connection, _DIALECT), False
    try:
        with lock, connection:
            for statement in begin:
                connection.execute(statement)
            began = True
            for job in jobs:
                job.result = job.work(session)
        return
    except Exception as error:
        if not began or len(jobs) == 1:
            if isinstance(error, sqlite3.Error):
                is_full = getattr(error, "sqlite_errorcode", None) in _NO_ROOM_CODES
                kind = _NoRoom if is_full else StoreFailed
                raise kind(f"The store failed: {error}.", str(error)) from None
            raise
    # One job's failure must not be the others'.
    for job in jobs:
        try:
            _run_batch(connection, begin, lock, [job])
        except Exception as error:
            job.error = error
