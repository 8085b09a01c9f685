"""A question's JSON Schema as an elicitation form, and a user's words as its answer."""

from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import JSONError
from ...core.protocol.json_shapes import as_dict, as_list
from ...core.protocol.records import UNSET

_ANSWER = "answer"
_COPIED = {
    "string": ("minLength", "maxLength", "pattern", "enum", "oneOf"),
    "number": ("minimum", "maximum"),
    "integer": ("minimum", "maximum"),
    "boolean": (),
}
_FORMATS = ("email", "uri", "date", "date-time")
_CLASSES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
_HINTS = {
    "string": "",
    "boolean": "Reply yes or no.",
    "integer": "Reply with a whole number.",
    "number": "Reply with a number.",
}
_YES_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_MOST_REFERENCES = 16


class Form:
    """A question as flat fields of a few plain types. The user types any other value as JSON.

    The schema may be an MCP server's, so nothing is assumed of its shape.
    """

    def __init__(self, schema: JsonObject) -> None:
        self._definitions = as_dict(schema.get("$defs"))
        self._schema = self._resolve(schema)
        self._is_object = "properties" in self._schema
        fields = as_dict(self._schema["properties"]) if self._is_object else {_ANSWER: schema}
        self._fields = {name: self._resolve(field) for name, field in fields.items()}

    @property
    def requested_schema(self) -> JsonObject:
        """The form, as `elicitation/create` takes it."""
        properties = {
            name: self._plain(field) or {"type": "string", "description": _as_json_hint(field)}
            for name, field in self._fields.items()
        }
        required = as_list(self._schema.get("required")) if self._is_object else [_ANSWER]
        return {"type": "object", "properties": properties, "required": required}

    @property
    def hint(self) -> str:
        """What to type, for a user who has no form. It is empty if any text will do."""
        typed = self._typed
        if choices := as_list(typed.get("enum")):
            return f"Reply with one of: {', '.join(map(str, choices))}."
        return _HINTS.get(str(typed.get("type")), _as_json_hint(typed))

    def read_content(self, content: JsonObject) -> Json:
        """Return the answer in a filled form. The tool that asked checks it."""
        values: JsonObject = {}
        for name, field in self._fields.items():
            if isinstance(value := content.get(name, UNSET), str) and not self._plain(field):
                value = value if (parsed := _parse(value)) is UNSET else parsed
            if value is not UNSET:
                values[name] = value
        return values if self._is_object else values.get(_ANSWER)

    def read_text(self, text: str) -> Json:
        """Return the answer in a user's message, or `UNSET` if the message is something else."""
        value = _read_text(text, self._typed)
        if value is UNSET or not self._is_object or len(self._fields) > 1:
            return value
        is_declined = value is False and not self._fields
        return False if is_declined else dict.fromkeys(self._fields, value)

    @property
    def _typed(self) -> JsonObject:
        """The schema of what a user types: a lone field, or yes or no if there are no fields."""
        if len(self._fields) > 1:
            return self._schema
        return next(iter(self._fields.values()), {"type": "boolean"})

    def _resolve(self, schema: Json) -> JsonObject:
        """Follow references, and return an optional value's schema without its `null`."""
        found = as_dict(schema)
        for _ in range(_MOST_REFERENCES):
            rest = {key: value for key, value in found.items() if key not in ("$ref", "anyOf")}
            options = [item for item in as_list(found.get("anyOf")) if item != {"type": "null"}]
            if "$ref" in found:
                found = as_dict(self._definitions.get(str(found["$ref"]).rpartition("/")[2])) | rest
            elif len(options) == 1:
                found = as_dict(options[0]) | rest
            else:
                break
        return found | {"enum": [found["const"]]} if "const" in found else found

    def _plain(self, field: JsonObject) -> JsonObject | None:
        """Return a field as a form has it, or `None` if a form has no such field."""
        kind, keys = field.get("type"), ["type", "title", "description", "default"]
        more: JsonObject = {"format": field["format"]} if field.get("format") in _FORMATS else {}
        if kind == "array":
            items = self._resolve(field.get("items"))
            options = as_list(items.get("anyOf"))
            if options and all("const" in as_dict(option) for option in options):
                more = {"items": {"anyOf": options}}
            elif items.get("type") == "string" and "enum" in items:
                more = {"items": {"type": "string", "enum": items["enum"]}}
            else:
                return None
            keys += ["minItems", "maxItems"]
        elif isinstance(kind, str) and kind in _COPIED:
            keys += _COPIED[kind]
        else:
            return None
        return {key: field[key] for key in keys if field.get(key) is not None} | more


def _read_text(text: str, schema: JsonObject) -> Json:
    word, kind = _loosely(text), schema.get("type")
    if choices := as_list(schema.get("enum")):
        near = (choice for choice in choices if _loosely(str(choice)) == word)
        return text.strip() if text.strip() in choices else next(near, UNSET)
    if kind == "string":
        return text
    value = _YES_NO.get(word, UNSET) if kind == "boolean" else _parse(text)
    if isinstance(kind, str):
        return value if value.__class__ in _CLASSES.get(kind, ()) else UNSET
    return text if value is UNSET else value


def _loosely(text: str) -> str:
    return text.strip().rstrip(".!").casefold()


def _as_json_hint(schema: JsonObject) -> str:
    return f"Reply with JSON that fits this schema: `{codec.dumps(schema).decode()}`"


def _parse(text: str) -> Json:
    try:
        return codec.loads(text)
    except JSONError:
        return UNSET
