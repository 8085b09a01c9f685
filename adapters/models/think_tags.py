"""Separates reasoning from an answer that opens with it in tags, as in `<think>...</think>`."""

from collections.abc import Callable

_CLOSING = {"<think>": "</think>", "<thought>": "</thought>", "[THINK]": "[/THINK]"}
_LONGEST_HELD = 256


class ThinkTags:
    """Passes the pieces of an answer's text on to `say` or `think`.

    A tag anywhere but at the start is ordinary text. `write` takes the next piece. It changes as
    the answer goes on, and ends up as `say` itself, so that later tokens cost nothing more.
    """

    def __init__(self, say: Callable[[str], None], think: Callable[[str], None]) -> None:
        self.write: Callable[[str], None] = self._at_start
        self._say = say
        self._think = think
        self._held = ""
        """Text that may be the start of a tag."""
        self._closing = ""
        self._has_thought = False

    def end(self) -> None:
        """Write what is held back, and take whatever comes later for text."""
        held, self._held, self.write = self._held, "", self._say
        if held:
            (self._think if self._closing else self._say)(held)

    def _at_start(self, piece: str) -> None:
        self._held += piece
        text = self._held.lstrip()
        if opening := next(filter(text.startswith, _CLOSING), None):
            self._held, self._closing, self.write = "", _CLOSING[opening], self._within
            self._within(text[len(opening) :])
        elif len(self._held) > _LONGEST_HELD or not any(tag.startswith(text) for tag in _CLOSING):
            self.end()

    def _within(self, piece: str) -> None:
        thought, closed, rest = (self._held + piece).partition(self._closing)
        self._held = ""
        start = -1 if closed else thought.rfind(self._closing[0])
        if start >= 0 and self._closing.startswith(thought[start:]):
            thought, self._held = thought[:start], thought[start:]
        # With thinking turned off, Qwen writes the tags around a blank line.
        if thought := thought if self._has_thought else thought.lstrip():
            self._has_thought = True
            self._think(thought)
        if closed:
            self.write = self._after
            self._after(rest)

    def _after(self, piece: str) -> None:
        if text := piece.lstrip():
            self.write = self._say
            self._say(text)


def without_thoughts(text: str) -> str:
    """Return a whole answer's text without the reasoning that it opens with."""
    said: list[str] = []
    tags = ThinkTags(said.append, lambda _thought: None)
    tags.write(text)
    tags.end()
    return "".join(said)
