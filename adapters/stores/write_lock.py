"""Keeps a checkpoint of a SQLite file from overlapping another connection's write.

SQLite before 3.51.3 can lose pages when one connection resets the write-ahead log, as a commit may,
just as another starts a checkpoint (https://sqlite.org/wal.html#walresetbug). SQLite's own lock
does not prevent that: the automatic checkpoint after a commit runs without it, and so does a
`TRUNCATE` checkpoint that could not get it in time. So every connection, in every process, holds
this lock while it writes or checkpoints.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path


class WriteLock:
    """A lock on an empty database beside the store, held for the length of a `with` block.

    Entering raises `sqlite3.OperationalError` after `timeout` seconds. Each user needs its own.
    """

    def __init__(self, database: Path, timeout: float) -> None:
        path = database.with_name(f"{database.name}-lock")
        # If the file cannot be made, SQLite raises its own kind of error below.
        with suppress(OSError):
            create_private(path)
        self._connection = sqlite3.connect(
            path, timeout=timeout, isolation_level=None, check_same_thread=False
        )
        self._connection.execute("PRAGMA journal_mode = MEMORY")

    def __enter__(self) -> None:
        self._connection.execute("BEGIN IMMEDIATE")

    def __exit__(self, *_: object) -> None:
        self._connection.rollback()

    def close(self) -> None:
        """Close the lock's file."""
        self._connection.close()


def create_private(path: Path) -> None:
    """Create a database file that only its user can read, unless it exists."""
    # An existing file is not opened, since closing it would drop this process's locks on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
