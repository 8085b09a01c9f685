"""Clears a SQLite store's files of the text that was deleted from it.

`secure_delete` overwrites the rows themselves. Old pages stay in the write-ahead log until it is
reset. And where SQLite has moved a row between pages, a piece of it may stay in the first page's
free space, which only rebuilding the file clears. Before both, the search index is merged into one
segment, since FTS5 keeps the words of a deleted row until then.

Writers wait for these steps. So a step that was slow is followed by a rest, a long rebuild is left
for a moment at which no run is live, and a long merge is done in short transactions. Until all
steps are done, an empty marker file tells the next start that they are due.
"""

import sqlite3
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path

import anyio
import anyio.to_thread

from .write_lock import WriteLock

_SMALL = 16 * 1024 * 1024
"""Up to this size, a rebuild takes about as long as a few commits."""
_LARGEST = 256 * 1024 * 1024
"""Past this size, a send that arrived during a rebuild might time out."""
_LOCK_TIMEOUT = 0.2
_REST_PER_SECOND = 20
_SIZE = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_SMALL_INDEX = 2000
"""Up to this many pages, the search index is merged at once."""
_SMALL_INDEX_BESIDE_RUNS = 500
"""The same while a run is live, whose commits then wait for some 40 ms."""
_PAGES_A_MERGE = 200
_INDEX_IS_LARGE = "SELECT 1 FROM manywire_search_data LIMIT 1 OFFSET ?"
_MERGE_ALL = "INSERT INTO manywire_search (manywire_search) VALUES ('optimize')"
_MERGE_SOME = "INSERT INTO manywire_search (manywire_search, rank) VALUES ('merge', ?)"
_LIVE_RUN = """SELECT 1 FROM manywire_runs
    WHERE ended_at IS NULL AND state = 'running' AND renewed_at + 10000 > ? LIMIT 1"""


class Eraser:
    """Remembers which steps a deletion still needs, until they are done."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._marker_prefix = f"{path.name}-erasing-"
        self._under_way = 0
        self._deletions = self._merged = self._rebuilt = self._reset = 0
        """How many deletions there were, and how many of them each step has covered."""
        self._merge_after = self._rebuild_after = self._reset_after = 0.0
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
    async def deleting(self, *, is_urgent: bool = False) -> AsyncGenerator[None]:
        """Erase what a block deletes. A reader may put part of that off.

        So may a recent rebuild, unless it `is_urgent`.
        """
        self._under_way += 1
        with suppress(OSError):  # A disk that has no room for the marker must not stop a deletion.
            self._marker.touch(mode=0o600)
        try:
            try:
                yield
            finally:  # A block that fails may have deleted something before that.
                self._deletions += 1
            if is_urgent:
                self._rebuild_after = 0
            await anyio.to_thread.run_sync(self._erase, _SMALL, limiter=self._limiter)
        finally:
            self._under_way -= 1
            self._unmark_if_done()

    async def catch_up(self) -> None:
        """Try what was put off."""
        if not self._is_done:
            await self._merge_in_steps()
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

    @property
    def _is_done(self) -> bool:
        return min(self._merged, self._rebuilt, self._reset) == self._deletions

    @contextmanager
    def _connect(self) -> Generator[sqlite3.Connection]:
        with (
            closing(WriteLock(self._path, _LOCK_TIMEOUT)) as lock,
            lock,
            closing(sqlite3.connect(self._path, timeout=_LOCK_TIMEOUT)) as db,
        ):
            db.execute("PRAGMA secure_delete = ON")
            yield db

    def _unmark_if_done(self) -> None:
        if not self._under_way and self._is_done:
            with suppress(OSError):
                self._marker.unlink()

    def _erase(self, largest: int) -> None:
        if self._is_done:
            return
        deletions = self._deletions
        with suppress(sqlite3.Error), self._connect() as db:
            if self._merged < deletions and _merge_if_small(db):
                self._merged, self._rebuilt, self._reset = deletions, 0, 0
            if self._rebuilt < deletions and self._rebuild(db, largest):
                self._rebuilt, self._reset = deletions, 0
            if self._reset < deletions and self._reset_log(db):
                self._reset = deletions

    async def _merge_in_steps(self) -> None:
        """Merge an index of any size, and leave the lock to the writers for most of the time."""
        if self._merged == (deletions := self._deletions) or time.monotonic() < self._merge_after:
            return
        # FTS5 takes a negative count as the start of a merge of all segments.
        pages, busy = -_PAGES_A_MERGE, 0.0
        with suppress(sqlite3.Error):
            while took := await anyio.to_thread.run_sync(self._merge, pages, limiter=self._limiter):
                pages, busy = _PAGES_A_MERGE, busy + took
                await anyio.sleep(took + _LOCK_TIMEOUT / 2)
            self._merged, self._rebuilt, self._reset = max(self._merged, deletions), 0, 0
        self._merge_after = time.monotonic() + busy * _REST_PER_SECOND

    def _merge(self, pages: int) -> float:
        """Merge some of the index. Return the seconds that it took, or 0 if nothing was left."""
        began = time.perf_counter()
        with self._connect() as db, db:
            db.execute(_MERGE_SOME, [pages])
            return time.perf_counter() - began if db.total_changes > 1 else 0

    def _rebuild(self, db: sqlite3.Connection, largest: int) -> bool:
        [(size,)] = db.execute(_SIZE)
        if size > largest or (began := time.monotonic()) < self._rebuild_after:
            return False
        if size <= _SMALL:
            db.execute("PRAGMA temp_store = MEMORY")
        elif _has_live_run(db):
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


def _has_live_run(db: sqlite3.Connection) -> bool:
    return bool(db.execute(_LIVE_RUN, [time.time() * 1000]).fetchall())


def _merge_if_small(db: sqlite3.Connection) -> bool:
    pages = _SMALL_INDEX_BESIDE_RUNS if _has_live_run(db) else _SMALL_INDEX
    if db.execute(_INDEX_IS_LARGE, [pages]).fetchall():
        return False
    try:
        with db:
            db.execute(_MERGE_ALL)
    except sqlite3.Error:  # The other steps may work even if the disk has no room for this.
        return False
    return True


def _after_rest(began: float) -> float:
    return began + (time.monotonic() - began) * _REST_PER_SECOND
