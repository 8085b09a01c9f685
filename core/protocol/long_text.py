"""Handles text in slices, since copying or encoding a large file whole stalls the event loop."""

from collections.abc import Iterable, Iterator
from typing import AnyStr

import attrs

from . import codec
from .codec import Json

SLICE = 1 << 16
_BYTES_PER_VALUE = 32


@attrs.frozen
class LongText:
    """A JSON string that is the concatenation of `pieces`. It can be encoded once."""

    pieces: Iterable[str]


def slices(whole: AnyStr, start: int = 0, size: int = SLICE) -> Iterator[AnyStr]:
    """Yield `whole[start:]` in slices."""
    return (whole[at : at + size] for at in range(start, len(whole), size))


def encode_in_pieces(value: Json) -> Iterator[bytes]:
    """Yield a value's JSON in short pieces. It may hold `LongText`, and iterators as arrays."""
    kind = value.__class__
    if _is_short(value):
        yield codec.dumps(value)
    elif kind is LongText or kind is str:
        yield b'"'
        for piece in value.pieces if kind is LongText else [value]:
            yield from (codec.dumps(text)[1:-1] for text in slices(piece))
        yield b'"'
    elif kind is dict:
        for index, (key, item) in enumerate(value.items()):
            yield (b"," if index else b"{") + codec.dumps(key) + b":"
            yield from encode_in_pieces(item)
        yield b"}"
    else:
        yield b"["
        for index, item in enumerate(value):
            if index:
                yield b","
            yield from encode_in_pieces(item)
        yield b"]"


def _is_short(value: Json) -> bool:
    """Whether a value is plain JSON of at most about one slice."""
    room, found = SLICE, [value]
    for item in found:
        kind = item.__class__
        if kind is str:
            room -= len(item)
        elif kind is dict or kind is list:
            if (room := room - _BYTES_PER_VALUE * len(item)) >= 0:
                found += item.values() if kind is dict else item
        elif kind is LongText or issubclass(kind, Iterator):
            return False
    return room >= 0
