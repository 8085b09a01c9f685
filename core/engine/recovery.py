"""Prepares a stored message for going on, after a crash, a hand-over or Continue.

These functions are pure. A `Reducer` here holds the stored message with its journal folded in.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from attrs import evolve

from ..protocol import notes
from ..protocol.codec import JsonObject
from ..protocol.errors import UsageError
from ..protocol.messages import (
    Message,
    Part,
    ReasoningPart,
    Said,
    StepStartPart,
    TextPart,
    ToolPart,
)
from ..protocol.reducer import Reducer
from ..protocol.tool_states import after
from .endings import close_call
from .notices import without_cut_short

AnyHandler = TypeVar("AnyHandler", bound=Callable[..., Awaitable[object]])

_OF_ONE_PASS = notes.prefixes(
    *(notes.streaming, notes.unresumable),
    *(notes.started, notes.unshown, notes.on_hold, notes.editable, notes.takes_value),
)
"""The kinds of note about work that was under way."""
_FOR_GOING_ON = _OF_ONE_PASS + notes.prefixes(
    *(notes.task, notes.result, notes.failure, notes.cut_short, notes.allowance, notes.loop),
    *(notes.left_open, notes.once, notes.question, notes.child, notes.snapshot, notes.file_link),
    notes.elicitation,
)
_COUNTERS = (notes.ATTEMPTS, notes.FACTS, notes.PASS, notes.PROGRESS)


def durable(handler: AnyHandler) -> AnyHandler:
    """Declare that a handler is safe to run again from the top, so that it outlasts a crash.

    Its own side effects belong in `ctx.once`.
    """
    if not callable(handler):
        raise UsageError(f"@durable is for a handler, not for {type(handler).__name__}.")
    marked: Any = handler
    try:
        marked.is_durable = True
    except AttributeError:
        # A bound method takes no attributes.
        marked = functools.update_wrapper(functools.partial(handler), handler)
        marked.is_durable = True
    return marked


def is_durable(handler: Callable[..., object]) -> bool:
    """Whether this is an agent, a stage that says so, or a handler marked by `@durable`."""
    if any(getattr(item, "is_durable", None) is True for item in (handler, type(handler).__call__)):
        return True
    inner = cast(Any, handler).func if isinstance(handler, functools.partial) else None
    return inner is not None and is_durable(inner)


def rewind(reducer: Reducer) -> Message | None:
    """Return the message to go on from, without what was half-streamed. `None` if there is none."""
    message = reducer.message
    noted = message.notes
    # Release 0.1.0 did not record which of its calls had started.
    is_unrecorded = notes.PASS not in noted and notes.subjects(noted, notes.task)
    if is_unrecorded or notes.subjects(noted, notes.unresumable):
        return None
    kept: list[int] = []
    has_dropped = False
    for index, part in enumerate((*message.parts, StepStartPart())):
        if isinstance(part, StepStartPart):
            if has_dropped and kept and isinstance(message.parts[kept[-1]], StepStartPart):
                kept.pop()
            has_dropped = False
        elif _is_half_streamed(part, index, noted):
            has_dropped = True
            continue
        kept.append(index)
    kept.pop()
    origins = {notes.origin(index) for index in range(len(message.parts) + 1)}
    remaining = {k: v for k, v in _without(noted, notes.streaming("")).items() if k not in origins}
    for new, old in enumerate(kept):
        if origin := noted.get(notes.origin(old)):
            remaining[notes.origin(new)] = origin
    return evolve(message, parts=[message.parts[index] for index in kept], notes=remaining)


def salvage(reducer: Reducer) -> Message:
    """Return the message with all its text and nothing open, for a run that is ended at once."""
    message = reducer.message
    parts, noted = list(message.parts), dict(message.notes)
    for index, part in enumerate(parts):
        if isinstance(part, TextPart | ReasoningPart) and part.state == "streaming":
            parts[index] = evolve(part, state="done")
        elif isinstance(part, ToolPart) and part.state == "input-streaming":
            parts[index] = after(part, close_call(part))
        elif isinstance(part, ToolPart) and part.state == "approval-responded":
            # A framework may have started an approved call without a record.
            noted[notes.started(part.tool_call_id)] = True
    return evolve(message, parts=parts, notes=noted)


def progress(message: Message) -> int:
    """Return a count that grows with each finished step, tool call and `once` function."""
    return message.notes.get(notes.PROGRESS, 0)


def can_continue(message: Message) -> bool:
    """Whether an answer was paused, stopped, failed, interrupted or cut short by a limit."""
    if message.role != "assistant" or notes.SEALED in message.notes:
        return False
    metadata: JsonObject = message.metadata if message.metadata.__class__ is dict else {}
    return (
        metadata.get("outcome") in ("paused", "stopped", "failed", "interrupted")
        or metadata.get("finishReason") == "length"
        or bool(notes.subjects(message.notes, notes.cut_short))
    )


def reopen(message: Message) -> Message:
    """Return the message that Continue goes on from. Its parts are unchanged.

    Stages that failed or were cut short count as unfinished again. The exception is a failure that
    the handler went on from with another stage, whose work would otherwise be done twice.
    """
    if message.metadata.__class__ is dict and message.metadata.get("outcome") == "paused":
        return message
    noted = _without(message.notes, *_OF_ONE_PASS, notes.cut_short(""))
    noted.pop(notes.ATTEMPTS, None)
    for call_id in notes.subjects(message.notes, notes.started):
        # A sub-agent that was cut off goes on. Called anew, it would repeat its tools.
        if notes.child(f"{call_id!r}/id") in noted and notes.unshown(call_id) not in message.notes:
            noted[notes.on_hold(call_id)] = []
    steps: dict[str, int] = {}
    spoke: set[str | None] = set()
    for index, part in enumerate(message.parts):
        source, step = notes.origin_of(noted, index)
        steps[source] = max(step, steps.get(source, 0))
        if isinstance(part, Said):
            spoke.add(notes.stage_of(noted, source))
            noted[notes.left_open(source)] = True
    later_work = {notes.task(stage) for stage in spoke if stage}
    for key in reversed([*message.notes]):
        if key in later_work:
            break
        if key.startswith(notes.failure("")):
            del noted[key]
    for stage in notes.subjects(noted, notes.task):
        if notes.cut_short(stage) in message.notes:
            noted.pop(notes.result(stage), None)
        elif notes.result(stage) not in noted:
            # What it remembered was for a pause, whose calls have been closed since.
            noted.pop(notes.memory(stage), None)
        if notes.result(stage) not in noted:
            answers = noted.get(notes.loop(stage), {}).get("answers", ())
            noted[notes.allowance(stage)] = max([steps.get(stage, 0), *map(int, answers)])
    return evolve(message, metadata=without_cut_short(message.metadata), notes=noted)


def seal(message: Message) -> Message:
    """Drop the notes that serve only for going on, since they may hold secrets.

    What later turns need stays: origins, what models saw, and the memory of finished stages.
    """
    noted = message.notes
    kept = _without(noted, *_FOR_GOING_ON)
    for key in _COUNTERS:
        kept.pop(key, None)
    for source in notes.subjects(noted, notes.memory):
        is_unfinished = notes.task(source) in noted and notes.result(source) not in noted
        if is_unfinished or "/@" not in source:
            del kept[notes.memory(source)]
    if len(kept) == len(noted):
        return message
    return evolve(message, notes=kept | {notes.SEALED: True} if can_continue(message) else kept)


def _without(noted: notes.Notes, *prefixes: str) -> JsonObject:
    return {key: value for key, value in noted.items() if not key.startswith(prefixes)}


def _is_half_streamed(part: Part, index: int, noted: notes.Notes) -> bool:
    source, step = notes.origin_of(noted, index)
    if index < noted.get(notes.PASS, {}).get("start", 0):
        return False
    if noted.get(notes.streaming(source)) == step:
        return True
    if isinstance(part, ToolPart):
        # A stage takes up its own open calls. Any other source writes them again.
        is_written_again = not part.is_settled and notes.stage_of(noted, source) is None
        return part.state == "input-streaming" or is_written_again
    return isinstance(part, TextPart | ReasoningPart) and part.state == "streaming"
