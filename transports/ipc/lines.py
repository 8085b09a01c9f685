"""Cuts bytes into lines, in bounded memory."""

from collections.abc import Iterator


class Lines:
    """A line past `limit` is given once, as soon as it is too long, and its rest is skipped."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._skipping = False

    def feed(self, data: bytes) -> Iterator[bytearray]:
        """Return the lines that these bytes complete, without blank ones. No bytes mean the end."""
        pieces = (data or b"\n").split(b"\n")
        for number, piece in enumerate(pieces, 1):
            is_whole = number < len(pieces)
            if not self._skipping:
                self._line += piece
                if is_whole or len(self._line) > self._limit:
                    line, self._line, self._skipping = self._line, bytearray(), True
                    if line.strip() or len(line) > self._limit:
                        yield line
            self._skipping &= not is_whole
