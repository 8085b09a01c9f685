"""Clears a SQLite store's files of the text that was deleted from it.

`secure_delete` overwrites the rows themselves. Old pages stay in the write-ahead log until it is
reset. And where SQLite has moved a row between pages, a piece of it may stay in the first page's
free space, which only rebuilding the file clears.

Writers wait for both steps. So a step that was slow is followed by a rest, and a long rebuild is
left for a moment at which no run is live. Until both steps are done, an empty marker file tells
the next start that they are due.
"""

import sqlite3
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import anyio
import anyio.to_thread

_SMALL = 16 * 1024 * 1024
"""Up to this size, a rebuild takes about as long as a few commits."""
_LARGEST = 256 * 1024 * 1024
"""Past this size, a send that arrived during a rebuild might time out."""
_LOCK_TIMEOUT = 0.2
_REST_PER_SECOND = 20
_SIZE = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_LIVE_RUN = """SELECT 1 FROM manywire_runs
    WHERE ended_at IS NULL AND state = 'running' AND renewed_at + 10000 > ? LIMIT 1"""


class Eraser:
    """Remembers which steps a deletion still needs, until they are done."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._marker_prefix = f"{path.name}-erasing-"
        self._under_way = 0
        self._deletions = self._rebuilt = self._reset = 0
        """How many deletions there were, and how many of them each step has covered."""
        self._rebuild_after = self._reset_after = 0.0
        self._limiter = anyio.CapacityLimiter(1)

    def open(self, node: str, is_alive: Callable[[str], bool]) -> None:
        """Take over the erasing that dead processes left unfinished."""
        self._marker = self._path.with_name(self._marker_prefix + node)
        with suppress(OSError):
            for path in self._path.parent.iterdir():
                owner = path.name.removeprefix(self._marker_prefix)
                if owner != path.name and not is_alive(owner):
                    path.replace(self._marker)
                    self._deletions += 1
        self._erase(_SMALL)
        self._unmark_if_done()

    @asynccontextmanager
    async def deleting(self) -> AsyncGenerator[None]:
        """Erase what a block deletes. A reader or a recent rebuild may put part of that off."""
        self._under_way += 1
        with suppress(OSError):  # A disk that has no room for the marker must not stop a deletion.
            self._marker.touch(mode=0o600)
        try:
            yield
            self._deletions += 1
            await anyio.to_thread.run_sync(self._erase, _SMALL, limiter=self._limiter)
        finally:
            self._under_way -= 1
            self._unmark_if_done()

    async def catch_up(self) -> None:
        """Try what was put off."""
        if min(self._rebuilt, self._reset) < self._deletions:
            self._reset_after = 0
            await anyio.to_thread.run_sync(self._erase, _LARGEST, limiter=self._limiter)
            self._unmark_if_done()

    def close(self) -> None:
        """Make a last try."""
        self._rebuild_after = self._reset_after = 0
        self._erase(_LARGEST)
        self._unmark_if_done()

    def shrink_log(self) -> None:
        """Move the log's pages into the database and free its space, if that can be done now."""
        with suppress(sqlite3.Error), self._connect() as db:
            self._reset_log(db)

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self._path, timeout=_LOCK_TIMEOUT))

    def _unmark_if_done(self) -> None:
        if not self._under_way and min(self._rebuilt, self._reset) == self._deletions:
            with suppress(OSError):
                self._marker.unlink()

    def _erase(self, largest: int) -> None:
        if min(self._rebuilt, self._reset) == (deletions := self._deletions):
            return
        with suppress(sqlite3.Error), self._connect() as db:
            if self._rebuilt < deletions and self._rebuild(db, largest):
                self._rebuilt, self._reset = deletions, 0
            if self._reset < deletions and self._reset_log(db):
                self._reset = deletions

    def _rebuild(self, db: sqlite3.Connection, largest: int) -> bool:
        [(size,)] = db.execute(_SIZE)
        if size > largest or (began := time.monotonic()) < self._rebuild_after:
            return False
        if size <= _SMALL:
            db.execute("PRAGMA temp_store = MEMORY")
        elif db.execute(_LIVE_RUN, [time.time() * 1000]).fetchall():
            return False
        try:
            db.execute("VACUUM")
        except sqlite3.Error:  # The log can be reset even if the disk has no room for this.
            return False
        finally:
            self._rebuild_after = _after_rest(began)
        return True

    def _reset_log(self, db: sqlite3.Connection) -> bool:
        if (began := time.monotonic()) < self._reset_after:
            return False
        [(is_busy, _, _)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            self._reset_after = _after_rest(began)
        return not is_busy


def _after_rest(began: float) -> float:
    return began + (time.monotonic() - began) * _REST_PER_SECOND
