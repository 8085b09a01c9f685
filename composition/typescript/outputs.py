"""Reads a return type as the JSON Schema of what clients get."""

from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Generator,
    Iterable,
    Iterator,
)
from enum import Flag
from typing import Any, Union, cast, get_args, get_origin

from pydantic import ConfigDict, PydanticUndefinedAnnotation, PydanticUserError, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from ...core.agents.functions import FunctionTool
from ...core.engine.hints import for_pydantic
from ...core.protocol.codec import JsonObject
from ...core.protocol.content import File
from .schemas import FILE_FORMAT

_GENERATORS = (AsyncGenerator, AsyncIterable, AsyncIterator, Generator, Iterable, Iterator)


def output_schema(tool: FunctionTool) -> JsonObject:
    """Return the schema of a tool's output. It is empty if the function does not say."""
    try:
        hint = tool.signature.returns()
    except NameError:
        return {}
    if get_origin(hint) in _GENERATORS:
        # Each value that it yields is shown as the output, until the one that it returns.
        yielded, *others = get_args(hint) or (Any,)
        returned = [kind for kind in others[1:] if kind not in (None, type(None))]
        if not tool.signature.is_generator:  # It may return a generator, or any collection.
            returned.append(list[yielded])
        return value_schema(cast(Any, Union)[yielded, *returned])
    return value_schema(hint)


def value_schema(hint: Any) -> JsonObject:
    """Return the schema of a value of this type, as the codec writes it."""
    config = ConfigDict(arbitrary_types_allowed=True)
    try:
        holder = create_model("Output", __config__=config, value=(for_pydantic(hint), ...))
        schema = holder.model_json_schema(mode="serialization", schema_generator=_AsWritten)
    except (PydanticUserError, PydanticUndefinedAnnotation):
        return {}
    return {**schema["properties"]["value"], "$defs": schema.get("$defs", {})}


class _AsWritten(GenerateJsonSchema):
    """Describes what the codec writes, where that is not what pydantic would."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        is_optional_key = field["type"] == "typed-dict-field" and not field.get("required", total)
        return not is_optional_key and field.get("serialization_exclude_if") is None

    def dataclass_args_schema(self, schema: Any) -> JsonSchemaValue:
        public = [field for field in schema["fields"] if not field["name"].startswith("_")]
        changed: Any = {**schema, "fields": public}
        return super().dataclass_args_schema(changed)

    def enum_schema(self, schema: Any) -> JsonSchemaValue:
        is_flag = issubclass(schema["cls"], Flag)  # Its members combine.
        return {"type": "integer"} if is_flag else super().enum_schema(schema)

    def bytes_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [{"type": "string"}, {"format": FILE_FORMAT}]}

    def is_instance_schema(self, schema: Any) -> JsonSchemaValue:
        return {"format": FILE_FORMAT} if schema["cls"] is File else {}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}
