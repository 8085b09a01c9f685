"""Clears a SQLite store's files of the text that was deleted from it.

`secure_delete` overwrites the rows themselves. Old pages stay in the write-ahead log until it is
reset. And where SQLite has moved a row between pages, a piece of it may stay in the first page's
free space, which only rebuilding the file clears.
"""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import anyio
import anyio.to_thread

_LARGEST_REBUILT = 16 * 1024 * 1024
"""Writers wait for a rebuild, and up to this size that is about as long as for a few commits."""
_REST_PER_SECOND = 20


class Eraser:
    """Set `is_needed` after a deletion. It stays set until the files are clear."""

    def __init__(self, path: Path) -> None:
        self.is_needed = False
        self._path = path
        self._rests_until = 0.0
        self._limiter = anyio.CapacityLimiter(1)

    async def run(self) -> None:
        """Do what can be done now. A reader or a recent rebuild may put part of it off."""
        if self.is_needed:
            await anyio.to_thread.run_sync(self._erase, limiter=self._limiter)

    def close(self) -> None:
        """Make a last try."""
        self._rests_until = 0
        self._erase()

    def _erase(self) -> None:
        if not self.is_needed:
            return
        self.is_needed, is_done = False, False
        with suppress(sqlite3.Error), closing(sqlite3.connect(self._path, timeout=1)) as connection:
            is_rebuilt = self._rebuild(connection)
            is_busy = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            is_done = is_rebuilt and not is_busy
        if not is_done:
            self.is_needed = True

    def _rebuild(self, connection: sqlite3.Connection) -> bool:
        """Give False if it has to wait, so that a row of deletions does not starve the writers."""
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        if connection.execute(query).fetchone()[0] > _LARGEST_REBUILT:
            return True
        if (began := time.monotonic()) < self._rests_until:
            return False
        connection.executescript("PRAGMA temp_store = MEMORY; VACUUM")
        self._rests_until = began + (time.monotonic() - began) * _REST_PER_SECOND
        return True
