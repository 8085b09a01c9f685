"""Reads a call's input that a model or its server encoded as JSON once too often.

The tool's schema decides: a string is decoded only where the schema does not allow that string and
does allow what it holds.
"""

from ..protocol import codec
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import JSONError
from .prompting.portable import plain_name
from .prompting.schemas import DEFS, TYPES, portable_schema

_DEEPEST = 64


def read_arguments(value: Json, schema: JsonObject) -> Json:
    """Return an input with such strings decoded at any depth, and all else as it is."""
    root = portable_schema(schema)
    value = _read(value, [root], root.get("$defs", {}), 0)
    if value.__class__ is not dict or value.keys() <= root["properties"].keys():
        return value
    # A provider that refuses an odd property name was given a plain one.
    names = {shown: name for name, shown in plain_keys(root).items() if name not in value}
    return _read({names.get(k, k): v for k, v in value.items()}, [root], root.get("$defs", {}), 0)


def plain_keys(schema: JsonObject) -> dict[str, str]:
    """Return a distinct plain name for each top-level property whose own name is not plain."""
    names: dict[str, str] = {}
    for number, name in enumerate(schema["properties"]):
        if (plain := plain_name(name)) != name.replace(".", "_"):
            names[name] = f"{plain[:56]}_{number}"
    return names


def _read(value: Json, schemas: list[JsonObject], defs: JsonObject, depth: int) -> Json:
    """Read a value that has to fit one of `schemas`."""
    if value.__class__ not in (str, list, dict) or depth > _DEEPEST:
        return value
    options, decoded = _options(schemas, defs), value
    while not (fitting := [option for option in options if _fits(decoded, option)]):
        if not isinstance(decoded, str):
            return value
        try:
            decoded = codec.loads_exactly(decoded)
        except JSONError:
            return value
    if not all("type" in option for option in fitting):
        return decoded
    if decoded.__class__ is list:
        items = [option["items"] for option in fitting]
        return [_read(item, items, defs, depth + 1) for item in decoded]
    if decoded.__class__ is dict:
        return {k: _read(v, _schemas_of(k, fitting), defs, depth + 1) for k, v in decoded.items()}
    return decoded


def _options(schemas: list[JsonObject], defs: JsonObject) -> list[JsonObject]:
    """Return the alternatives that unions and references stand for."""
    options: list[JsonObject] = []
    seen: set[str] = set()
    pending = schemas.copy()
    for schema in pending:
        if "type" in schema or not ("anyOf" in schema or "$ref" in schema):
            options.append(schema)
        elif "anyOf" in schema:
            pending += schema["anyOf"]
        elif schema["$ref"] not in seen:
            seen.add(schema["$ref"])
            pending.append(defs[schema["$ref"].removeprefix(DEFS)])
    return options


def _fits(value: Json, option: JsonObject) -> bool:
    kind, wanted = TYPES[value.__class__], option.get("type")
    is_of_type = wanted in (None, kind) or (wanted, kind) == ("number", "integer")
    return is_of_type and ("enum" not in option or value in option["enum"])


def _schemas_of(key: str, objects: list[JsonObject]) -> list[JsonObject]:
    """Return the schemas of a property. An object that names it counts before one that does not."""
    if named := [each["properties"][key] for each in objects if key in each.get("properties", ())]:
        return named
    others = (each.get("additionalProperties") for each in objects)
    return [schema if isinstance(schema, dict) else {} for schema in others]
