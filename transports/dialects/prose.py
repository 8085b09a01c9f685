"""Turns an answer's text parts, or its reasoning parts, into one run of text."""

from collections import deque

import attrs

from ...core.protocol import codec

_BLANK_LINE = "\n\n"


@attrs.define
class _Held:
    id: str
    deltas: list[str]
    is_open: bool = True


class Prose:
    """Puts parts one after another, with a blank line between them.

    A client appends each chunk to the text before it. So while one part streams, the deltas of any
    other are held, or two agents that work side by side would mix their words.
    """

    def __init__(self) -> None:
        self.current: str | None = None
        """The id of the part whose deltas go out as they are."""
        self.gap = ""
        """What goes before the next part."""
        self._queue = deque[_Held]()
        self._held: dict[str, _Held] = {}

    def add(self, part_id: str, delta: str) -> str:
        """Take a delta of a part that is not `current`, and return the text to send now."""
        if self.current is None and delta:
            return self._begin(part_id, delta)
        if held := self._held.get(part_id):
            held.deltas.append(delta)
        elif delta:
            self._held[part_id] = held = _Held(part_id, [delta])
            self._queue.append(held)
        return ""

    def end(self, part_id: str) -> str:
        """Close a part, and return the text that was held behind it."""
        if held := self._held.pop(part_id, None):
            held.is_open = False
        elif part_id == self.current:
            self.current = None
        released: list[str] = []
        while self.current is None and self._queue:
            held = self._queue.popleft()
            released.append(self._begin(held.id, codec.join_text(held.deltas)))
            if held.is_open:
                del self._held[held.id]
            else:
                self.current = None
        return "".join(released)

    def end_all(self) -> str:
        """Close every part, and return the text that was held."""
        released: list[str] = []
        while self.current is not None:
            released.append(self.end(self.current))
        return "".join(released)

    def insert(self, paragraph: str) -> str:
        """Return the text that adds a paragraph of no part, after all that has come so far."""
        text = self.end_all() + self.gap + paragraph
        self.gap = _BLANK_LINE
        return text

    def _begin(self, part_id: str, text: str) -> str:
        text, self.current, self.gap = self.gap + text, part_id, _BLANK_LINE
        return text
