"""Does long work on the event loop in turns of a few milliseconds, with other tasks in between.

A turn is measured by the clock, so a caller need not know what an item costs, and loops may nest.
"""

import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

import anyio.lowlevel

from ..protocol import codec
from ..protocol.codec import Json
from ..protocol.sliced_json import SlicedReader, Steps
from .limits import MIB

T = TypeVar("T")

_LONGEST_TURN = 0.002


def end_of_turn() -> float:
    """Return when a turn that begins now is used up, by `time.monotonic`."""
    return time.monotonic() + _LONGEST_TURN


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Yield the items, and let other tasks run whenever the caller has used up a turn."""
    pause_at = end_of_turn()
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            await anyio.lowlevel.checkpoint()
            pause_at = end_of_turn()


async def take_steps(steps: Steps[T]) -> T:
    """Take all the steps, and return their result."""
    try:
        while True:
            pause_at = end_of_turn()
            while time.monotonic() < pause_at:
                next(steps)
            await anyio.lowlevel.checkpoint()
    except StopIteration as finished:
        return finished.value


async def load_json(raw: bytes) -> Json:
    """Do as `codec.loads`. Slices cost more in all, so only a long document is read in them."""
    return codec.loads(raw) if len(raw) < MIB else await take_steps(SlicedReader(raw).document())
