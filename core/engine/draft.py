"""The message that a run is writing. All sources meet here, and one valid stream goes out."""

import math
import time
from collections.abc import Callable, Iterable

import attrs

from ..protocol import notes
from ..protocol.chunks import Abort, Chunk, Delta, Error, MessageMetadata
from ..protocol.codec import Json, JsonObject
from ..protocol.content import Data
from ..protocol.errors import ChunkError, TooLarge
from ..protocol.messages import Message, new_id
from ..protocol.reducer import Reducer
from ..protocol.usage import Usage
from .inline_files import InlineFiles
from .limits import Limits
from .markers import StepMarkers
from .notices import notices_in
from .recorder import Recorder
from .sizes import Sizes
from .writer import StreamWriter

_MOST_NOTICES = 100


def now() -> int:
    """Return milliseconds since 1970, as JavaScript counts time."""
    return int(time.time() * 1000)


def _ignore(*_: object) -> None:
    pass


@attrs.frozen(kw_only=True)
class Listener:
    """How the owner of a draft hears what happens in it."""

    describe: Callable[[Chunk], JsonObject | None] | None = None
    """Sees each chunk, and may return metadata to add."""
    on_step_start: Callable[[], None] = _ignore
    """Called before a step begins while no other is open."""
    on_step_finish: Callable[[], None] = _ignore
    on_usage: Callable[[Usage], None] = _ignore
    on_ending: Callable[[Abort | Error], None] = _ignore
    on_failure: Callable[[BaseException], None] = _ignore
    """Gets what the writer or `describe` raised, which is no fault of the source that wrote."""


class Draft:
    """Folds each chunk into the message and passes it on to `out`. Notes go to `recorder`."""

    def __init__(
        self,
        base: Message,
        out: StreamWriter,
        recorder: Recorder,
        limits: Limits,
        *,
        taken_ids: Iterable[str] = (),
        is_resumed: bool = False,
    ) -> None:
        self.reducer = Reducer(base)
        self.notes: notes.Notes = self.reducer.notes
        self.markers = StepMarkers(self.reducer, is_resumed=is_resumed)
        self.listener = Listener()
        self.recorder = recorder
        self.inline_files: InlineFiles
        """Set by the owner of the draft, before any source writes."""
        self.halted = False
        """Once set, nothing that a source writes is taken."""
        self.facts: JsonObject = dict(base.notes.get(notes.FACTS, {}))
        """Metadata that goes out just before the ending."""
        self._earlier: JsonObject = base.metadata or {}
        self.usage = Usage.from_wire(self.facts.get("usage", self._earlier.get("usage")))
        """The tokens of all the message's model calls so far."""
        self._out = out
        self._limits = limits
        self._room: float = limits.answer_size
        self._sizes = Sizes(self.reducer)
        self._ids = {*taken_ids, *(call.tool_call_id for call in base.tool_calls)}

    def write(self, chunk: Chunk) -> None:
        """Take a frozen chunk whose ids are the message's own. Raises `TooLarge` past a limit."""
        if isinstance(chunk, Delta):
            self._room -= len(chunk.delta)
        elif len(self.reducer) > self._limits.answer_parts:
            raise self._too_large("answer_parts")
        else:
            self._room -= self._sizes.add(chunk)
        if self._room < 0:
            # A later, smaller value must not make room again.
            self._room = -math.inf
            raise self._too_large("answer_size")
        self.reducer.apply(chunk)
        try:
            self._out.write(chunk)
            if (describe := self.listener.describe) and not isinstance(chunk, MessageMetadata):
                self.add_metadata(describe(chunk))
        except BaseException as error:
            self.listener.on_failure(error)

    def check_room(self, chunk: Chunk) -> None:
        """Raise `TooLarge` if the message could not take this chunk."""
        if self._sizes.growth(chunk) > self._room:
            raise self._too_large("answer_size")

    def write_transient(self, data: Data) -> None:
        """Pass data on without keeping it."""
        try:
            self._out.write_transient(data)
        except BaseException as error:
            self.listener.on_failure(error)

    def emit(self, chunk: Chunk) -> None:
        """Fold and pass on a chunk of the run's own, which no limit or hook applies to."""
        self.reducer.apply(chunk := chunk.frozen())
        try:
            self._out.write(chunk)
        except BaseException as error:
            self.listener.on_failure(error)

    def release_markers(self) -> None:
        """Write the step markers that were asked for, if it is safe now."""
        for marker in self.markers.release():
            self.write(marker)

    def note(self, key: str, value: Json) -> None:
        """Keep plain JSON beside the message."""
        self.reducer.notes[key] = value
        self.recorder.note(key, value)

    def allow_editing(self, call_id: str) -> None:
        """Let the approver change a call's input, and tell clients so."""
        self.note(notes.editable(call_id), True)
        self.emit(MessageMetadata({"editable": notes.subjects(self.notes, notes.editable)}))

    def drop_note(self, key: str) -> None:
        """Delete a note, if there is one."""
        if key in self.notes:
            del self.reducer.notes[key]
            self.recorder.drop_note(key)

    async def commit(self) -> None:
        """Wait until all that was written is durable."""
        await self.recorder.commit()

    def count_progress(self, amount: int = 1) -> None:
        """Record that a step, a tool call or a `once` function has finished."""
        self.note(notes.PROGRESS, self.notes.get(notes.PROGRESS, 0) + amount)

    def add_metadata(self, metadata: Json) -> None:
        """Merge an object into the message's metadata. `None` adds nothing."""
        if metadata is None:
            return
        chunk = MessageMetadata(metadata).frozen()
        if chunk.message_metadata.__class__ is not dict:
            raise ChunkError("messageMetadata: expected an object, since the run adds keys to it")
        self.write(chunk)

    def add_notice(self, code: str, text: str) -> None:
        """Add to `metadata.notices`, unless the message has this notice or a great many."""
        notice, earlier = {"code": code, "text": text}, notices_in(self.reducer.metadata)
        if notice not in earlier and len(earlier) < _MOST_NOTICES and not self.halted:
            self.add_metadata({"notices": [*earlier, notice]})

    def add_usage(self, usage: Usage, model: str | None = None) -> None:
        """Add to the message's usage."""
        self.listener.on_usage(usage)
        self.usage += usage
        self.add_facts({"usage": self.usage.to_wire()} | ({"model": model} if model else {}))

    def add_facts(self, facts: JsonObject) -> None:
        """Set some of the ending's metadata, and record it in case the process dies first."""
        self.facts |= facts
        self.note(notes.FACTS, self.facts.copy())

    def mark_first_token(self) -> None:
        """Record the time, unless the message has had output before."""
        if "firstTokenAt" not in self._earlier:
            self.facts.setdefault("firstTokenAt", now())

    def is_free(self, wanted: str) -> bool:
        """Whether no part or call of the chat has this id."""
        return bool(wanted) and wanted not in self._ids

    def claim_id(self, wanted: str) -> str:
        """Return `wanted` if it is free, and otherwise a new id."""
        claimed = wanted if self.is_free(wanted) else new_id()
        self._ids.add(claimed)
        return claimed

    def detach(self) -> None:
        """Let go of the writer, the recorder and the listener, once nothing more is written."""
        self.halted, self.recorder, self.listener = True, Recorder(), Listener()
        self.inline_files.detach()
        del self._out

    def _too_large(self, limit: str) -> TooLarge:
        return TooLarge(f"The answer is past {self._limits.describe(limit)}.")
