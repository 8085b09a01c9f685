"""Decodes a request's JSON a slice at a time, so that the event loop can run in between.

A JSON library holds the GIL for the whole of a call, so a thread would not help. Here a regular
expression finds the longest run of whole items in the next slice, and the library decodes that run.
Only a value that is longer than a slice, or deeply nested, is taken apart by hand.
"""

import re
from collections.abc import Generator
from typing import TypeVar

from ..core.engine.limits import Limits
from ..core.protocol import codec
from ..core.protocol.codec import Json, JsonObject
from ..core.protocol.errors import BadRequest, JSONError
from .requests import too_large

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work that yields wherever it can be paused, and returns its result."""

SLICE = 64 * 1024

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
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


def decode_request(
    raw: bytes | bytearray, limits: Limits, slice_size: int = SLICE
) -> Steps[JsonObject]:
    """Decode a request or frame, or raise a `Refusal` as soon as it passes a limit."""
    try:
        value = yield from _Decoder(raw, limits, slice_size).document()
    except JSONError as error:
        raise BadRequest(f"The request is unreadable: {error}") from None
    except RecursionError:
        raise _too_deep(limits) from None
    if value.__class__ is not dict:
        raise BadRequest("The request must be a JSON object.")
    return value


def _too_deep(limits: Limits) -> BadRequest:
    return BadRequest(f"The request is nested past {limits.describe('nesting')}.")


class _Decoder:
    def __init__(self, raw: bytes | bytearray, limits: Limits, slice_size: int) -> None:
        self._raw = raw
        self._limits = limits
        self._slice_size = slice_size
        self._at = len(_BYTE_ORDER_MARK) if raw.startswith(_BYTE_ORDER_MARK) else 0
        self._values = 0

    def document(self) -> Steps[Json]:
        if b"\0" in self._raw[: self._slice_size]:
            raise JSONError("it has NUL bytes. Send JSON in UTF-8.")
        if len(self._raw) <= self._slice_size:
            return self._check(codec.loads(self._raw), 0)
        value = yield from self._value(0)
        if (yield from self._peek()):
            raise self._fault("there is more after the value")
        return value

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
        raw, pieces, length, is_ascii = self._raw, [""], 0, True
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
                pieces[-1], piece = pieces[-1][:-1], codec.join_text([pieces[-1][-1:], piece])
            pieces.append(piece)
            # One character outside ASCII can make Python take four bytes for every character.
            length, is_ascii = length + len(piece), is_ascii and piece.isascii()
            if length > self._limits.request_characters and not is_ascii:
                raise too_large(self._limits, "request_characters")
            yield
        self._at += 1
        return "".join(pieces)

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

    def _check(self, value: Json, depth: int) -> Json:
        for level_depth, level in enumerate(codec.levels(value), depth):
            self._count(level_depth, sum([len(container) or 1 for container in level]))
        return value

    def _count(self, depth: int, values: int) -> None:
        """Count the values of containers at this depth. An empty one counts as holding one."""
        self._values += values
        if depth >= self._limits.nesting:
            raise _too_deep(self._limits)
        if self._values > self._limits.request_values:
            raise too_large(self._limits, "request_values")

    def _fault(self, what: str) -> JSONError:
        return JSONError(f"not valid JSON: {what} at byte {self._at}")
