"""Streamed text that may be a repeat of what its source wrote in an earlier pass."""

import attrs

from ..protocol import codec
from ..protocol.chunks import Delta, ReasoningStart, TextStart
from ..protocol.messages import ReasoningPart, TextPart
from .checkpoints import Checkpoints, Cursor


class Echo:
    """Holds a text or reasoning part back for as long as it may prove to be a repeat.

    `was_cut` says that the earlier pass ended with one of this source's parts open.
    """

    def __init__(
        self,
        checkpoints: Checkpoints,
        writer: Cursor,
        start: TextStart | ReasoningStart,
        *,
        was_cut: bool,
    ) -> None:
        self.start = start
        self._kind = TextPart if isinstance(start, TextStart) else ReasoningPart
        self._checkpoints = checkpoints
        # The text may stay open past the resume point, so it is judged by where it began.
        self._writer = attrs.evolve(writer)
        self._was_cut = was_cut
        self._begin()

    def absorb(self, delta: Delta) -> bool:
        """Hold a delta. Return `False` if the text is new with it."""
        if fitting := [text for text in self.texts if text.startswith(delta.delta, self._size)]:
            self.deltas.append(delta)
            self.texts, self._size = fitting, self._size + len(delta.delta)
            return True
        # The earlier part was closed early, so the rest of the text makes a part of its own.
        if self._was_cut and self.deltas and self.take_repeat():
            self._begin()
            return self.absorb(delta)
        return False

    def take_repeat(self) -> bool:
        """Whether what is held is the whole of an earlier part."""
        text = codec.join_text(chunk.delta for chunk in self.deltas)
        return self._checkpoints.take_repeat(self._writer, (self._kind, text))

    def _begin(self) -> None:
        self.deltas: list[Delta] = []
        earlier = self._checkpoints.unrepeated(self._writer)
        self.texts = [text for kind, text in earlier if kind is self._kind]
        """The earlier texts that begin with what is held."""
        self._size = 0
