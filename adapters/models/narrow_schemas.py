"""Rewrites a portable schema in the subset of OpenAPI that Gemini's `Schema` takes.

That subset loses recursion and the types of a mapping's values, so it is used only for a server
that has refused the portable form.
"""

from ...core.agents.prompting.schemas import DEFS, intersection, with_keywords_noted, with_note
from ...core.protocol.codec import JsonObject

_KEPT = (
    *("type", "description", "required", "default", "minimum", "maximum"),
    *("minItems", "maxItems", "minLength", "maxLength"),
)
_NOT_NOTED = ("title", "anyOf", "properties", "items", "additionalProperties", "$defs")
_ANY = [{"type": kind} for kind in ("string", "number", "boolean", "object")]


def narrow_schema(schema: JsonObject) -> JsonObject:
    """Return the narrow form. Each of `$defs` is written out where it is first used."""
    return _narrow(schema, dict(schema.get("$defs", {})))


def _narrow(node: JsonObject, defs: JsonObject) -> JsonObject:
    node = node.copy()
    while ref := node.pop("$ref", None):
        repeated = with_note({"type": "object"}, "It has the same form as an earlier object.")
        node = intersection(defs.pop(ref.removeprefix(DEFS), repeated), node)
    if "type" not in node:
        return _union(node, defs)
    kept = {key: node.pop(key) for key in _KEPT if key in node}
    if kept["type"] == "string" and "enum" in node:
        kept["enum"] = node.pop("enum")
    if "properties" in node:
        kept["properties"] = {k: _narrow(v, defs) for k, v in node["properties"].items()}
    if "items" in node:
        kept["items"] = _narrow(node["items"], defs)
    if isinstance(node.get("additionalProperties"), dict):
        values = _narrow(node["additionalProperties"], defs)
        kept = with_note(kept, f"It maps any key to a value of type {values.get('type', 'any')}.")
    return with_keywords_noted(kept, {k: v for k, v in node.items() if k not in _NOT_NOTED})


def _union(node: JsonObject, defs: JsonObject) -> JsonObject:
    """Return the narrow form of a schema that has no `type`.

    Gemini needs a type for each value and has none for null. Vertex AI allows no keyword beside
    `anyOf`.
    """
    listed: list[JsonObject] = node.get("anyOf", [])
    options = [option for option in listed if option.get("type") != "null"]
    first, *others = options or _ANY
    shared = {key: node[key] for key in ("description", "default") if key in node}
    narrowed = [_narrow(option, defs) for option in (first | shared, *others)]
    narrowed = [each for option in narrowed for each in option.get("anyOf", [option])]
    if len(options) < len(listed):
        narrowed[0] |= {"nullable": True}
    return {"anyOf": narrowed} if len(narrowed) > 1 else narrowed[0]
