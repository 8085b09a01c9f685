"""Cuts bytes into lines in bounded memory, and joins lines for writing."""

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


def join_lines(lines: list[bytes]) -> bytes:
    """Join lines of JSON, each of which ends with its line feed."""
    # JSON allows these two in a string, but some line readers end a line at them.
    joined = b"".join(lines).replace(b"\xe2\x80\xa8", b"\\u2028")
    return joined.replace(b"\xe2\x80\xa9", b"\\u2029")
