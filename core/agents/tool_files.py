"""The files in a tool's result. They are stored before the result is, and shown beside it."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, cast

import attrs

from ..engine.context import Context
from ..engine.limits import MIB
from ..protocol.chunks import Chunk
from ..protocol.codec import Json, JsonObject
from ..protocol.content import File, bytes_of
from ..protocol.data_urls import is_data_url
from ..protocol.errors import Refusal, ToolError, UnreadableFile
from ..protocol.file_parts import (
    file_parts_in,
    held_files,
    may_hold_files,
    replace_file_parts,
    with_url,
)
from ..protocol.tool_chunks import ToolOutput, ToolOutputAvailable, ToolOutputError

_NOT_KEPT = "The tool ran, but a file in its result could not be kept. {}"
_VALUES_SEARCHED = 1000


def bytes_as_files(value: Json) -> Json:
    """Return a result with a `File` for any bytes in its dicts and lists that are not text."""
    return _map_items(value, _text_or_file)


async def save_large_files(ctx: Context, value: Json) -> Json:
    """Return a result with links for the large files of bytes near its top. Raises `ToolError`.

    Encoding those as JSON would pause the event loop. `store_files` then finds all the others.
    """
    saved: dict[int, File] = {}
    for item in itertools.islice(_items_in(value), _VALUES_SEARCHED):
        data = bytes_of(item) if isinstance(item, File) else item
        if not isinstance(data, bytes) or len(data) <= MIB or id(item) in saved:
            continue
        if isinstance(file := _text_or_file(item), File):
            try:
                link = await ctx.files.save(data, file.filename, file.media_type)
            except Refusal as error:
                raise ToolError(_NOT_KEPT.format(error)) from None
            saved[id(item)] = attrs.evolve(link, provider_metadata=file.provider_metadata)
    return _map_items(value, lambda item: saved.get(id(item), item)) if saved else value


async def store_files(ctx: Context, result: ToolOutput, seen: Json) -> tuple[ToolOutput, Json]:
    """Return a frozen result, and what the model sees of it, with links for their inline files.

    If a file cannot be stored, the result is an error that says why.
    """
    await ctx.source.draft.inline_files.until_stored()
    if not isinstance(result, ToolOutputAvailable):
        return result, seen
    values = [result.output if may_hold_files(result.json) else None, seen]
    saved: dict[tuple[str, str | None], File] = {}
    try:
        for part in file_parts_in(values):
            if is_data_url(part["url"]) and _key(part) not in saved:
                file = File(part["url"], part["mediaType"], part.get("filename"))
                data = await ctx.files.read(file)
                saved[_key(part)] = await ctx.files.save(data, file.filename, file.media_type)
    except (Refusal, UnreadableFile) as error:
        text = _NOT_KEPT.format(error)
        return ToolOutputError(result.tool_call_id, text, provider_executed=True).frozen(), seen
    if not saved:
        return result, seen
    output, seen = replace_file_parts([result.output, seen], functools.partial(_linked, saved))
    return attrs.evolve(result, output=output).frozen(), seen


def show_files(ctx: Context, result: Chunk) -> None:
    """Add a result's files to the message as parts, which any front end shows."""
    if isinstance(result, ToolOutputAvailable) and may_hold_files(result.json):
        shown = {(part.url, part.filename) for part in ctx.message.parts if isinstance(part, File)}
        for file in held_files(result.output):
            if (file.url, file.filename) not in shown:
                ctx.write(file)


def _text_or_file(item: Json) -> Json:
    if not isinstance(item, bytes | bytearray):
        return item
    try:
        return item.decode()
    except UnicodeDecodeError:
        return File(bytes(item))


def _map_items(value: Json, change: Callable[[Json], Json]) -> Json:
    """Return a copy of a result's dicts and lists, with all else passed through `change`."""
    if isinstance(value, dict):
        return {key: _map_items(item, change) for key, item in cast(JsonObject, value).items()}
    if isinstance(value, list | tuple):
        return [_map_items(item, change) for item in cast(list[Any], value)]
    return change(value)


def _items_in(value: Json) -> Iterator[Json]:
    """Yield the values in a result's dicts and lists, the shallowest first."""
    containers: list[Any] = [[value]]
    for container in containers:
        for item in container:
            yield item
            if isinstance(item, dict | list | tuple):
                containers.append(cast(Any, item).values() if isinstance(item, dict) else item)


def _key(part: JsonObject) -> tuple[str, str | None]:
    return part["url"], part.get("filename")


def _linked(saved: dict[tuple[str, str | None], File], part: JsonObject) -> JsonObject:
    file = saved.get(_key(part))
    return with_url(part, file.url, file.media_type) if file else part
