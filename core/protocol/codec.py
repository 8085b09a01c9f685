"""All JSON, in and out.

orjson does the work. It refuses lone surrogates, which JavaScript strings may hold and models may
split over two deltas, so those go through the standard library.
"""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import attrs
import orjson

from .errors import JSONError

Json = Any
JsonObject = dict[str, Any]

Encoded = orjson.Fragment
"""Wraps bytes that are JSON already, so that `dumps` copies them in as they are."""

# orjson's own way with dataclasses would send the fields that a pydantic one excludes.
_OPTIONS = orjson.OPT_PASSTHROUGH_DATACLASS


def dumps(value: Json) -> bytes:
    """Encode strict JSON on one line. NaN and infinities become `null`.

    Dates, dataclasses, attrs and pydantic values are converted, without their private fields.
    Anything else raises `JSONError`.
    """
    try:
        return _trimmed(orjson.dumps(value, _convert, _OPTIONS))
    except TypeError:
        return _dumps_exactly(value)


def loads(text: bytes | bytearray | str) -> Json:
    """Decode strict JSON, or raise `JSONError` with the place of the fault.

    As in JavaScript, an integer past 64 bits may be rounded.
    """
    try:
        return orjson.loads(text)
    except ValueError:
        return loads_exactly(text)


def loads_exactly(text: bytes | bytearray | str) -> Json:
    """Like `loads`, but slower, and no integer is rounded."""
    try:
        return json.loads(text, parse_int=_read_integer, parse_constant=_refuse_constant)
    except ValueError as error:
        raise JSONError(f"not valid JSON: {error}") from None
    except RecursionError:
        raise JSONError("JSON nesting is too deep") from None


def snapshot(value: Json) -> tuple[bytes, Json]:
    """Return a value's JSON, and the copy of it that this JSON holds."""
    try:
        encoded = _trimmed(orjson.dumps(value, _convert, _OPTIONS))
    except TypeError:
        encoded = _dumps_exactly(value)
        return encoded, loads_exactly(encoded)
    return encoded, loads(encoded)


def plain(value: Json) -> Json:
    """Copy a value as JSON would carry it."""
    return snapshot(value)[1]


def join_text(pieces: Iterable[str]) -> str:
    """Concatenate as JavaScript does: the halves of a surrogate pair become one character."""
    text = "".join(pieces)
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def well_formed(value: Json) -> Json:
    """Return a value with U+FFFD for each lone surrogate, or the value itself if it has none."""
    if value.__class__ is str and value.isascii():
        return value
    try:
        orjson.dumps(value, _convert, _OPTIONS)
    except TypeError:
        text = json.dumps(plain(value), ensure_ascii=False)
        return json.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return value


def levels(value: Json) -> Iterator[list[Json]]:
    """Yield the objects and arrays of a decoded value, one depth at a time."""
    level: list[Json] = [value]
    while level := [item for item in level if type(item) in (dict, list)]:
        yield level
        level = [child for item in level for child in _children(item)]


def _trimmed(encoded: bytes) -> bytes:
    """orjson leaves 4 KiB under even the shortest result, and chunks keep theirs. Copy it out."""
    return bytes(memoryview(encoded)) if len(encoded) < 4096 else encoded


def _children(container: Json) -> Iterable[Json]:
    return getattr(container, "values", container.__iter__)()


def _convert(value: Json) -> Json:
    kind = value.__class__
    if hasattr(value, "to_wire") or attrs.has(kind):
        return _convert_record(value)
    if dataclasses.is_dataclass(kind) and not hasattr(kind, "__pydantic_serializer__"):
        return _public(
            value, getattr(value, "__dict__", None) or [f.name for f in dataclasses.fields(kind)]
        )
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=_convert_record)


def _convert_record(value: Json) -> Json:
    """Convert what pydantic does not know."""
    if hasattr(value, "to_wire"):
        return value.to_wire()
    if attrs.has(value.__class__):
        return _public(value, attrs.fields_dict(value.__class__))
    raise TypeError(f"there is no JSON form of {type(value).__name__}")


def _public(value: Json, names: Iterable[str]) -> JsonObject:
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def _dumps_exactly(value: Json) -> bytes:
    options = _OPTIONS | orjson.OPT_NON_STR_KEYS
    try:
        return orjson.dumps(_escape(value), lambda other: _escape(_convert(other)), options)
    except (TypeError, ValueError, RecursionError) as error:
        raise JSONError(f"cannot be encoded as JSON: {error}") from error


def _escape(value: Json) -> Json:
    """Encode ahead of time what orjson refuses: lone surrogates and integers past 64 bits."""
    kind: type[Json] = value.__class__
    if issubclass(kind, dict):
        return {_escape_key(key): _escape(item) for key, item in value.items()}
    if issubclass(kind, list | tuple):
        return [_escape(item) for item in value]
    if kind is int or (kind is str and not value.isascii()):
        return Encoded(json.dumps(value))
    return value


def _escape_key(key: object) -> object:
    return key.encode(errors="replace").decode() if isinstance(key, str) else key


def _read_integer(digits: str) -> int | float:
    """Longer integers take quadratic time, and JavaScript reads them as infinite anyway."""
    return int(digits) if len(digits) < 400 else float(digits)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not allowed")
