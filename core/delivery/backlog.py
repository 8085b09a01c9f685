"""What waits for one reader."""

from typing import NamedTuple

from ..engine.limits import MIB, Limits
from ..protocol.chunks import Chunk, Delta
from ..protocol.compact import compact
from ..protocol.errors import TooSlow
from .encoder import SLICE, Payload

Item = Chunk | Payload

_OVERHEAD = 64


class Backlog:
    """Chunks and finished payloads that a reader has not taken yet.

    As it grows, its short deltas are joined and the values that later ones replace are dropped.
    """

    __slots__ = ("_compact_at", "_first_size", "items", "size")

    def __init__(self) -> None:
        self.items: list[Item] = []
        self.size = 0
        self._first_size = 0
        self._compact_at = MIB

    def add(self, item: Item, limit: float) -> bool:
        """Append an item. Return False instead if the backlog is past the limit even compacted.

        The first item does not count, since a long history is no sign of a slow reader.
        """
        is_over = self.size - self._first_size > limit
        if is_over or self.size > self._compact_at:
            self.items = self.take()
            self.size = sum(map(_weigh, self.items))
            self._first_size = 0 if isinstance(self.items[0], Delta) else _weigh(self.items[0])
            self._compact_at = 2 * self.size + MIB
            if is_over and self.size - self._first_size > limit * 0.9:
                return False
        self.size += len(item.delta) + _OVERHEAD if isinstance(item, Delta) else _weigh(item)
        if not self.items:
            self._first_size = self.size
        self.items.append(item)
        return True

    def take(self) -> list[Item]:
        """Empty the backlog, and return its items compacted."""
        items, size = self.items, self.size
        self.items, self.size, self._first_size, self._compact_at = [], 0, 0, MIB
        if len(items) <= 1:
            return items
        if size - _OVERHEAD * len(items) <= SLICE:
            return list(compact(items))
        guarded = (_Unjoined(item) if _is_long_delta(item) else item for item in items)
        return [item.delta if isinstance(item, _Unjoined) else item for item in compact(guarded)]


class _Unjoined(NamedTuple):
    """Hides a delta from `compact` where joining would save little, and copy it for each reader."""

    delta: Item


def _is_long_delta(item: Item) -> bool:
    return isinstance(item, Delta) and len(item.delta) > _OVERHEAD


def _weigh(item: Item) -> int:
    if isinstance(item, Chunk):
        return len(item.delta if isinstance(item, Delta) else item.json) + _OVERHEAD
    return (len(item) if isinstance(item, bytes) else sum(map(len, item))) + _OVERHEAD


def too_slow(limits: Limits) -> TooSlow:
    """Return the refusal for a reader whose backlog is full."""
    return TooSlow(f"This reader is past {limits.describe('viewer_backlog')}. Resume to go on.")
