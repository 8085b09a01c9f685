"""Remembers what each message of a conversation was converted to.

A conversation mostly grows at its end, from step to step and from turn to turn. So each conversion
keeps its last input and output, and converts only what follows the start that both inputs share.
Messages are compared with `==`, which ignores `author` and `notes`: see `shared.taken_from_app`.
"""

import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import anyio.lowlevel

from ..protocol.content import File
from ..protocol.data_urls import is_data_url
from ..protocol.long_text import SLICE
from ..protocol.messages import Message, TextPart
from .pacing import end_of_turn, in_turns

T = TypeVar("T")
Convert = Callable[[Message], Iterable[T]]
ConvertAt = Callable[[int, Message], Iterable[T]]

_FEWEST_MESSAGES = 3
"""With fewer, converting them is quicker than using the memo."""
_BLOCK = 1 << 19


class Memo:
    """The conversions of one chat. Nothing may change a message that it was given or has made."""

    def __init__(self) -> None:
        self._recent: dict[Hashable, _Conversion] = {}
        self._older: dict[Hashable, _Conversion] = {}

    @property
    def encoded_size(self) -> int:
        """How many bytes `encode` keeps."""
        made = (each.made for each in (*self._recent.values(), *self._older.values()))
        return sum(len(each) for each in made if isinstance(each, bytearray))

    def age(self) -> None:
        """Forget the conversions that have not been used since the call before this one."""
        self._recent, self._older = {}, self._recent

    def convert(
        self, key: Hashable, messages: Sequence[Message], convert: Convert[T]
    ) -> Awaitable[list[T]]:
        """Return all that `convert` gives for each message. Other tasks run during a long job.

        `key` names the conversion, and has to hold all that it depends on besides the message.
        """
        return self.convert_at(key, messages, lambda _, message: convert(message))

    async def convert_at(
        self, key: Hashable, messages: Sequence[Message], convert: ConvertAt[T]
    ) -> list[T]:
        """Like `convert`, for a function that is given the message's position too."""
        if len(messages) < _FEWEST_MESSAGES:
            return [each for index, it in enumerate(messages) for each in convert(index, it)]
        conversion = self._take(key, list, messages)
        while not conversion.extend(messages, convert, until=end_of_turn()):
            await anyio.lowlevel.checkpoint()
        results: list[T] = conversion.made.copy()
        if conversion.gaps:
            async for index in in_turns(reversed(conversion.gaps)):
                conversion.fill_gap(results, index, convert(index, messages[index]))
        self._recent[key] = conversion
        return results

    def collect(self, key: Hashable, messages: Sequence[Message], pick: Convert[T]) -> list[T]:
        """Like `convert`, with no pause, for a function that only picks something out."""
        if len(messages) < _FEWEST_MESSAGES:
            return [each for message in messages for each in pick(message)]
        conversion = self._take(key, list, messages)
        conversion.extend(messages, lambda _, message: pick(message), until=math.inf)
        results: list[T] = conversion.made.copy()
        for index in reversed(conversion.gaps):
            conversion.fill_gap(results, index, pick(messages[index]))
        self._recent[key] = conversion
        return results

    async def encode(
        self,
        key: Hashable,
        messages: Sequence[Message],
        encode: Callable[[int, Message], bytes | None],
    ) -> list[bytes | int]:
        """Return the messages' bytes, joined into blocks.

        A message that is too large to keep has its position there instead. So has one for which
        `encode` returns `None`.
        """
        conversion = self._take(key, bytearray, messages)
        while not conversion.extend(messages, encode, until=end_of_turn()):
            await anyio.lowlevel.checkpoint()
        blocks = [block async for block in in_turns(conversion.blocks())]
        self._recent[key] = conversion
        return blocks

    def _take(self, key: Hashable, kind: type[Any], messages: Sequence[Message]) -> "_Conversion":
        """Take a conversion out while it is in use, so that no other task sees it half done."""
        if conversion := self._recent.pop(key, None) or self._older.pop(key, None):
            conversion.rewind(messages)
        return conversion or _Conversion(kind())


class _Conversion:
    """The messages that were last given, and what was made of them."""

    def __init__(self, made: Any) -> None:
        self.made = made
        """A list or a bytearray."""
        self.gaps: list[int] = []
        """The positions of the messages whose results are not kept."""
        self._given: list[Message | None] = []
        """A bulky message is `None` here."""
        self._starts = [0]
        """Where each message's results begin in `made`, and last its length."""

    def rewind(self, messages: Sequence[Message]) -> None:
        """Drop what follows the start that these messages share with the last ones."""
        given = self._given
        wanted: Sequence[Message | None] = messages
        if self.gaps:
            wanted = masked = list[Message | None](messages)
            for index in self.gaps:
                if index < len(messages) and _is_bulky(messages[index]):
                    masked[index] = None
        known = min(len(given), len(wanted))
        while known and given[known - 1] is not wanted[known - 1]:
            known -= 1
        # Comparing whole lists is quick, since an item is taken as equal to itself unread.
        given[known:] = wanted[known:]
        if given != wanted:
            known = 0
        del given[known:]
        if len(self._starts) > known + 1:
            del self.made[self._starts[known] :], self._starts[known + 1 :]
            self.gaps = [index for index in self.gaps if index < known]

    def extend(
        self,
        messages: Sequence[Message],
        convert: Callable[[int, Message], Iterable[Any] | None],
        *,
        until: float,
    ) -> bool:
        """Convert the messages that are new. Return `False` if the time was up before that."""
        for index in range(len(self._given), len(messages)):
            if time.monotonic() > until:
                return False
            message = None if _is_bulky(messages[index]) else messages[index]
            if message is None or (results := convert(index, message)) is None:
                self.gaps.append(index)
            else:
                self.made += results
            self._given.append(message)
            self._starts.append(len(self.made))
        return True

    def fill_gap(self, results: list[T], index: int, missing: Iterable[T]) -> None:
        """Add to a copy of `made` what is not kept of one message. Begin with the last gap."""
        results[self._starts[index] : self._starts[index]] = missing

    def blocks(self) -> Iterator[bytes | int]:
        """Yield the bytes in `made`, with the position of each gap at its place."""
        start = 0
        for index in (*self.gaps, None):
            end = self._starts[-1 if index is None else index]
            for at in range(start, end, _BLOCK):
                yield bytes(memoryview(self.made)[at : min(at + _BLOCK, end)])
            if index is not None:
                yield index
            start = end


def _is_bulky(message: Message) -> bool:
    """Whether it holds a file's bytes or a very long text, which must not stay in memory."""
    for part in message.parts:
        if isinstance(part, TextPart):
            if len(part.text) > SLICE:
                return True
        elif isinstance(part, File) and is_data_url(part.url):
            return True
    return False
