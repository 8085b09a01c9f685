"""Checks an answer against `response_format`, since not every model or handler is held to it.

It checks the keywords that give a value its shape. A full validator would also run the caller's
regular expressions and follow the caller's URLs.
"""

from ....core.agents.structured import without_fence
from ....core.protocol import codec
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import JSONError
from ....core.protocol.json_shapes import as_dict, as_list
from .errors import RunFailed

_MOST_CHECKS = 200_000
"""Bounds the work, since alternatives that refer to each other can take exponential time."""
_TYPES: dict[type[Json], tuple[str, ...]] = {
    dict: ("object",),
    list: ("array",),
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    type(None): ("null",),
}


def read_json_answer(text: str, schema: JsonObject) -> str:
    """Return the JSON in an answer, or raise `RunFailed` if there is none that fits."""
    bare = text.strip()
    bare = bare if bare.startswith(("{", "[")) else without_fence(bare).strip()
    try:
        fits = _Checker(schema).fits(codec.loads(bare), schema)
    except JSONError:
        raise RunFailed(
            "The agent's answer is not the JSON that response_format asks for."
        ) from None
    except (_OutOfChecks, RecursionError):
        raise RunFailed("The schema in response_format takes too long to check.") from None
    if not fits:
        raise RunFailed("The agent's answer does not fit the schema in response_format.")
    return bare


class _OutOfChecks(Exception):
    """The check has used up its steps."""


class _Checker:
    """Checks values against one schema. A keyword whose value is malformed is passed over."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._checks_left = _MOST_CHECKS

    def fits(self, value: Json, schema: Json) -> bool:
        if schema.__class__ is not dict:
            self._spend(1)
            return schema is not False
        self._spend(1 + len(_listed(schema, "enum")) // 64 + len(_listed(schema, "required")))
        options = _listed(schema, "anyOf") or _listed(schema, "oneOf")
        return (
            _has_type(value, schema.get("type"))
            and value == schema.get("const", value)
            and value in (_listed(schema, "enum") or [value])
            and (not options or any(self.fits(value, option) for option in options))
            and all(self.fits(value, each) for each in _listed(schema, "allOf"))
            and ("$ref" not in schema or self.fits(value, self._resolve(schema["$ref"])))
            and self._children_fit(value, schema)
        )

    def _children_fit(self, value: Json, schema: JsonObject) -> bool:
        if value.__class__ is list:
            rest = value[len(_listed(schema, "prefixItems")) :]
            return all(self.fits(item, schema.get("items")) for item in rest)
        if value.__class__ is not dict:
            return True
        known = as_dict(schema.get("properties"))
        others = "patternProperties" in schema or schema.get("additionalProperties")
        return all(str(key) in value for key in _listed(schema, "required")) and all(
            self.fits(item, known.get(key, others)) for key, item in value.items()
        )

    def _resolve(self, reference: Json) -> Json:
        """Return the part of the schema that a reference names, or `None` if it is elsewhere."""
        start, *keys = str(reference)[:1000].split("/")
        found: Json = self._root if start == "#" else None
        for key in keys:
            found = as_dict(found).get(key)
        return found

    def _spend(self, checks: int) -> None:
        self._checks_left -= checks
        if self._checks_left < 0:
            raise _OutOfChecks


def _listed(schema: JsonObject, keyword: str) -> list[Json]:
    return as_list(schema.get(keyword))


def _has_type(value: Json, wanted: Json) -> bool:
    kind = int if isinstance(value, float) and value.is_integer() else value.__class__
    names: list[Json] = wanted[: len(_TYPES)] if wanted.__class__ is list else [wanted]
    return wanted is None or any(name in names for name in _TYPES[kind])
