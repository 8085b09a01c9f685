"""The files in a tool's result. They are stored before the result is, and shown beside it."""

import functools
from typing import Any, cast

import attrs

from ..engine.context import Context
from ..protocol.chunks import Chunk
from ..protocol.codec import Json, JsonObject
from ..protocol.content import File
from ..protocol.data_urls import is_data_url
from ..protocol.errors import Refusal, UnreadableFile
from ..protocol.file_parts import (
    file_parts_in,
    held_files,
    may_hold_files,
    replace_file_parts,
    with_url,
)
from ..protocol.tool_chunks import ToolOutput, ToolOutputAvailable, ToolOutputError


def bytes_as_files(value: Json) -> Json:
    """Return a result with a `File` for any bytes in its dicts and lists that are not text."""
    if isinstance(value, dict):
        return {key: bytes_as_files(item) for key, item in cast(JsonObject, value).items()}
    if isinstance(value, list | tuple):
        return [bytes_as_files(item) for item in cast(list[Any], value)]
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return File(bytes(value))
    return value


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
        text = f"The tool ran, but a file in its result could not be kept. {error}"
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


def _key(part: JsonObject) -> tuple[str, str | None]:
    return part["url"], part.get("filename")


def _linked(saved: dict[tuple[str, str | None], File], part: JsonObject) -> JsonObject:
    file = saved.get(_key(part))
    return with_url(part, file.url, file.media_type) if file else part
