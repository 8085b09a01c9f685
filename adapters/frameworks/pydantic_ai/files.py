"""Turns the files in a pydantic-ai tool's result into file parts."""

from collections.abc import Callable
from copy import copy
from typing import Any

from pydantic_ai import messages as ai

from ....core.agents.tool_files import bytes_as_files
from ....core.protocol.codec import Json
from ....core.protocol.content import File
from ....core.protocol.data_urls import is_data_url
from ....core.protocol.file_parts import held_files
from ....core.protocol.records import UNSET


def serializable(result: Any) -> Any:
    """Return a tool's result with each `File` as JSON, since pydantic cannot serialize one."""
    if not issubclass(result.__class__, ai.ToolReturn):
        return _replace(result, _as_json)
    returned = copy(result)
    returned.return_value = _replace(returned.return_value, _as_json)
    return returned


def read_result(result: ai.ToolReturnPart, content: object) -> tuple[Json, Json]:
    """Return a call's output, and what the model sees if that is something else.

    `content` is that of a `ToolReturn`, which is meant for the model alone.
    """
    output = _dump(result.content)
    if content:
        return output, [output, _dump(content)]
    has_only_links = result.files and not held_files(output)
    return output, result.model_response_str() if has_only_links else UNSET


def _dump(value: Any) -> Json:
    value = _replace(bytes_as_files(value), _as_file_part)
    return ai.tool_return_ta.dump_python(value, mode="json")


def _replace(value: Any, convert: Callable[[Any], Any]) -> Any:
    kind: Any = value.__class__
    if kind is dict:
        return {key: _replace(item, convert) for key, item in value.items()}
    if kind in (list, tuple):
        items = [_replace(item, convert) for item in value]
        return items if kind is list else tuple(items)
    return convert(value)


def _as_json(value: object) -> object:
    return value.to_wire() if isinstance(value, File) else value


def _as_file_part(value: object) -> object:
    if isinstance(value, ai.BinaryContent):
        value = File(value.data, value.media_type)
    elif isinstance(value, ai.FileUrl) and is_data_url(value.url):
        value = File(value.url)
    return _as_json(value)
