"""Reduces a run to what this API can show: one text, and one reasoning."""

from collections.abc import Callable

from ....core.protocol.chunks import (
    Chunk,
    Delta,
    ReasoningDelta,
    ReasoningEnd,
    ResetStep,
    StartStep,
    TextDelta,
    TextEnd,
)
from ....core.protocol.content import File
from ....core.protocol.errors import PublicError
from ....core.protocol.messages import new_id
from ..prose import Prose
from .files import as_markdown


class Transcript:
    """Passes on the deltas of text and reasoning, and makes each file a link in the text.

    Without `shows_text`, it passes on only the reasoning.
    """

    def __init__(self, show: Callable[[Delta], None], *, shows_text: bool = True) -> None:
        self._show = show
        self._shows_text = shows_text
        self._text, self._reasoning = Prose(), Prose()
        self._step_has_text = False

    def write(self, chunk: Chunk) -> None:
        """Take the run's next chunk. Raises `PublicError` if it takes back text that was shown."""
        text, reasoning = self._text, self._reasoning
        if isinstance(chunk, TextDelta) and chunk.id == text.current:
            return self._show(chunk)
        match chunk:
            case TextDelta() if self._shows_text:
                self._add_text(text.add(chunk.id, chunk.delta))
            case TextEnd():
                self._add_text(text.end(chunk.id))
            case File() if self._shows_text:
                self._add_text(
                    text.add(part_id := new_id(), as_markdown(chunk)) + text.end(part_id)
                )
            case ReasoningDelta() if chunk.id == reasoning.current:
                self._show(chunk)
            case ReasoningDelta():
                self._add_reasoning(reasoning.add(chunk.id, chunk.delta))
            case ReasoningEnd():
                self._add_reasoning(reasoning.end(chunk.id))
            case StartStep():
                self._step_has_text = False
            case ResetStep() if self._step_has_text:
                raise PublicError("The agent took back text that had been sent. Ask again.")
            case ResetStep():
                self._add_reasoning(reasoning.end_all())
            case _:
                pass
        return None

    def _add_text(self, text: str) -> None:
        if text:
            self._step_has_text = True
            self._show(TextDelta("text", text))

    def _add_reasoning(self, text: str) -> None:
        if text:
            self._show(ReasoningDelta("reasoning", text))
