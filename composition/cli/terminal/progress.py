"""Keeps track of how much of an answer is on the screen, so that a replay shows only the rest.

A replay has other chunks and ids than the live stream had, but builds the same parts in the same
order. So what was shown is kept by each part's position.
"""

from collections.abc import Iterator
from io import BytesIO

import attrs

from ....core.protocol.chunks import (
    Chunk,
    Ending,
    ReasoningDelta,
    ReasoningEnd,
    ResetStep,
    TextDelta,
    TextEnd,
)
from ....core.protocol.content import Content, Data
from ....core.protocol.messages import Message, Part, ToolPart
from ....core.protocol.reducer import Reducer
from ....core.protocol.replay import replay
from ....core.protocol.tool_chunks import CallChunk, ToolInputAvailable, ToolOutputDenied
from .screen import Screen
from .transcript import Transcript

# In this form a surrogate pair that came in two deltas equals the character that a replay has.
_UTF_16 = ("utf-16-le", "surrogatepass")


@attrs.define
class _Shown:
    """What the screen has of one part."""

    identity: object
    text: BytesIO = attrs.Factory(BytesIO)
    """Its position is how far the current stream has come."""
    state: object = None
    """What was last told of a call or of content."""


class Progress:
    """Shows one answer from any number of streams. What a later one contradicts is taken back."""

    def __init__(self, screen: Screen) -> None:
        self.ending: Ending | None = None
        self._screen = screen
        self._reducer = Reducer()
        self._transcript = Transcript(screen, lambda call_id: self._reducer.call(call_id))
        self._parts: list[_Shown] = []
        self._calls: dict[str, _Shown] = {}

    @property
    def message(self) -> Message:
        """The message that the current stream has built."""
        return self._reducer.message

    def assume_shown(self, message: Message) -> None:
        """Start from a message that is on the screen already."""
        for chunk in replay(message):
            list(self._news(chunk))

    def begin(self, base: Message | None = None) -> None:
        """Start a stream that goes on from `base`, or that has the whole answer."""
        self._reducer = Reducer(base)

    def show(self, chunk: Chunk) -> None:
        """Take the stream's next chunk."""
        for news in self._news(chunk):
            self._transcript.show(news)

    def _news(self, chunk: Chunk) -> Iterator[Chunk]:
        reducer, count = self._reducer, len(self._reducer)
        if isinstance(chunk, TextDelta | ReasoningDelta | TextEnd | ReasoningEnd):
            yield from self._text_news(chunk)
            return
        reducer.apply(chunk)
        if len(reducer) > count:
            yield from self._add_part(count)
        match chunk:
            case ResetStep():
                del self._parts[len(reducer) :]
            case _ if isinstance(chunk, Ending):
                self.ending = chunk
                yield from self._take_back(len(reducer))
            case CallChunk() | ToolOutputDenied() if not self._is_news_of_call(chunk):
                return
            case Data(transient=True):
                pass
            case Data() if (position := reducer.position(chunk)) is not None:
                if not _update(self._parts[position], [chunk.data]):
                    return
            case Content() if not _update(self._parts[count], True):
                return
            case _:
                pass
        yield chunk

    def _add_part(self, position: int) -> Iterator[Chunk]:
        part = self._reducer.part(position)
        if position < len(self._parts) and self._parts[position].identity != _identity(part):
            yield from self._take_back(position)
        if position == len(self._parts):
            self._parts.append(_Shown(_identity(part)))
        self._parts[position].text.seek(0)
        if isinstance(part, ToolPart):
            self._calls[part.tool_call_id] = self._parts[position]

    def _take_back(self, position: int) -> Iterator[Chunk]:
        """Forget the parts from this position on, and say so if any of them was visible."""
        if any(shown.state or shown.text.getvalue() for shown in self._parts[position:]):
            yield ResetStep()
        del self._parts[position:]

    def _text_news(
        self, chunk: TextDelta | ReasoningDelta | TextEnd | ReasoningEnd
    ) -> Iterator[Chunk]:
        kind = TextDelta if isinstance(chunk, TextDelta | TextEnd) else ReasoningDelta
        position, _ = self._reducer.open[kind, chunk.id]
        self._reducer.apply(chunk)
        text, part_id = self._parts[position].text, str(position)
        start = text.tell()
        if isinstance(chunk, TextEnd | ReasoningEnd):
            yield attrs.evolve(chunk, id=part_id)
            if text.read():
                text.truncate(start)
                self._screen.note("(The end of that text was taken back.)")
            return
        delta = chunk.delta.encode(*_UTF_16)
        if delta.startswith(known := text.read(len(delta))):
            text.write(new := delta[len(known) :])
        else:
            yield ResetStep()
            del self._parts[max(position + 1, len(self._reducer)) :]
            text.truncate(text.seek(start))
            text.write(delta)
            new = text.getvalue()
        if new:
            yield kind(part_id, new.decode(*_UTF_16))

    def _is_news_of_call(self, chunk: CallChunk | ToolOutputDenied) -> bool:
        call, shown = self._reducer.call(chunk.tool_call_id), self._calls[chunk.tool_call_id]
        if call and call.is_settled:
            return _update(shown, (call.state, call.error_text))
        if isinstance(chunk, ToolInputAvailable):
            return shown.state is None and _update(shown, "called")
        return True


def _update(shown: _Shown, state: object) -> bool:
    """Return whether this changes what was told."""
    has_changed, shown.state = shown.state != state, state
    return has_changed


def _identity(part: Part) -> object:
    """Return what stays the same while a part grows or is replaced."""
    match part:
        case ToolPart():
            return part.tool_call_id
        case Data():
            return part.name, part.id or [part.data]
        case _:
            return type(part)
