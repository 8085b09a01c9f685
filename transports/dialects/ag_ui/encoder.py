"""Turns the chunks of a run into AG-UI's events."""

from collections.abc import Callable, Iterator, Sequence

import attrs

from ....core.delivery.encoder import SLICE, Payload
from ....core.engine.log import as_refusal
from ....core.engine.notices import notices_in
from ....core.protocol import codec
from ....core.protocol.chunks import (
    Abort,
    Chunk,
    Delta,
    Ending,
    Error,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    ResetStep,
    Start,
    TextDelta,
    TextEnd,
    TextStart,
)
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.content import Data
from ....core.protocol.errors import ChunkError, Refusal, Restarted
from ....core.protocol.json_shapes import as_dict
from ....core.protocol.messages import Message, ToolPart
from ....core.protocol.reducer import Reducer
from ....core.protocol.tool_chunks import ToolInputDelta, ToolInputStart, ToolOutputAvailable
from ....core.protocol.usage import Usage
from .client_copy import ClientCopy
from .events import custom, delta_prefix, encode_events, event, state_snapshot
from .interrupts import outcome_of
from .messages import STATE, Entry, PartMapper, subagent_message

_DELTAS: dict[type[Delta], tuple[str, str]] = {
    TextDelta: ("TEXT_MESSAGE_CONTENT", "messageId"),
    ReasoningDelta: ("REASONING_MESSAGE_CONTENT", "messageId"),
    ToolInputDelta: ("TOOL_CALL_ARGS", "toolCallId"),
}


