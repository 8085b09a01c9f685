"""What the user has sent, kept between chats for the Up key and Ctrl-R."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from prompt_toolkit.history import History

_MOST_ENTRIES = 1000
_MOST_BYTES = 1_000_000
_LONGEST_ENTRY = 100_000


class PrivateHistory(History):
    """The latest entries, as a JSON string a line, in a file that only its owner can read."""

    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._path = path
        self._warn = warn
        self._has_warned = False

    def load_history_strings(self) -> list[str]:
        """Return the entries, newest first. A damaged line is passed over."""
        try:
            lines = self._read()
        except OSError:
            return []  # `store_string` tells of it.
        return [entry for line in reversed(lines) if (entry := _decode(line))]

    def store_string(self, string: str) -> None:
        """Add an entry. The file is read again, since another terminal may have added its own."""
        if len(line := json.dumps(string).encode() + b"\n") > _LONGEST_ENTRY:
            return
        try:
            lines = [*self._read(), line][-_MOST_ENTRIES:]
            size = sum(map(len, lines))
            while size > _MOST_BYTES:
                size -= len(lines.pop(0))
            self._replace(b"".join(lines))
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                self._warn(f"(History is not kept in {self._path}: {error.strerror}.)")

    def _read(self) -> list[bytes]:
        try:
            return [line + b"\n" for line in self._path.read_bytes().splitlines()]
        except FileNotFoundError:
            return []

    def _replace(self, content: bytes) -> None:
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
            draft = Path(folder, self._path.name)
            draft.touch(0o600)
            draft.write_bytes(content)
            draft.replace(self._path)


def _decode(line: bytes) -> str | None:
    try:
        return json.loads(line) if line.startswith(b'"') else None
    except ValueError:
        return None
