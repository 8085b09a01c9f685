"""Turns JSON Schemas into TypeScript types. Bounds and patterns are left out."""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any, cast
from urllib.parse import unquote

from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject

FILE_FORMAT = "manywire-file"
"""The `format` of a schema that stands for a file part."""

_PLAIN = {name: name for name in ("string", "number", "boolean", "null")} | {"integer": "number"}
_IDENTIFIER = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")


def literal(value: Json) -> str:
    """Return a value as source text. It is ASCII, so no character in it can end a line."""
    return json.dumps(value)


def comment(text: object) -> str:
    """Return a doc comment and a line break, or nothing if there is no text."""
    if not isinstance(text, str) or not text.strip():
        return ""
    # An @ would begin a tag, and the compiler obeys some of those.
    lines = re.sub(r"(?<!\w)@", r"\\@", text.strip().replace("*/", r"*\/")).splitlines()
    if len(lines) == 1:
        return f"/** {lines[0]} */\n"
    return "/**\n" + "".join(f" * {line}".rstrip() + "\n" for line in lines) + " */\n"


def member(name: str, kind: str, description: object = None, *, is_optional: bool = False) -> str:
    """Return one property of an object type."""
    key = name if _IDENTIFIER.fullmatch(name) else literal(name)
    return f"{comment(description)}{key}{'?' * is_optional}: {kind};"


def block(members: Iterable[str]) -> str:
    """Return the object type that has these properties."""
    body = "\n".join(members)
    return f"{{\n{textwrap.indent(body, '  ')}\n}}" if body else "{}"


def union(kinds: Iterable[str]) -> str:
    """Return the type that is any of these."""
    distinct = dict.fromkeys(kinds)
    return "unknown" if "unknown" in distinct else " | ".join(distinct) or "never"


class Declarations:
    """The named types of one file. Equal definitions share a name, and unequal ones never do."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._names: dict[str, str] = {}
        self._texts: list[str] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def reserve(self, wanted: str) -> str:
        """Return an unused name that is like this one."""
        # With a capital first, it is no keyword.
        words = re.findall(r"[A-Za-z0-9]+", wanted)
        name = stem = "".join(word[0].upper() + word[1:] for word in words)
        if not stem[:1].isalpha():
            name = stem = f"Type{stem}"
        number = 1
        while name in self._taken:
            name = f"{stem}{(number := number + 1)}"
        self._taken.add(name)
        return name

    def declare(self, name: str, kind: str, description: object = None) -> None:
        """Add a type under a name from `reserve`."""
        self._texts.append(f"{comment(description)}export type {name} = {kind};")

    def type_of(self, schema: Json, root: Json = None) -> str:
        """Return a schema's type, and declare what it refers to within `root`, or itself."""
        if not isinstance(schema, dict):
            return "never" if schema is False else "unknown"
        given: JsonObject = {**schema}
        root = given if root is None else root
        kinds = [self._own_type(given, root)]
        kinds += (self.type_of(one, root) for one in given.get("allOf", ()))
        for choices in filter(None, (given.get("anyOf"), given.get("oneOf"))):
            kinds.append(union(self.type_of(one, root) for one in choices))
        known = [kind for kind in kinds if kind != "unknown"] or ["unknown"]
        kind = known[0] if len(known) == 1 else " & ".join(f"({kind})" for kind in known)
        return union([kind, "null"]) if given.get("nullable") else kind  # OpenAPI 3.0 says it so.

    def _own_type(self, schema: JsonObject, root: Json) -> str:
        match schema:
            case {"$ref": str(reference)}:
                return self._named(reference, root)
            case {"const": value}:
                return _exactly(value)
            case {"enum": values}:
                return union(map(_exactly, values))
            case {"format": label} if label == FILE_FORMAT:
                return "FileUIPart"
            case {"type": [*names]}:
                return union(self._own_type({**schema, "type": name}, root) for name in names)
            case {"type": str(name)} if name in _PLAIN:
                return _PLAIN[name]
            case {"type": "array"}:
                return self._array(schema, root)
            case {"type": "object"} | {"properties": _}:
                return self._object(schema, root)
            case _:
                return "unknown"

    def _array(self, schema: JsonObject, root: Json) -> str:
        item = self.type_of(schema.get("items"), root)
        rest = f"{item}[]" if _IDENTIFIER.fullmatch(item) else f"({item})[]"
        if not (first := [self.type_of(one, root) for one in schema.get("prefixItems", ())]):
            return rest
        is_whole = schema.get("maxItems") == len(first)
        return f"[{', '.join(first if is_whole else [*first, f'...{rest}'])}]"

    def _object(self, schema: JsonObject, root: Json) -> str:
        properties: JsonObject = schema.get("properties", {})
        required = _listed(schema, "required")
        members = [
            member(
                name,
                self.type_of(field, root),
                _description(field),
                is_optional=name not in required,
            )
            for name, field in properties.items()
        ]
        patterns: JsonObject = schema.get("patternProperties", {})
        others = [*patterns.values()] or [schema.get("additionalProperties", not members)]
        if others != [False] or not members:
            # An index signature has to fit the named properties too.
            kind = "unknown" if members else union(self.type_of(one, root) for one in others)
            members.append(f"[key: string]: {kind};")
        return block(members)

    def _named(self, reference: str, root: Json) -> str:
        target = _resolve(reference, root)
        # TypeScript lets a type hold itself, but not be itself.
        if target is None or reference in _stands_for(target, root, set()):
            return "unknown"
        key = literal(_reachable(reference, root, {}))
        if key not in self._names:
            # The name comes first, for a type that holds itself.
            name = self._names[key] = self.reserve(unquote(reference).rpartition("/")[2])
            self.declare(name, self.type_of(target, root), _description(target))
        return self._names[key]


def _exactly(value: Json) -> str:
    has_no_literal = isinstance(value, float) and not math.isfinite(value)
    return "unknown" if has_no_literal else literal(value)


def _listed(schema: JsonObject, keyword: str) -> list[Json]:
    found = schema.get(keyword)
    return cast(list[Json], found) if isinstance(found, list) else []


def _stands_for(schema: Json, root: Json, found: set[str]) -> set[str]:
    """Add to `found` the references that a schema reaches through no object and no array."""
    if not isinstance(schema, dict):
        return found
    given: JsonObject = {**schema}
    inner = [one for keyword in ("allOf", "anyOf", "oneOf") for one in _listed(given, keyword)]
    if isinstance(reference := given.get("$ref"), str) and reference not in found:
        found.add(reference)
        inner.append(_resolve(reference, root))
    for one in inner:
        _stands_for(one, root, found)
    return found


def _description(schema: Any) -> object:
    return schema.get("description") if schema.__class__ is dict else None


def _resolve(reference: str, root: Json) -> Json:
    """Return what a pointer such as `#/$defs/Name` names, or `None`."""
    start, *steps = unquote(reference).split("/")
    found: Json = root if start == "#" else None
    for step in steps:
        name = step.replace("~1", "/").replace("~0", "~")
        found = found.get(name) if found.__class__ is dict else None
    return found


def _reachable(reference: str, root: Json, found: JsonObject) -> JsonObject:
    """Add a definition to `found`, with all that it refers to."""
    found[reference] = target = _resolve(reference, root)
    for level in codec.levels(target):
        for inner in (item.get("$ref") for item in level if item.__class__ is dict):
            if isinstance(inner, str) and inner not in found:
                _reachable(inner, root, found)
    return found
