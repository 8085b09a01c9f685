"""Keeps an agent's output as JSON across a pause, and gives back an equal value.

An output's own serializers and validators are no use here: they may rename or leave out fields,
change a value a second time, or pick another member of a union. So each object is recorded as the
name of its class and what it holds.
"""

import dataclasses
import functools
import inspect
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_ai import NativeOutput, PromptedOutput, TextOutput, ToolOutput

from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import UsageError

_COLLECTIONS = (list, tuple, set, frozenset)
_SECRETS = (Secret, SecretBytes, SecretStr)
_LOSSLESS = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")


def dump_output(output: object) -> Json:
    """Return the record of an output."""
    try:
        return {"value": _dump(output)}
    except Exception:
        # The record is loaded only if a later stage pauses, so the error is left to `load_output`.
        return {"class": type(output).__name__}


def load_output(output_type: Any, record: Json) -> Any:
    """Undo `dump_output`. Classes are found in `output_type`, or in a module that is loaded."""
    if "class" in record:
        raise UsageError(f"An agent's output, a {record['class']}, cannot be kept across a pause.")
    classes: dict[str, Any] = {}
    _collect(output_type, classes, {})
    return _load(record["value"], classes)


def has_private_fields(output_type: Any) -> bool:
    """Return whether an output of this type may have a secret field, or an excluded one."""
    classes: dict[str, Any] = {}
    _collect(output_type, classes, {})
    return any(
        issubclass(kind, _SECRETS)
        or any(f.exclude for f in getattr(kind, "__pydantic_fields__", JsonObject()).values())
        for kind in classes.values()
    )


def _dump(value: Any) -> Json:
    kind: Any = value.__class__
    name = _name_of(kind)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind in _COLLECTIONS:
        held = [_dump(item) for item in value]
    elif kind is dict:
        held = [[_dump(key), _dump(item)] for key, item in value.items()]
    elif issubclass(kind, BaseModel):
        held = _dump(value.__getstate__())
    elif dataclasses.is_dataclass(value):
        held = {f.name: _dump(getattr(value, f.name)) for f in dataclasses.fields(value)}
    elif issubclass(kind, _SECRETS):
        held = _dump(value.get_secret_value())
    else:
        held = _adapter(kind).dump_json(value).decode()
    return [name, held]


def _load(record: Json, classes: Mapping[str, Any]) -> Any:
    if record.__class__ is not list:
        return record
    name, held = record
    kind: Any = classes.get(name) or _loaded_class(name)
    new: Any = kind
    if kind in _COLLECTIONS:
        return new(_load(item, classes) for item in held)
    if kind is dict:
        return {_load(key, classes): _load(item, classes) for key, item in held}
    if issubclass(kind, BaseModel):
        # The class may have gained a field during the pause.
        state, value = _load(held, classes), new.__new__(new)
        for key, field in kind.model_fields.items():
            if key not in state["__dict__"] and not field.is_required():
                default = field.get_default(
                    call_default_factory=True, validated_data=state["__dict__"]
                )
                state["__dict__"][key] = default
        value.__setstate__(state)
        return value
    if dataclasses.is_dataclass(kind):
        value = new.__new__(new)
        for key, item in held.items():
            object.__setattr__(value, key, _load(item, classes))
        return value
    if issubclass(kind, _SECRETS):
        return new(_load(held, classes))
    return _adapter(new).validate_json(held)


@functools.lru_cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter[Any](kind, config=_LOSSLESS)


def _name_of(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _loaded_class(name: str) -> Any:
    module, _, path = name.partition(":")
    try:
        return functools.reduce(getattr, path.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        raise UsageError(
            f"An agent's output cannot be kept across a pause, because its class {path} was not "
            "found. Name it in the output type, or define it at the top of a module."
        ) from None


def _collect(spec: Any, classes: dict[str, Any], visited: dict[int, object]) -> None:
    if id(spec) not in visited:
        visited[id(spec)] = spec
        if inspect.isclass(spec):
            classes[_name_of(spec)] = spec
        for inner in _types_in(spec):
            _collect(inner, classes, visited)


def _types_in(spec: Any) -> Iterator[Any]:
    """Yield what an output type, or an annotation within one, is made of."""
    kind: type[Any] = spec.__class__
    if kind in (list, tuple):
        yield from spec
    elif kind is ToolOutput:
        yield spec.output
    elif kind in (NativeOutput, PromptedOutput):
        yield spec.outputs
    elif kind is TextOutput:
        yield spec.output_function
    elif origin := get_origin(spec):
        yield from (origin, *get_args(spec))
    elif kind.__name__ == "TypeAliasType":
        yield spec.__value__
    elif inspect.isclass(spec) and issubclass(spec, BaseModel):
        yield from (field.annotation for field in spec.model_fields.values())
    elif inspect.isclass(spec) or inspect.isroutine(spec):
        with suppress(NameError):
            yield from get_type_hints(spec).values()
