"""Decodes JSON a slice at a time, so that the event loop can run in between.

A JSON library holds the GIL for the whole of a call, so a thread would not help. Here a regular
expression finds the longest run of whole items in the next slice, and the library decodes that run.
Only a value that is longer than a slice, or deeply nested, is taken apart by hand.
"""

import re
from collections.abc import Generator
from typing import TypeVar

from . import codec
from .codec import Json
from .errors import JSONError
from .text_builder import TextBuilder

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work that yields wherever it can be paused, and returns its result."""

SLICE = 64 * 1024

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_MATCHED_DEPTH = 6


def _items_pattern() -> re.Pattern[bytes]:
    """Match whole items with the commas between them. Their syntax is the library's to check."""
    atom = _STRING
    for _ in range(_MATCHED_DEPTH):
        atom = rb'%b|[\[{](?:[^"\[\]{}]++|%b)*+[\]}]' % (_STRING, atom)
    item = rb'(?:[^"\[\]{},]++|%b)++(?=[,\]}])' % atom
    return re.compile(rb"%b(?:,%b)*+" % (item, item), re.DOTALL)


_ITEMS = _items_pattern()
_CHARACTERS = re.compile(rb'(?:[^"\\]++|\\u....|\\[^u])*+', re.DOTALL)
_SCALAR = re.compile(rb"[-+.\w]*+")
_SPACE = re.compile(rb"[ \t\r\n]*+")


class SlicedReader:
    """Reads one document from `start` on. A subclass can hold it to limits as it is read."""

    def __init__(self, raw: bytes | bytearray, slice_size: int = SLICE, start: int = 0) -> None:
        self._raw = raw
        self._slice_size = slice_size
        self._at = start

    def document(self) -> Steps[Json]:
        """Return the value, or raise `JSONError`."""
        value = yield from self._value(0)
        if (yield from self._peek()):
            raise self._fault("there is more after the value")
        return value

    def _check(self, value: Json, depth: int) -> Json:
        """See items that were decoded together, in a container at this depth, and return it."""
        return value

    def _count(self, depth: int, values: int) -> None:
        """See that a container at this depth, which is being taken apart, has more values."""

    def _check_string(self, length: int, *, is_ascii: bool) -> None:
        """See how long a string has become."""

    def _value(self, depth: int) -> Steps[Json]:
        first = yield from self._peek()
        if first == b'"':
            return (yield from self._string())
        if first in (b"[", b"{"):
            return (yield from self._container(first, depth))
        return self._load(b"", self._match(_SCALAR), b"")

    def _container(self, opener: bytes, depth: int) -> Steps[Json]:
        found: Json = {} if opener == b"{" else []
        add, closer = (found.update, b"}") if opener == b"{" else (found.extend, b"]")
        self._count(depth, 0)
        self._at += 1
        if (yield from self._peek()) == closer:
            self._count(depth, 1)
            self._at += 1
            return found
        while True:
            yield
            if (yield from self._peek()) and (end := self._match(_ITEMS)) > self._at:
                items = self._check(self._load(opener, end, closer), depth)
            else:
                self._count(depth, 1)
                items = yield from self._item(opener, depth + 1)
            add(items)
            if (yield from self._expect(b",", closer)) == closer:
                return found

    def _item(self, opener: bytes, depth: int) -> Steps[Json]:
        """Return the next item, alone in a container of its kind."""
        if opener == b"[":
            return [(yield from self._value(depth))]
        if (yield from self._peek()) != b'"':
            raise self._fault("expected a key")
        key = yield from self._string()
        yield from self._expect(b":")
        return {key: (yield from self._value(depth))}

    def _string(self) -> Steps[str]:
        raw, text, last, length, is_ascii = self._raw, TextBuilder(), "", 0, True
        self._at += 1
        while raw[self._at : self._at + 1] != b'"':
            # A slice must not end within an escape, or within the bytes of a character.
            end = min(self._at + self._slice_size, len(raw))
            if raw.find(b"\\", self._at, end) >= 0:
                end = self._match(_CHARACTERS)
            elif (quote := raw.find(b'"', self._at, end)) >= 0:
                end = quote
            for _ in range(3):
                end -= end < len(raw) and raw[end] & 0xC0 == 0x80
            if end <= self._at:
                raise self._fault("the string is unfinished or has a bad escape")
            piece = self._load(b'"', end, b'"')
            if "\udc00" <= piece[0] <= "\udfff":  # It may be the second half of a pair.
                last, piece = last[:-1], codec.join_text([last[-1:], piece])
            text.add(last)
            last = piece
            length, is_ascii = length + len(piece), is_ascii and piece.isascii()
            self._check_string(length, is_ascii=is_ascii)
            yield
        self._at += 1
        text.add(last)
        return text.build()

    def _peek(self) -> Steps[bytes]:
        """Skip white space, and return the next byte, which at the end is none."""
        while (end := self._match(_SPACE)) > self._at:
            self._at = end
            yield
        return bytes(self._raw[self._at : self._at + 1])

    def _expect(self, *marks: bytes) -> Steps[bytes]:
        if (mark := (yield from self._peek())) not in marks:
            raise self._fault(f"expected {b' or '.join(marks).decode()}")
        self._at += 1
        return mark

    def _match(self, pattern: re.Pattern[bytes]) -> int:
        """Return how far into the next slice the pattern matches."""
        found = pattern.match(self._raw, self._at, self._at + self._slice_size)
        return found.end() if found else self._at

    def _load(self, opener: bytes, end: int, closer: bytes) -> Json:
        try:
            value = codec.loads(b"".join((opener, self._raw[self._at : end], closer)))
        except JSONError as error:
            raise JSONError(f"{error}, counted from byte {self._at - len(opener)}") from None
        self._at = end
        return value

    def _fault(self, what: str) -> JSONError:
        return JSONError(f"not valid JSON: {what} at byte {self._at}")
