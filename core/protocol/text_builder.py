"""Builds a string of many megabytes without one long pause."""

_BATCH = 1 << 21


class TextBuilder:
    """Collects pieces, and adds them to the text a batch at a time.

    Most of the time that a large `join` takes goes to getting fresh memory from the system. CPython
    grows a string in place if nothing else refers to it, so here that cost is spread over the
    calls of `add`, and the pieces are not all held beside the result.
    """

    def __init__(self) -> None:
        self._text = ""
        self._pieces: list[str] = []
        self._waiting = 0

    def add(self, piece: str) -> None:
        """Append a piece."""
        self._pieces.append(piece)
        self._waiting += len(piece)
        if self._waiting > _BATCH:
            self.build()

    def build(self) -> str:
        """Return the text so far."""
        text, self._text = self._text, ""
        text += "".join(self._pieces)
        self._text, self._pieces, self._waiting = text, [], 0
        return text