class AGUIEncoder:
    """Encodes what comes between `RUN_STARTED` and the ending, which it leaves in `ending`.

    The caller sends that, after a snapshot if the client's copy is stale. If text has to be taken
    back, the encoder calls `on_cut` and encodes no more until `follow` is called again.
    """

    def __init__(self, copy: ClientCopy, thread_id: str, run_id: str) -> None:
        self.started = event("RUN_STARTED", threadId=thread_id, runId=run_id, protocolVersion="1.0")
        self.ending: JsonObject | None = None
        self.on_cut: Callable[[], None] = lambda: None
        self.tells_past_outcome = True
        """Whether the ending reports a failure or a stop that happened before this stream began."""
        self._finished = event("RUN_FINISHED", threadId=thread_id, runId=run_id)
        self._copy = copy
        self._usage_before: Usage | None = None
        self._notices: list[JsonObject] = []
        self.follow(None)

    def follow(self, base: Message | None) -> None:
        """Get ready for a stream that replays its message, or else goes on from `base`."""
        self._reducer, self._mapper = Reducer(base), PartMapper(base.id if base else "")
        self._is_cut, self._has_base = False, base is not None
        self._prefixes: dict[type[Delta], dict[str, bytes]] = {kind: {} for kind in _DELTAS}
        self._texts: dict[tuple[type[Delta], str], str] = {}
        """The id of the AG-UI message for each open text."""
        self._calls: dict[str, int] = {}
        for index, part in enumerate(base.parts if base else ()):
            self._mapper.map(index, part)
            if isinstance(part, ToolPart):
                self._calls[part.tool_call_id] = index

    def assume(self, answer: Message) -> None:
        """Note that the client has this answer, so that a replay sends only what it lacks."""
        self._copy.turn_to(answer.id)
        mapper = PartMapper(answer.id)
        for index, part in enumerate(answer.parts):
            self._copy.assume(mapper.map(index, part))
        self._notices += notices_in(answer.metadata) if self.tells_past_outcome else ()

    def encode(self, chunk: Chunk) -> Sequence[Payload]:
        if isinstance(chunk, Delta):
            kind = chunk.__class__
            if (prefix := self._prefixes[kind].get(chunk.id)) is None or not chunk.delta:
                return ()
            if kind is ToolInputDelta:
                self._reducer.apply(chunk)
            text = codec.dumps(chunk.delta)
            return (
                b"%b%b}\n\n" % (prefix, text) if len(text) <= SLICE else (prefix, text, b"}\n\n"),
            )
        if self._is_cut:
            return ()
        events: list[JsonObject] = []
        try:
            events += self._cut() if isinstance(chunk, ResetStep) else self._events_for(chunk)
        except ChunkError as error:
            # With a `base`, the run may have gone on from a newer message, and a replay mends that.
            # Without one, a replay would fail in the same way.
            if not self._has_base:
                self.fail(as_refusal(error))
            events += self._cut()
        return encode_events(events)

    def encode_refusal(self, refusal: Refusal) -> Sequence[Payload]:
        if not isinstance(refusal, Restarted):
            self.fail(refusal)
        return encode_events(self._cut())

    def fail(self, refusal: Refusal) -> None:
        """End with a refusal. No snapshot follows, since it would remove a refused message."""
        self.ending = event("RUN_ERROR", message=str(refusal), code=refusal.code)
        self._copy.is_stale = False

    def _cut(self) -> Iterator[JsonObject]:
        self._is_cut, self._prefixes = True, {kind: {} for kind in _DELTAS}
        self.on_cut()
        return self._copy.end_texts()

    def _events_for(self, chunk: Chunk) -> Iterator[JsonObject]:
        reducer = self._reducer
        call_id: str | None = getattr(chunk, "tool_call_id", None)
        if call_id in self._calls and self._prefixes[ToolInputDelta].pop(call_id, None):
            self._note_streamed_input(call_id)
        length = len(reducer)
        reducer.apply(chunk)
        match chunk:
            case Start():
                yield from self._start()
            case TextStart() | ReasoningStart():
                kind = TextDelta if isinstance(chunk, TextStart) else ReasoningDelta
                yield from self._start_text(kind, chunk.id, length)
            case TextEnd() | ReasoningEnd():
                kind = TextDelta if isinstance(chunk, TextEnd) else ReasoningDelta
                self._prefixes[kind].pop(chunk.id, None)
                yield from self._copy.end_text(self._texts.pop((kind, chunk.id), ""))
            case Data(name, value) if name == STATE:
                yield state_snapshot(value)
            case Data(name, value, transient=True):
                yield custom(name, value)
            case Data() if (index := reducer.position(chunk)) is not None:
                yield from self._update(index)
            case _ if call_id is not None:
                if len(reducer) > length:
                    self._calls[call_id] = length
                yield from self._update_call(call_id, chunk)
            case _ if len(reducer) > length:
                yield from self._update(length)
            case _:
                pass
        if getattr(chunk, "message_metadata", None):
            yield from self._new_notices()
        if isinstance(chunk, Ending):
            yield from self._end(chunk)

    def _start(self) -> Iterator[JsonObject]:
        reducer = self._reducer
        if not len(reducer):
            self._mapper = PartMapper(reducer.id)
            self._copy.turn_to(reducer.id)
        if self._usage_before is None:
            self._usage_before = Usage.from_wire(self._metadata("usage"))
        self.tells_past_outcome |= self._metadata("outcome") == "running"
        # The request's replies have given these calls their results.
        for index in self._calls.values():
            yield from self._update(index)

    def _update(self, index: int) -> Iterator[JsonObject]:
        return self._copy.update(index, self._mapper.map(index, self._reducer.part(index)))

    def _start_text(self, kind: type[Delta], part_id: str, index: int) -> Iterator[JsonObject]:
        (entry,) = self._mapper.map(index, self._reducer.part(index))
        assert isinstance(entry, Entry)
        if not self._copy.has(message_id := entry.wire["id"]):
            self._texts[kind, part_id] = message_id
            self._prefixes[kind][part_id] = delta_prefix(*_DELTAS[kind], message_id)
            yield from self._copy.update(index, [entry])

    def _update_call(self, call_id: str, chunk: Chunk) -> Iterator[JsonObject]:
        events = list(self._update(self._calls[call_id]))
        yield from events
        if isinstance(chunk, ToolInputStart) and events:
            prefix = delta_prefix(*_DELTAS[ToolInputDelta], call_id)
            self._prefixes[ToolInputDelta][call_id] = prefix
        elif isinstance(chunk, ToolOutputAvailable) and chunk.preliminary:
            call = self._reducer.call(call_id)
            if call and chunk.output is not None and not subagent_message(call):
                yield custom("tool-progress", {"toolCallId": call_id, "output": chunk.output})

    def _note_streamed_input(self, call_id: str) -> None:
        if call := self._reducer.call(call_id):
            streamed = attrs.evolve(call, raw_input=self._reducer.input_text(call_id))
            self._copy.assume(self._mapper.map(self._calls[call_id], streamed))

    def _new_notices(self) -> Iterator[JsonObject]:
        for notice in notices_in(self._reducer.metadata):
            if notice not in self._notices:
                self._notices.append(notice)
                yield custom("notice", notice)

    def _end(self, ending: Ending) -> Iterator[JsonObject]:
        yield from self._copy.end_texts()
        is_paused = bool(self._reducer.waiting)
        yield from self._copy.end_subagents(None if is_paused else "It gave no result.")
        usage = self._usage()
        if isinstance(ending, Error) and self.tells_past_outcome:
            code = self._metadata("errorCode") or self._metadata("outcome")
            self.ending = event("RUN_ERROR", message=ending.error_text, code=code, usage=usage)
        else:
            is_stopped = isinstance(ending, Abort) and self.tells_past_outcome
            outcome = {"type": "cancelled"} if is_stopped else outcome_of(self._reducer.message)
            self.ending = self._finished | event("RUN_FINISHED", outcome=outcome, usage=usage)

    def _usage(self) -> list[JsonObject] | None:
        """Return the tokens of this run. The message's own count includes its earlier runs."""
        own = Usage.from_wire(self._metadata("usage")) - (self._usage_before or Usage())
        if own.total_tokens <= 0:
            return None
        model = self._metadata("model")
        return [({"model": model} if isinstance(model, str) else {}) | own.to_wire()]

    def _metadata(self, key: str) -> Json:
        return as_dict(self._reducer.metadata).get(key)
