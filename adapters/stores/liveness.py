"""Tells which processes on a SQLite file are alive, with no lease to wait out.

Each holds an OS lock on a file of its own, which the system drops when the process dies. SQLite
takes the lock, because it does so on every system, and in a way that forked children do not keep.
"""

import sqlite3
import time
from collections.abc import Generator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

_LEFT_BEHIND_AFTER = 60


@contextmanager
def hold_lock(folder: Path, node: str) -> Generator[None]:
    """Be alive for the length of a block."""
    folder.mkdir(mode=0o700, exist_ok=True)
    for other in folder.iterdir():
        # A new file may belong to a process that is just about to lock it.
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _LEFT_BEHIND_AFTER and not is_locked(other):
                other.unlink()
    try:
        with closing(sqlite3.connect(folder / node, check_same_thread=False)) as lock:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            yield
    finally:
        with suppress(OSError):
            (folder / node).unlink()


def is_locked(path: Path) -> bool:
    """Whether a living process holds this file."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=0, uri=True)) as probe:
            probe.execute("PRAGMA schema_version")
    except sqlite3.OperationalError:
        return path.exists()
    return False
