"""A handler runs again from the top after a pause, a crash or Continue. This knows what it did.

A call of a stage is matched with the calls that the same context made before:

1. One with the same name, instructions and prompt is the same call. Equal calls go by order.
2. Otherwise the first unmatched call that resembles it is considered. If that one is unfinished,
   it goes on. If it has ended, its result is returned only to a stage of the same given name, or
   with the same instructions and prompt. Any other stage runs afresh, unless that could repeat
   tools: then the run fails and says to name the agents.
3. If a match by rule 2 proves wrong, the run fails and says the same.

A part is a repeat, and is left out, if its source wrote an equal one before. The resume point is
where an unfinished stage ends. From there on, nothing from before that stage is matched by rule 2
or taken as repeated.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator

import anyio
import attrs

from ..protocol import notes
from ..protocol.content import Content, Data
from ..protocol.errors import UsageError
from ..protocol.messages import Message, Part, ReasoningPart, TextPart, ToolPart
from .draft import Draft
from .identity import EarlierCall, StageCall, scope_of

Written = tuple[type[Part], str]
"""A kind of part with its text, its tool's name or its JSON."""

_ADVICE = "Give each agent its own name=, and call them in the same order on every pass."


@attrs.define
class Cursor:
    """How far one source has come in this pass."""

    key: str
    step: int
    """How many steps it has begun, in all passes."""
    resume_point: int
    """Parts before this position are behind it, and cannot be repeated."""
    positions: list[int] = attrs.field(factory=list[int])
    """Where its parts are, in order."""


def content_of(part: Part) -> Written:
    """Return what has to be equal for a part to repeat this one."""
    if isinstance(part, TextPart | ReasoningPart):
        return type(part), part.text
    if isinstance(part, ToolPart):
        return ToolPart, part.tool_name
    return Content, part.json.decode() if isinstance(part, Content) else ""


