"""Drops the inline files of earlier turns from a send that would be too large with them.

The stock client sends its whole chat with every request, data URLs and all. The server has stored
those turns and reads only the new messages. So whatever comes before an assistant's message can
lose its files as the request arrives, and only the last turn's are held.
"""

import re

import anyio.lowlevel

from ..core.protocol import codec
from ..core.protocol.codec import Json

_OMITTED = "data:omitted"
_ANSWER = re.compile(rb'"role": ?"assistant"')
_INLINE_FILE = re.compile(rb'"url": ?"(?=data:)')
_LONGEST_MARK = 32
_STEP = 1 << 18


class Trimmer:
    """Goes once through a request's JSON while that grows."""

    def __init__(self) -> None:
        self._trimmed = 0
        self._searched = 0

    async def trim(self, data: bytearray) -> None:
        """Shorten, in place, the files that come before the last answer that has arrived."""
        end = self._trimmed
        for start in range(self._searched, len(data), _STEP):
            for found in _ANSWER.finditer(data, start, start + _STEP + _LONGEST_MARK):
                end = found.end()
            await anyio.lowlevel.checkpoint()
        if end > self._trimmed:
            kept = await _without_files(data, self._trimmed, end)
            data[self._trimmed : end] = kept
            self._trimmed += len(kept)
        self._searched = max(len(data) - _LONGEST_MARK, self._trimmed)


def lacks_a_file(value: Json) -> bool:
    """Whether a `Trimmer` took something out of this part of a request."""
    items = (item for level in codec.levels(value) for item in level)
    return any(item.__class__ is dict and item.get("url") == _OMITTED for item in items)


async def _without_files(data: bytearray, start: int, end: int) -> bytearray:
    kept, count = bytearray(), 0
    while found := _INLINE_FILE.search(data, start, end):
        kept += data[start : found.end()]
        start = found.end()
        # A URL that has an escaped quote is not base64, and is left as it is.
        if (quote := data.find(b'"', start, end)) > 0 and data[quote - 1] != ord("\\"):
            kept += _OMITTED.encode()
            start = quote
        if (count := count + 1) % 256 == 0:
            await anyio.lowlevel.checkpoint()
    return kept + data[start:end]
