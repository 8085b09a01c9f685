"""After a pause the handler runs again from the top. This knows what it had written by then."""

from collections import Counter, defaultdict

from ..protocol import codec
from ..protocol.chunks import TextDelta, TextStart
from ..protocol.codec import Json

Whole = bytes | str
"""A whole part: the JSON of data, a file or a source, or a text."""


class Repeats:
    """The parts from before a pause, by their source. Each excuses one repeat."""

    def __init__(self) -> None:
        self._unrepeated = defaultdict[str, Counter[Whole]](Counter)

    def add(self, source: str, content: Whole) -> None:
        """Count a part."""
        self._unrepeated[source][content] += 1

    def excuse(self, source: str, content: Whole) -> bool:
        """Whether this source wrote that before, more often than it has been excused since."""
        if not (counts := self._unrepeated.get(source)) or content not in counts:
            return False
        counts[content] -= 1
        if not counts[content]:
            del counts[content]
        return True

    def texts(self, source: str) -> list[str]:
        """Return the texts that this source has yet to repeat."""
        return [text for text in self._unrepeated.get(source, ()) if isinstance(text, str)]


class Echo:
    """A streamed text that is held back for as long as it may prove to be a repeat."""

    def __init__(self, repeats: Repeats, start: TextStart, origin: Json, was_cut: bool) -> None:
        self.start = start
        self.origin = origin
        self._repeats = repeats
        self._was_cut = was_cut
        self._begin()

    def absorb(self, delta: TextDelta) -> bool:
        """Hold a delta, unless the text is new with it."""
        if fitting := [text for text in self._texts if text.startswith(delta.delta, self._size)]:
            self.deltas.append(delta)
            self._texts, self._size = fitting, self._size + len(delta.delta)
            return True
        # The pause closed a text that was open, so what follows it makes a part of its own.
        if self._was_cut and self.deltas and self.excuse():
            self._begin()
            return self.absorb(delta)
        return False

    def excuse(self) -> bool:
        """Whether what is held is a whole earlier text."""
        text = codec.join_text(chunk.delta for chunk in self.deltas)
        return self._repeats.excuse(self.origin[0], text)

    def _begin(self) -> None:
        self.deltas: list[TextDelta] = []
        self._texts = self._repeats.texts(self.origin[0])
        self._size = 0
