"""Reduces a run to what this API can show: one text, and one reasoning."""

from collections.abc import Callable

from ....core.protocol import codec
from ....core.protocol.chunks import (
    Chunk,
    Delta,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    ResetStep,
    StartStep,
    TextDelta,
    TextEnd,
    TextStart,
)
from ....core.protocol.content import File
from ....core.protocol.errors import PublicError
from ....core.protocol.messages import new_id
from .files import as_markdown

Show = Callable[[Delta], None]


class Transcript:
    """Passes on the deltas of text and reasoning, and makes each file a link in the text.

    Without `shows_text`, it passes on only the reasoning.
    """

    def __init__(self, show: Show, *, shows_text: bool = True) -> None:
        self._show = show
        self._text = _Channel(TextDelta, show if shows_text else None)
        self._reasoning = _Channel(ReasoningDelta, show)
        self._shows_text = shows_text
        self._step_has_text = False

    def write(self, chunk: Chunk) -> None:
        """Take the run's next chunk. Raises `PublicError` if it takes back text that was shown."""
        if isinstance(chunk, Delta):
            if chunk.id == self._text.live_id or chunk.id == self._reasoning.live_id:
                self._show(chunk)
            elif isinstance(chunk, TextDelta | ReasoningDelta):
                channel = self._text if isinstance(chunk, TextDelta) else self._reasoning
                channel.add(chunk.id, chunk.delta)
            return
        match chunk:
            case TextStart():
                self._step_has_text = True
                self._text.open(chunk.id)
            case TextEnd():
                self._text.close(chunk.id)
            case ReasoningStart():
                self._reasoning.open(chunk.id)
            case ReasoningEnd():
                self._reasoning.close(chunk.id)
            case File():
                self.write(TextStart(part_id := new_id()))
                self._text.add(part_id, as_markdown(chunk))
                self._text.close(part_id)
            case StartStep():
                self._step_has_text = False
            case ResetStep():
                if self._step_has_text and self._shows_text:
                    raise PublicError("The agent took back text that had been sent. Ask again.")
                self._reasoning.close_all()
            case _:
                pass


class _Channel:
    """Joins parts with a blank line. Of parts that are written at once, the later ones wait."""

    def __init__(self, kind: type[Delta], show: Show | None) -> None:
        self.live_id: str | None = None
        """The part that is being shown, whose deltas may be passed on as they are."""
        self._kind = kind
        self._show = show
        self._held: dict[str, list[str]] = {}
        self._closed: set[str] = set()
        self._has_shown = False

    def open(self, part_id: str) -> None:
        if self._show:
            self._held[part_id] = []

    def add(self, part_id: str, text: str) -> None:
        if self._show:
            self._held[part_id].append(text)
            self._release(self._show)

    def close(self, part_id: str) -> None:
        if self._show:
            self._closed.add(part_id)
            self._release(self._show)

    def close_all(self) -> None:
        for part_id in self._held.keys() - self._closed:
            self.close(part_id)

    def _release(self, show: Show) -> None:
        while self._held:
            part_id, held = next(iter(self._held.items()))
            if text := codec.join_text(held):
                show(self._kind(part_id, "\n\n" * self._has_shown + text))
                self.live_id, self._has_shown = part_id, True
                held.clear()
            if part_id not in self._closed:
                return
            del self._held[part_id]
            self._closed.remove(part_id)
            self.live_id = None
