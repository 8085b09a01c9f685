"""Rewrites a JSON Schema in the form that providers share.

A constraint that has no shared keyword moves into the description, and a type that keywords imply
is stated. Subschemas appear only under `properties`, `additionalProperties`, `items`, `anyOf` and
the root's `$defs`. Each `type` is one name, and the root is an object.
"""

from collections.abc import Iterable
from urllib.parse import unquote

from ...protocol import codec
from ...protocol.codec import Json, JsonObject
from ...protocol.json_shapes import as_dict, as_list
from .json_cache import json_cache

DEFS = "#/$defs/"
TYPES: dict[type, str] = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}

_NUMBER = (int, float)
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_KEYWORDS: dict[str, dict[str, tuple[type, ...]]] = {
    "any": {"title": (str,), "description": (str,), "examples": (list,), "default": (*TYPES,)},
    "string": {"format": (str,), "pattern": (str,), "minLength": (int,), "maxLength": (int,)},
    "number": dict.fromkeys(_BOUNDS, _NUMBER),
    "integer": dict.fromkeys(_BOUNDS, _NUMBER),
    "array": {"minItems": (int,), "maxItems": (int,), "uniqueItems": (bool,)},
    "object": {"minProperties": (int,), "maxProperties": (int,)},
}
"""For each type, the keywords that are copied, and the classes that their values must have."""
_NOTED = (
    *("not", "if", "then", "else", "contains", "dependentRequired", "dependencies"),
    *("contentEncoding", "contentMediaType", "deprecated"),
)
_DEEPEST = 48
_LARGEST_COPY = 1000
_ALL_COPIES = 20_000


def portable_schema(schema: Json) -> JsonObject:
    """Return the portable form of a tool's or an output's schema, however odd that is."""
    return codec.loads(_rewrite(codec.dumps(schema)))


def intersection(first: JsonObject, second: JsonObject) -> JsonObject:
    """Return a schema for the values that fit both. Where they conflict, the second one holds."""
    node = first | second
    if "properties" in first and "properties" in second:
        ours, theirs = first["properties"], second["properties"]
        node["properties"] = ours | {k: intersection(ours.get(k, {}), v) for k, v in theirs.items()}
    if "required" in first and "required" in second:
        node["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return node


def with_note(schema: JsonObject, note: str) -> JsonObject:
    """Return a schema with a sentence added to its description."""
    return schema | {"description": f"{schema.get('description', '')}\n{note}".lstrip()}


def with_keywords_noted(schema: JsonObject, keywords: JsonObject) -> JsonObject:
    """Return a schema whose description states these keywords."""
    return with_note(schema, f"Schema: {codec.dumps(keywords).decode()}") if keywords else schema


@json_cache(entries=512, longest=1 << 14)
def _rewrite(encoded: bytes) -> bytes:
    return codec.dumps(_Rewriter(codec.well_formed(codec.loads(encoded))).root())


class _Rewriter:
    """Rewrites one schema.

    Several models cannot follow a `$ref`, so each is replaced by its target. One stays only where
    it is recursive, or where copies of its target would make the schema much longer.
    """

    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._targets: dict[str, tuple[JsonObject, int] | None] = {}
        """Each reference's rewritten target and its size, or `None` while that is being made."""
        self._names: dict[str, str] = {}
        """The name in `$defs` of each reference that stays."""
        self._room = _ALL_COPIES

    def root(self) -> JsonObject:
        """Return the whole schema."""
        node = self._reference("#", 0)
        if self._names:
            # The first pass may have inlined a target that it later chose to keep in `$defs`.
            self._targets, self._room = {}, _ALL_COPIES
            node = self._reference("#", 0)
        defs = {name: (self._targets.get(ref) or ({}, 0))[0] for ref, name in self._names.items()}
        node = _as_object(node, defs.copy())
        return node | {"$defs": defs} if defs else node

    def _node(self, schema: Json, depth: int) -> JsonObject:
        if schema.__class__ is not dict or depth > _DEEPEST:
            return {}
        node: JsonObject = {}
        if isinstance(ref := schema.get("$ref"), str):
            node = self._reference(ref, depth + 1)
        for part in self._nodes(schema.get("allOf"), depth):
            node = intersection(node, part)
        if options := self._nodes(schema.get("anyOf") or schema.get("oneOf"), depth):
            node = intersection(node, _either(options))
        kinds = _types_of(schema)
        own = _either([self._typed(schema, kind, depth) for kind in kinds]) if kinds else {}
        if "anyOf" in node and own.get("type") == "array" and not own["items"]:
            own = {}  # The options say what the items are.
        node = intersection(node, own) | _copied(schema, "any")
        if schema.get("nullable") is True and kinds and "null" not in kinds:
            node = _either([node, {"type": "null"}])
        return with_keywords_noted(node, {key: schema[key] for key in _NOTED if key in schema})

    def _nodes(self, schemas: Json, depth: int) -> list[JsonObject]:
        return [self._node(item, depth + 1) for item in as_list(schemas) if item is not False]

    def _reference(self, ref: str, depth: int) -> JsonObject:
        if ref not in self._targets:
            self._targets[ref] = None
            node = self._node(_resolve(self._schema, ref), depth)
            self._targets[ref] = node, len(codec.dumps(node))
            if ref not in self._names:
                return node
        elif ref not in self._names and (target := self._targets[ref]):
            node, size = target
            if size <= min(_LARGEST_COPY, self._room):
                self._room -= size
                return node
        return {"$ref": DEFS + self._names.setdefault(ref, f"Type{len(self._names) + 1}")}

    def _typed(self, schema: JsonObject, kind: str, depth: int) -> JsonObject:
        """Return what a schema says of the values of one type."""
        node = {"type": kind} | _copied(schema, kind)
        if kind == "object":
            return self._object(schema, node, depth)
        if kind == "array":
            return self._array(schema, node, depth)
        alike = ("integer", "number") if kind in ("integer", "number") else (kind,)
        values = [value for value in _values_of(schema) if TYPES[value.__class__] in alike]
        return node | {"enum": values} if values and kind != "null" else node

    def _object(self, schema: JsonObject, node: JsonObject, depth: int) -> JsonObject:
        properties = {
            name: self._node(value, depth + 1)
            for name, value in as_dict(schema.get("properties")).items()
            if value is not False
        }
        names = [name for name in as_list(schema.get("required")) if isinstance(name, str)]
        # Gemini refuses a required name that has no schema.
        properties |= {name: {} for name in names if name not in properties}
        if properties or "properties" in schema:
            node["properties"] = properties
        if names:
            node["required"] = list(dict.fromkeys(names))
        others = schema.get("additionalProperties")
        if patterns := as_dict(schema.get("patternProperties")):
            options = self._nodes([*patterns.values(), others], depth)
            node["additionalProperties"] = _either(options) or True
            node = with_keywords_noted(node, {"patternProperties": patterns})
        elif others is not None:
            node["additionalProperties"] = self._node(others, depth + 1) or others is not False
        if keys := self._node(schema.get("propertyNames"), depth + 1):
            stated = {key: keys[key] for key in ("enum", *_KEYWORDS["string"]) if key in keys}
            node = with_keywords_noted(node, {"propertyNames": stated} if stated else {})
        return node

    def _array(self, schema: JsonObject, node: JsonObject, depth: int) -> JsonObject:
        """Add `items`, which OpenAI and Gemini need. A tuple gets the union of its positions."""
        first, rest = as_list(schema.get("prefixItems")), schema.get("items")
        if rest.__class__ is list:
            first, rest = rest, schema.get("additionalItems")
        positions = self._nodes(first, depth)
        if rest is False:
            node.setdefault("maxItems", len(positions))
        is_closed = node.get("maxItems", len(positions) + 1) <= len(positions)
        options = [{k: v for k, v in item.items() if k != "title"} for item in positions]
        node["items"] = _either(options if is_closed else [*options, self._node(rest, depth + 1)])
        if any(item != node["items"] for item in positions):
            node = with_note(node, f"Items in order: {', '.join(map(_label, positions))}")
        return node


def _types_of(schema: JsonObject) -> list[str]:
    """Return the types that a schema names or implies, or none if it allows any."""
    named = as_list(schema.get("type")) or [schema.get("type")]
    if all(name in TYPES.values() for name in named):
        return list(dict.fromkeys(named))
    if values := _values_of(schema):
        return list(dict.fromkeys(TYPES[value.__class__] for value in values))
    if not schema.keys().isdisjoint(("properties", "required", "additionalProperties")):
        return ["object"]
    if not schema.keys().isdisjoint(("items", "prefixItems")):
        return ["array"]
    return [kind for kind in ("string", "number") if _copied(schema, kind)]


def _values_of(schema: JsonObject) -> list[Json]:
    return [schema["const"]] if "const" in schema else as_list(schema.get("enum"))


def _copied(schema: JsonObject, kind: str) -> JsonObject:
    classes = _KEYWORDS.get(kind, {})
    return {key: value for key, value in schema.items() if value.__class__ in classes.get(key, ())}


def _either(options: Iterable[JsonObject]) -> JsonObject:
    flat = (each for o in options for each in (o["anyOf"] if o.keys() == {"anyOf"} else [o]))
    distinct = list({codec.dumps(option): option for option in flat}.values())
    if not distinct or {} in distinct:
        return {}
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0]


