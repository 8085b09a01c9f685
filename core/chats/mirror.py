"""Follows a run that another process owns, by folding its journal."""

from collections.abc import Sequence

import anyio

from ..protocol.messages import Message
from ..protocol.reducer import Reducer
from .feed import Feed
from .journal import TRANSIENT, fold


class Mirror:
    """Feeds local viewers from numbered lines, which may come from the bus, the store or both."""

    def __init__(self, base: Message, feed: Feed) -> None:
        self.feed = feed
        self.position = 0
        self.last_heard = -float("inf")
        """When the bus last brought lines that could be used."""
        self._reducer = Reducer(base)
        feed.catch_up = self._reducer.replay

    def take(self, position: int, lines: Sequence[bytes]) -> bool:
        """Apply the lines that are new. False if some are missing before them."""
        if position > self.position:
            return False
        for line in lines:
            is_new = position == self.position and not self.feed.ended.is_set()
            if not line.startswith(TRANSIENT):
                position += 1
                self.position += is_new
            if is_new and (chunk := fold(self._reducer, line)):
                self.feed.write(chunk)
        return True

    def take_live(self, position: int, lines: Sequence[bytes]) -> bool:
        """Do the same for lines from the bus."""
        if taken := self.take(position, lines):
            self.last_heard = anyio.current_time()
        return taken