class Checkpoints:
    """What the earlier passes left in `base`, and how much of it this pass has met again."""

    def __init__(self, base: Message, draft: Draft) -> None:
        self.once_locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._draft = draft
        self._parts_before = len(base.parts)
        self._cursors: dict[str, Cursor] = {}
        self._unrepeated: dict[tuple[str, int], dict[Written, deque[int]]] = {}
        self._overwritten: dict[int, tuple[str, int, Data]] = {}
        self._labels: dict[str, Iterator[int]] = {}
        self._calls = {
            key: EarlierCall(key, base.notes) for key in notes.subjects(base.notes, notes.task)
        }
        self._equals: dict[Hashable, list[EarlierCall]] = defaultdict(list)
        self._unmatched: dict[str, dict[str, EarlierCall]] = defaultdict(dict)
        self._guessed: set[str] = set()
        for call in self._calls.values():
            self._equals[call.scope, call.name, call.purpose, call.prompt].append(call)
            self._unmatched[call.scope][call.key] = call
        for index, part in enumerate(base.parts):
            if notes.origin(index) in base.notes:
                self._read_part(index, part, base.notes)

    def cursor(self, key: str, parent: Cursor | None) -> Cursor:
        """Return where a new source begins."""
        resume_point = parent.resume_point if parent else 0
        if earlier := self._cursors.get(key):
            return attrs.evolve(earlier, resume_point=resume_point)
        return Cursor(key, 0, resume_point)

    def enter_stage(self, caller: Cursor, call: StageCall) -> str:
        """Record a stage's call, and return the key of the source that it writes as.

        Raises `UsageError` if it cannot be told whether the call was made before.
        """
        scope = scope_of(caller.key, call.name)
        earlier = self._same_call(scope, caller, call) or self._similar_call(scope, caller, call)
        key = earlier.key if earlier else self._new_key(f"{caller.key}/@{call.name}")
        self._unmatched[scope].pop(key, None)
        self._draft.note(notes.task(key), call.to_note())
        # The handler's writes are made again and may undo a stage's, which are not made again.
        for index, (source, step, data) in list(self._overwritten.items()):
            if notes.is_under(source, key):
                self.replace_data(Cursor(source, step, 0), index, data)
                del self._overwritten[index]
        return key

    def leave_stage(self, caller: Cursor, key: str) -> None:
        """Move the caller's resume point past a stage that has done work in this pass."""
        if earlier := self._calls.get(key):
            caller.resume_point = max(caller.resume_point, earlier.position or 0)

    def replace_data(self, writer: Cursor, index: int, data: Data) -> None:
        """Write data over the part at this position, whose origin is its last writer."""
        draft = self._draft
        (source, step), old = notes.origin_of(draft.notes, index), draft.reducer.part(index)
        draft.write(data)
        if source != writer.key:
            draft.note(notes.origin(index), [writer.key, writer.step])
            if index < self._parts_before and isinstance(old, Data):
                self._overwritten.setdefault(index, (source, step, old))

    def unrepeated(self, writer: Cursor) -> Iterator[Written]:
        """Yield the parts that this source may yet repeat."""
        parts = self._unrepeated.get(self._slot(writer.key, writer.step), {})
        return (content for content, at in parts.items() if at[-1] >= writer.resume_point)

    def take_repeat(self, writer: Cursor, content: Written) -> bool:
        """Whether this is a repeat. Each earlier part accounts for one repeat only."""
        parts = self._unrepeated.get(self._slot(writer.key, writer.step), {})
        while positions := parts.get(content):
            position = positions.popleft()
            if not positions:
                del parts[content]
            if position >= writer.resume_point:
                return True
        return False

    def _slot(self, source: str, step: int) -> tuple[str, int]:
        """A stage goes on from its last step, so only what it wrote in that step comes again."""
        return source, step if notes.task(source) in self._draft.notes else 0

    def _read_part(self, index: int, part: Part, noted: notes.Notes) -> None:
        source, step = notes.origin_of(noted, index)
        cursor = self._cursors.setdefault(source, Cursor(source, step, 0))
        cursor.step = max(step, cursor.step)
        cursor.positions.append(index)
        stage = self._calls.get(notes.stage_of(noted, source) or "")
        # Data may have been written by someone else first, so its position says nothing.
        if stage and stage.position is None and not isinstance(part, Data):
            stage.position = index
        if isinstance(part, ToolPart):
            if stage:
                stage.tools.add(part.tool_name)
            # After a pause a hand-written call is a new one. Only a crash makes it come again.
            if stage or index < noted.get(notes.PASS, {}).get("start", self._parts_before):
                return
        parts = self._unrepeated.setdefault(self._slot(source, step), {})
        parts.setdefault(content_of(part), deque()).append(index)

    def _same_call(self, scope: str, caller: Cursor, call: StageCall) -> EarlierCall | None:
        equals = self._equals.get((scope, call.name, call.purpose, call.prompt), [])
        found = None
        for earlier in equals:
            if call.is_named or earlier.traits in (None, call.traits):
                found = found or earlier
                if earlier.caller == caller.key:
                    found = earlier
                    break
        if found is None:
            return None
        if found.key in self._guessed:
            raise UsageError(
                f"The handler ran again, and another call came before this one of {call.name} "
                f"and was taken for it. {_ADVICE}"
            )
        equals.remove(found)
        return found

    def _similar_call(self, scope: str, caller: Cursor, call: StageCall) -> EarlierCall | None:
        similar = [
            earlier
            for earlier in self._unmatched[scope].values()
            if earlier.resembles(call)
            and not (earlier.has_ended and (earlier.position or 0) < caller.resume_point)
        ]
        if not similar:
            return None
        earlier = min(similar, key=lambda e: (e.purpose != call.purpose, e.caller != caller.key))
        has_same_task = 0 != call.purpose == earlier.purpose and call.prompt == earlier.prompt
        if not earlier.has_ended or call.is_named or has_same_task:
            self._guessed.add(earlier.key)
            return earlier
        if earlier.tools:
            raise UsageError(
                f"The handler ran again, and it cannot be told whether {call.name} is the agent "
                f"that has already called {min(earlier.tools)}. {_ADVICE}"
            )
        del self._unmatched[scope][earlier.key]
        return None

    def _new_key(self, label: str) -> str:
        numbers = self._labels.setdefault(label, itertools.count(1))
        keys = (f"{label}~{number}#1" if number > 1 else f"{label}#1" for number in numbers)
        return next(key for key in keys if key not in self._calls)