def _as_object(node: JsonObject, defs: JsonObject) -> JsonObject:
    """Return a root as a plain object, since OpenAI and Anthropic refuse a union there."""
    node = _expanded(node, defs)
    options = [_expanded(option, defs.copy()) for option in node.pop("anyOf", ())]
    objects = [_as_object(o, {}) for o in options if o.get("type", "object") == "object"]
    if node.get("type", "object") != "object" or (options and not objects):
        value = node | {"anyOf": options} if options else node
        return {"type": "object", "properties": {"value": value}, "required": ["value"]}
    choices: dict[str, list[JsonObject]] = {}
    for option in objects:
        for name, value in option["properties"].items():
            choices.setdefault(name, []).append(value)
    shared: JsonObject = {
        "type": "object",
        "properties": {k: _either(v) for k, v in choices.items()},
    }
    needs = [option.get("required", []) for option in objects]
    if needs and (always := set[str](needs[0]).intersection(*needs)):
        shared["required"] = [name for name in needs[0] if name in always]
    if any(names != needs[0] for names in needs):
        node = with_note(node, f"Give one of these sets: {codec.dumps(needs).decode()}")
    return intersection(shared, node)


def _expanded(node: JsonObject, defs: JsonObject) -> JsonObject:
    """Return a copy with the target in place of its own `$ref`. Each of `defs` is used once."""
    node = node.copy()
    while ref := node.pop("$ref", None):
        node = intersection(defs.pop(ref.removeprefix(DEFS), {}), node)
    return node


def _resolve(schema: Json, ref: str) -> Json:
    """Return the target of a JSON pointer. Any other reference allows every value."""
    start, *steps = unquote(ref).split("/")
    for step in steps:
        if schema.__class__ is list:
            schema = {str(index): item for index, item in enumerate(schema)}
        schema = as_dict(schema).get(step.replace("~1", "/").replace("~0", "~"))
    return schema if start == "#" else None


def _label(item: JsonObject) -> str:
    kind = item.get("type", "any")
    return f"{name} ({kind})" if (name := item.get("title") or item.get("description")) else kind
