"""Keeps a little disk space aside, because SQLite needs room in its log even to delete."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

_SIZE = 4 << 20
_LEAST_FREE = 128 << 10


class Reserve:
    """A file beside the database that holds only zeros, and is removed when its space is needed."""

    def __init__(self, database: Path) -> None:
        self._path = database.with_name(f"{database.name}-reserve")

    def is_disk_full(self) -> bool:
        """Return whether the disk has too little room for an ordinary turn of a chat."""
        return shutil.disk_usage(self._path.parent).free < _LEAST_FREE

    def refill(self) -> None:
        """Grow the file towards its size, but never past a quarter of the room that there is."""
        with (
            suppress(OSError),
            open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file,
        ):
            room = shutil.disk_usage(self._path.parent).free + file.tell()
            file.write(bytes(max(min(_SIZE, room // 4) - file.tell(), 0)))

    def release(self) -> None:
        """Give the space back."""
        with suppress(OSError):
            self._path.unlink()
