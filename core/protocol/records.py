"""How chunks and parts cross the wire.

A record's attrs fields are its whole schema: the name gives the camelCase key, the annotation gives
the check, and a field that holds its default is left out, because clients reject `null`.
"""

import enum
import functools
from collections.abc import Callable, Mapping
from types import UnionType
from typing import (
    Any,
    ClassVar,
    Literal,
    Self,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import attrs

from .codec import JsonObject
from .errors import ChunkError

ProviderMetadata = dict[str, JsonObject]
"""Opaque data under its vendor's name, such as `{"anthropic": {"signature": "..."}}`."""


class Unset(enum.Enum):
    """Marks a field as absent where `None` would mean JSON's `null`."""

    UNSET = enum.auto()


UNSET = Unset.UNSET


class Record:
    """A frozen value with a JSON form."""

    __slots__ = ()
    TYPE: ClassVar[str] = ""

    def to_wire(self) -> JsonObject:
        """Return the JSON object that a client would hold. Payloads are shared, not copied."""
        wire: JsonObject = {"type": self.TYPE} if self.TYPE else {}
        for name, key, default, _, _ in _schema(type(self)):
            if (value := getattr(self, name)) is not default:
                wire[key] = value
        return wire

    @classmethod
    def from_wire(cls, wire: Mapping[str, Any]) -> Self:
        """Read a JSON object, ignoring unknown keys. A `ChunkError` names the field at fault."""
        values: JsonObject = {}
        for name, key, default, accepts, expected in _schema(cls):
            if (value := wire.get(key, default)) is not default:
                if not accepts(value):
                    raise ChunkError(f"{key}: expected {expected}")
                values[name] = value
            elif default is attrs.NOTHING:
                raise ChunkError(f"{key}: missing")
        return cls(**values)

    @classmethod
    def wire_keys(cls) -> set[str]:
        """List the keys that the JSON form may have."""
        return {"type", *(key for _, key, *_ in _schema(cls))}


_Field = tuple[str, str, object, Callable[[Any], bool], str]
"""A name, its key, its default, its test, and the words for what that test wants."""


@functools.cache
def _schema(record: type[Any]) -> list[_Field]:
    return [
        (field.name, _camel(field.name), field.default, *_check(field.type))
        for field in attrs.fields(record)
        if field.init
    ]


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def _check(hint: Any) -> tuple[Callable[[Any], bool], str]:
    """Turn an annotation into a test and the words for what it wants."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda _: True, "any value"
    if origin is Literal:
        return arguments.__contains__, " or ".join(map(repr, arguments))
    if origin in (Union, UnionType):
        options = [_check(option) for option in arguments if option is not type(None)]
        if len(options) == 1:
            return options[0]
        return (
            lambda value: any(accepts(value) for accepts, _ in options),
            " or ".join(words for _, words in options),
        )
    if origin is list:
        item, words = _check(arguments[0])
        return lambda value: value.__class__ is list and all(map(item, value)), f"[{words}, ...]"
    if origin is dict:
        item, words = _check(arguments[1])
        return (
            lambda value: value.__class__ is dict and all(map(item, value.values())),
            "an object" if arguments[1] is Any else f"an object whose values are each {words}",
        )
    if is_typeddict(hint):
        keys = {key: _check(inner)[0] for key, inner in get_type_hints(hint).items()}
        return (
            lambda value: (
                value.__class__ is dict
                and value.keys() >= hint.__required_keys__
                and all(accepts(value[key]) for key, accepts in keys.items() if key in value)
            ),
            "{" + ", ".join(keys) + "}",
        )
    words = {str: "a string", bool: "true or false", int: "an integer"}.get(hint, "an object")
    return lambda value: value.__class__ is hint, words
