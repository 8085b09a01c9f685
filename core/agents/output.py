"""Writes what a model says as chunks."""

import time
from collections.abc import Hashable, Sequence
from io import StringIO

import attrs

from ..protocol import codec
from ..protocol.chunks import (
    Delta,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    TextDelta,
    TextEnd,
    TextStart,
)
from ..protocol.content import Content, SourceDocument, SourceUrl
from ..protocol.errors import TooMany
from ..protocol.messages import new_id
from ..protocol.records import ProviderMetadata
from ..protocol.reducer import merge_metadata
from ..protocol.tool_chunks import ToolInputDelta, ToolInputStart
from .metering import OutputCounter
from .prompting.portable import stand_in_name
from .stage_context import StageContext
from .tools import Tool


@attrs.define
class StreamedCall:
    """A call whose input the model has given or is giving."""

    id: str
    name: str
    metadata: ProviderMetadata | None = None
    buffer: StringIO = attrs.field(factory=StringIO)

    @property
    def input_text(self) -> str:
        """The input so far."""
        return codec.join_text([self.buffer.getvalue()])


class StepWriter:
    """The `ModelOutput` of one step. Its calls stay open for the caller to finish."""

    def __init__(self, ctx: StageContext, tools: Sequence[Tool] = ()) -> None:
        self.calls: dict[Hashable, StreamedCall] = {}
        self.first_output_at: float | None = None
        """By `time.perf_counter`."""
        self.has_answer = False
        """Whether the model has written a file, or text that is not blank."""
        counter = OutputCounter()
        self.count_output = counter.count
        """Returns an estimate of the tokens so far."""
        self._count = counter.add
        self._call_count = 0
        self._ctx = ctx
        self._write = ctx.source.write
        self._tools = tools
        self._kind: type[Delta] | None = None
        self._id = ""
        self._metadata: ProviderMetadata | None = None

    @property
    def has_output(self) -> bool:
        """Whether the model has written anything."""
        return self.first_output_at is not None

    def text(self, delta: str, metadata: ProviderMetadata | None = None) -> None:
        if not self.has_answer:
            self.has_answer = bool(delta.strip())
        self._add(TextDelta, delta, metadata)

    def reasoning(self, delta: str, metadata: ProviderMetadata | None = None) -> None:
        self._add(ReasoningDelta, delta, metadata)

    def end_part(self) -> None:
        if self._kind is not None:
            end = TextEnd if self._kind is TextDelta else ReasoningEnd
            self._ctx.write(end(self._id, self._metadata))
            self._kind = self._metadata = None

    def tool_call(self, key: Hashable, name: str, call_id: str | None = None) -> None:
        self._call_count += 1
        if self._call_count > (limits := self._ctx.limits).step_calls:
            raise TooMany(f"The model's calls are past {limits.describe('step_calls')}.")
        self.end_part()
        self._note_output()
        self._count(name)
        if call_id is None or not self._ctx.is_free(call_id):
            call_id = f"call_{new_id()}"
        tool = next((t for t in self._tools if name in (t.name, stand_in_name(t.name))), None)
        self.calls[key] = call = StreamedCall(call_id, tool.name if tool else name)
        dynamic = True if tool and tool.dynamic else None
        self._ctx.write(ToolInputStart(call_id, call.name, dynamic=dynamic))

    def tool_input(
        self, key: Hashable, delta: str, metadata: ProviderMetadata | None = None
    ) -> None:
        call = self.calls[key]
        if metadata:
            call.metadata = merge_metadata(call.metadata, metadata)
        if delta:
            self._write(ToolInputDelta(call.id, delta).frozen())
            call.buffer.write(delta)
            self._count(delta)

    def content(self, part: Content) -> None:
        self._note_output()
        self.has_answer |= not isinstance(part, SourceUrl | SourceDocument)
        self._ctx.write(part)

    def _note_output(self) -> None:
        self.first_output_at = self.first_output_at or time.perf_counter()

    def _add(self, kind: type[Delta], delta: str, metadata: ProviderMetadata | None) -> None:
        if self._kind is not kind:
            if not delta and not metadata:
                return
            self.end_part()
            self._note_output()
            self._kind, self._id = kind, new_id()[:8]
            self._ctx.write((TextStart if kind is TextDelta else ReasoningStart)(self._id))
        if metadata:
            self._metadata = merge_metadata(self._metadata, metadata)
        if delta:
            chunk = kind(self._id, delta)
            # A delta of plain text is frozen already, and this runs for every token.
            self._write(chunk if delta.__class__ is str else chunk.frozen())
            self._count(delta)
