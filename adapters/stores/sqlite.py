"""Chats in a SQLite file, or in memory."""

import functools
import os
import sqlite3
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.to_thread

from ...core.engine.log import logger
from ...core.engine.tasks import background
from ...core.protocol.errors import Unavailable, UsageError
from ...core.protocol.messages import new_id
from .lane import Job, Lane
from .liveness import hold_lock, is_locked
from .schema import migrate
from .session import Dialect, Session
from .sql import SqlStore

T = TypeVar("T")
_DIALECT = Dialect(
    p="manywire_",
    now="CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    lock="",
    blob="BLOB",
    parameter="?",
)
_BUSY_TIMEOUT = 5


class MemoryStore(SqlStore):
    """Keeps chats until it is closed. It is SQLite with no file, so it behaves the same."""

    def __init__(self) -> None:
        self._lanes: list[Lane] = []

    @asynccontextmanager
    async def open(self) -> AsyncGenerator[None]:
        self.node = new_id()
        with ExitStack() as stack:
            connections = await anyio.to_thread.run_sync(self._connect, stack)
            begins = zip(connections, ("BEGIN IMMEDIATE", "BEGIN"), strict=False)
            self._lanes = [Lane(functools.partial(_run_batch, *pair)) for pair in begins]
            async with background() as tasks:
                for lane in self._lanes:
                    tasks.start_soon(lane.serve)
                try:
                    yield
                finally:
                    for lane in self._lanes:
                        lane.close()

    async def read(self, work: Callable[[Session], T]) -> T:
        return await self._lanes[-1].run(work)

    async def write(self, work: Callable[[Session], T]) -> T:
        return await self._lanes[0].run(work)

    def is_alive(self, node: str, lease_left: int) -> bool:
        return node == self.node

    def _connect(self, stack: ExitStack) -> list[sqlite3.Connection]:
        """Give the connection that writes, and then one that reads if there can be two."""
        connection = _open_connection(":memory:", stack)
        _migrate(connection)
        return [connection]


class SQLiteStore(MemoryStore):
    """Keeps chats in a file that only its user can read. Processes on one machine may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self.path = Path(path).expanduser().resolve()
        self._locks = self.path.with_name(f"{self.path.name}-nodes")

    def is_alive(self, node: str, lease_left: int) -> bool:
        return node == self.node or is_locked(self._locks / node)

    async def delete(self, chat_id: str) -> None:
        await super().delete(chat_id)
        await anyio.to_thread.run_sync(self._empty_log)

    def _empty_log(self) -> None:
        """Reset the write-ahead log, which keeps old pages. If it is busy, that happens later."""
        with suppress(sqlite3.Error), closing(sqlite3.connect(self.path, timeout=1)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _connect(self, stack: ExitStack) -> list[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite gives its other files this one's mode. An existing file is not opened here,
            # since closing it would drop this process's locks on it.
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            writer = _open_connection(self.path, stack)
            _migrate(writer)
            _use_wal(writer)
            stack.enter_context(hold_lock(self._locks, self.node))
            return [writer, _open_connection(self.path, stack)]
        except (OSError, sqlite3.Error) as error:
            raise UsageError(f"Cannot use {self.path} as a SQLite store: {error}") from error


def _open_connection(path: Path | str, stack: ExitStack) -> sqlite3.Connection:
    connection = sqlite3.connect(path, _BUSY_TIMEOUT, isolation_level=None, check_same_thread=False)
    stack.callback(connection.close)
    connection.executescript(
        """PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON;
        PRAGMA journal_size_limit = 67108864"""
    )
    return connection


def _migrate(connection: sqlite3.Connection) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        migrate(Session(connection, _DIALECT))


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


def _run_batch(connection: sqlite3.Connection, begin: str, jobs: list[Job]) -> None:
    session, began = Session(connection, _DIALECT), False
    try:
        with connection:
            connection.execute(begin)
            began = True
            for job in jobs:
                job.result = job.work(session)
    except Exception as error:
        if began and len(jobs) > 1:
            # One job's failure must not be the others'.
            for job in jobs:
                _run_batch(connection, begin, [job])
            return
        if isinstance(error, sqlite3.Error):
            logger().error("the store failed", error=str(error))
            error = Unavailable(f"The store failed: {error}.")
        for job in jobs:
            job.error = error
