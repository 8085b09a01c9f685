"""Gives an agent's output back its type, after it was stored as JSON across a pause."""

import inspect
from collections.abc import Iterator
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import NativeOutput, PromptedOutput, TextOutput, ToolOutput

from ...core.protocol import codec
from ...core.protocol.codec import Json
from ...core.protocol.errors import JSONError, UsageError


def dump_output(output: object) -> Json:
    """Give the output as JSON, with the name of its class."""
    record = {"class": type(output).__name__}
    try:
        return {**record, "value": codec.plain(output)}
    except JSONError:
        # This matters only if a later stage pauses, and most never do.
        return record


def load_output(output_type: Any, record: Json) -> Any:
    """Validate what `dump_output` gave as one of the types that the agent declares."""
    if "value" in record:
        kinds = sorted(_types_in(output_type), key=lambda k: _name_of(k) != record["class"])
        for kind in kinds:
            try:
                return TypeAdapter[Any](kind).validate_json(codec.dumps(record["value"]))
            except ValidationError:
                continue
    raise UsageError(f"An agent's output, a {record['class']}, cannot be kept across a pause.")


def _name_of(kind: object) -> str | None:
    return getattr(kind, "__name__", None)


def _types_in(spec: Any) -> Iterator[Any]:
    kind: type[Any] = spec.__class__
    if kind in (list, tuple):
        for item in spec:
            yield from _types_in(item)
    elif kind is ToolOutput:
        yield from _types_in(spec.output)
    elif kind in (NativeOutput, PromptedOutput):
        yield from _types_in(spec.outputs)
    elif kind is TextOutput:
        yield from _types_in(spec.output_function)
    elif inspect.isroutine(spec):
        yield get_type_hints(spec).get("return", Any)
    else:
        yield spec
