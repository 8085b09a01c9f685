"""The message that a run is writing. All sources meet here, and one valid stream goes out.

Step markers belong to the draft. A source only asks for them, and they are held back while

- any text, reasoning or tool input is open: older clients forget open parts at `finish-step`, and
  newer ones look for a call's input in the current step alone;
- a call waits for the client, which resubmits only for calls in the last step.
"""

import bisect
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from ..protocol import notes
from ..protocol.chunks import (
    Chunk,
    Delta,
    FinishReason,
    FinishStep,
    MessageMetadata,
    ResetStep,
    StartStep,
    TextDelta,
    TextEnd,
    TextStart,
)
from ..protocol.codec import Json, JsonObject
from ..protocol.content import Content, Data
from ..protocol.errors import ChunkError, TooLarge
from ..protocol.messages import Message, Part, Said, TextPart, new_id
from ..protocol.reducer import Reducer
from .limits import Limits
from .repeats import Echo, Repeats
from .usage import Usage
from .writer import StreamWriter


def now() -> int:
    """Return milliseconds since 1970, as JavaScript counts time."""
    return int(time.time() * 1000)


class Draft:
    """Folds each chunk into the message and passes it on to `out`."""

    def __init__(
        self,
        base: Message,
        out: StreamWriter,
        limits: Limits,
        taken_ids: Iterable[str] = (),
        on_note: Callable[[str, Json], None] | None = None,
    ) -> None:
        self.reducer = Reducer(base)
        self.facts: JsonObject = {}
        """Metadata that goes out just before the ending."""
        self.finish_reason: FinishReason = "stop"
        self.halted = False
        """Once set, nothing that a source writes is taken."""
        self.describe: Callable[[Chunk], JsonObject | None] | None = None
        self.on_step_finish: Callable[[], None] = lambda: None
        self._out = out
        self._limits = limits
        self._on_note = on_note
        self._room = limits.answer_size
        self._ids = set(taken_ids)
        self._earlier: JsonObject = base.metadata or {}
        self.usage = Usage.from_wire(self._earlier.get("usage"))
        self._steps_open = 0
        self._start_wanted = False
        self._finishes_wanted: deque[FinishStep] = deque()
        self.steps_before: dict[str, int] = {}
        """How many steps each source had begun before a pause."""
        self.repeats = Repeats()
        self._echoes: dict[str, Echo] = {}
        self._stages: set[str] = set()
        self._said = defaultdict[str, list[int]](list)
        self._parts_before = len(base.parts)
        self._overwritten: dict[int, tuple[Json, Part]] = {}
        for index, part in enumerate(base.parts):
            if origin := base.notes.get(notes.origin(index)):
                source, step = origin
                self.steps_before[source] = max(step, self.steps_before.get(source, 0))
                if isinstance(part, Said):
                    self._said[source].append(index)
                if isinstance(part, Content | TextPart):
                    content = part.json if isinstance(part, Content) else part.text
                    self.repeats.add(source, content)

    def write(self, chunk: Chunk) -> None:
        """Take a frozen chunk whose ids are the message's own."""
        if self._echoes and self._holds_back(chunk):
            return
        self._room -= len(chunk.delta if isinstance(chunk, Delta) else chunk.json)
        if self._room < 0:
            raise TooLarge(f"The answer is past {self._limits.describe('answer_size')}.")
        self.reducer.apply(chunk)
        self._out.write(chunk)
        if self.describe and not isinstance(chunk, MessageMetadata):
            self.add_metadata(self.describe(chunk))

    def begin_text(self, start: TextStart, origin: Json) -> None:
        """Open a text, unless it may prove to be one that its source wrote before a pause."""
        if origin[0] not in self._stages and self.repeats.texts(origin[0]):
            was_cut = notes.left_open(origin[0]) in self.reducer.notes
            self._echoes[start.id] = Echo(self.repeats, start, origin, was_cut)
        else:
            self.write(start)

    def write_transient(self, data: Data) -> None:
        """Pass data on without keeping it."""
        self._out.write_transient(data)

    def emit(self, chunk: Chunk) -> None:
        """Fold and pass on a chunk of the run's own, which no limit or hook applies to."""
        chunk = chunk.frozen()
        if self._echoes and self._holds_back(chunk):
            return
        self.reducer.apply(chunk)
        self._out.write(chunk)

    def note(self, key: str, value: Json) -> None:
        """Keep plain JSON beside the message."""
        self.reducer.notes[key] = value
        if self._on_note:
            self._on_note(key, value)

    def credit(self, index: int, origin: Json) -> None:
        """Note the `[source, step]` that wrote the part at this position."""
        self.note(notes.origin(index), origin)
        if isinstance(self.reducer.part(index), Said):
            self._said[origin[0]].append(index)

    def steps_by(self, source: str, start: int) -> list[list[Part]]:
        """Return a source's text, reasoning and calls from position `start` on, by step."""
        said, steps = self._said[source], defaultdict[int, list[Part]](list)
        for index in said[bisect.bisect_left(said, start) :]:
            _, step = self.reducer.notes[notes.origin(index)]
            steps[step].append(self.reducer.part(index))
        return list(steps.values())

    def replace(self, index: int, data: Data, origin: Json) -> None:
        """Write data over the part at this position, whose origin is its last writer."""
        earlier, part = self.reducer.notes.get(notes.origin(index)), self.reducer.part(index)
        self.write(data)
        if earlier and earlier[0] != origin[0]:
            self.credit(index, origin)
            if index < self._parts_before:
                self._overwritten.setdefault(index, (earlier, part))

    def enter_stage(self, source: str) -> None:
        """Put back the data that this source, or one under it, had left before a pause.

        The handler's earlier writes come again and undo it, but a stage's do not. So the text that
        a stage streams is never taken for a repeat, either.
        """
        self._stages.add(source)
        for index, (origin, part) in list(self._overwritten.items()):
            if isinstance(part, Data) and f"{origin[0]}/".startswith(f"{source}/"):
                self.replace(index, part, origin)
                del self._overwritten[index]

    def add_metadata(self, metadata: Json) -> None:
        """Merge an object into the message's metadata. `None` adds nothing."""
        if metadata is None:
            return
        chunk = MessageMetadata(metadata).frozen()
        if chunk.message_metadata.__class__ is not dict:
            raise ChunkError("messageMetadata: expected an object, since the run adds keys to it")
        self.write(chunk)

    def add_usage(self, usage: Usage, model: str | None) -> None:
        """Count a model call."""
        self.usage += usage
        self.facts["usage"] = self.usage.to_wire()
        if model:
            self.facts["model"] = model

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

    def start_step(self) -> None:
        """Ask for a step boundary."""
        self._steps_open += 1
        self._start_wanted = True

    def finish_step(self, chunk: FinishStep) -> None:
        """Ask for the end of a step that `start_step` began."""
        self._steps_open -= 1
        if chunk.running_tool_results or chunk.late_tool_call_ids:
            self._finishes_wanted.append(chunk)
        self.on_step_finish()

    def reset_step(self, origin: Json) -> None:
        """Take back the current step, if the asking source wrote all of it in its own last step."""
        reducer = self.reducer
        if any(reducer.notes.get(notes.origin(index)) != origin for index in reducer.current_step):
            raise ChunkError("reset-step: it would erase parts of another source or step")
        self.write(ResetStep())
        said = self._said[origin[0]]
        del said[bisect.bisect_left(said, len(reducer)) :]

    def release_markers(self) -> None:
        """Write the step markers that were asked for, if it is safe now."""
        reducer = self.reducer
        if reducer.open or reducer.waiting:
            return
        while self._finishes_wanted:
            self.write(self._finishes_wanted.popleft())
        start = self._start_wanted and self._steps_open > 0
        self._start_wanted = False
        if start and reducer.in_step and not reducer.current_step:
            return
        if reducer.in_step and (start or not self._steps_open):
            self.write(FinishStep())
        if start:
            self.write(StartStep())

    def _holds_back(self, chunk: Chunk) -> bool:
        """Keep a chunk of an echo from the message, or catch up on a text that has proved new."""
        if not isinstance(chunk, TextDelta | TextEnd) or not (echo := self._echoes.get(chunk.id)):
            return False
        if isinstance(chunk, TextDelta) and echo.absorb(chunk):
            return True
        del self._echoes[chunk.id]
        if isinstance(chunk, TextEnd) and echo.excuse():
            return True
        position = len(self.reducer)
        for held in (echo.start, *echo.deltas):
            self.emit(held)
        self.credit(position, echo.origin)
        return False
