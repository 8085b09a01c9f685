"""Runs a function once for a message, under the same commit rule as a tool."""

import inspect
from collections.abc import Callable

import anyio
import anyio.to_thread

from ..protocol import codec, notes
from ..protocol.codec import Json
from ..protocol.errors import Interrupted
from .boundaries import Boundaries
from .source import Source
from .tasks import resolve


async def run_once(
    source: Source,
    key: str,
    function: Callable[[], object],
    *,
    idempotent: bool,
    boundaries: Boundaries,
    threads: anyio.CapacityLimiter,
) -> Json:
    """Return the function's recorded result, or else run it and record that."""
    draft, note = source.draft, notes.once(f"{source.key}/{key}")
    if "value" not in draft.notes.get(note, {}):
        await boundaries.cross()
    async with source.checkpoints.once_locks[note]:
        record = draft.notes.get(note)
        if record == {} and not idempotent:
            raise Interrupted(
                f"The step {key!r} was interrupted and may have taken effect, "
                "so it is not run again."
            )
        if not record:
            with boundaries.step.hold(), boundaries.work.hold():
                source.keep_step()
                draft.note(note, {})
                await draft.commit()
                try:
                    value = await _call(function, threads)
                except Exception:
                    draft.drop_note(note)
                    raise
                draft.note(note, {"value": codec.plain(value)})
                draft.count_progress()
                await draft.commit()
        return codec.plain(draft.notes[note]["value"])


async def _call(function: Callable[[], object], threads: anyio.CapacityLimiter) -> object:
    if inspect.iscoroutinefunction(function):
        return await function()
    # In a tuple, because a lambda may return a coroutine, which trio refuses from a thread.
    (value,) = await anyio.to_thread.run_sync(
        lambda: (function(),), abandon_on_cancel=True, limiter=threads
    )
    return await resolve(value)
