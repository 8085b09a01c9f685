"""What a server is sent and what it gives, in plain values."""

from contextlib import suppress
from urllib.parse import unquote

import attrs

from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.content import UNKNOWN_TYPE, File
from ...core.protocol.errors import JSONError
from ...core.protocol.file_parts import held_files, without_urls

_SHORTEST_REPEAT = 64
"""Shorter base64 might be inside another text by chance."""


@attrs.frozen
class ListedTool:
    """A tool under the server's own name."""

    name: str
    description: str
    schema: JsonObject


@attrs.frozen
class ToolRequest:
    """A call. `answers` and `state` are set if it follows one that ended with questions."""

    name: str
    arguments: JsonObject
    answers: dict[str, JsonObject] = attrs.field(factory=dict[str, JsonObject])
    state: str | None = None


def with_files(result: JsonObject) -> JsonObject:
    """Return a call's result with a file part for each image, audio and blob block.

    Servers repeat such blocks, or their base64 alone, in `structuredContent` and in text.
    """
    blocks = (item for level in codec.levels(result) for item in level)
    files = {found[0]: found[1] for block in reversed([*blocks]) if (found := _file_in(block))}
    return _replace(result, files) if files else result


def result_for_model(result: JsonObject) -> Json:
    """Return the text of a call's result, and beside it the files if there are any."""
    if files := held_files(result):
        return {"text": text_of(result), "files": files}
    return text_of(result) or "The tool gave no output."


def text_of(result: JsonObject) -> str:
    """Return the text of a result that has been through `with_files`."""
    blocks: list[JsonObject] = result["content"]
    lines = [_describe(block) for block in blocks if block["type"] != "file"]
    if "structuredContent" in result and not _repeats(result["structuredContent"], blocks):
        lines.append(codec.dumps(without_urls(result["structuredContent"])).decode())
    return "\n".join(lines)


def _repeats(structured: Json, blocks: list[JsonObject]) -> bool:
    """Whether a result's text already holds its structured content, and is no mere summary."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    values = [_parsed(text) for text in texts]
    forms = [*texts, *values, texts, values] if texts else []
    # Servers put a value that is not an object under one key, such as `result` or `content`.
    is_wrapped = structured.__class__ is dict and len(structured) == 1
    return structured in forms or (is_wrapped and next(iter(structured.values())) in forms)


def _parsed(text: str) -> Json:
    with suppress(JSONError):
        return codec.loads(text)
    return text


def _file_in(block: Json) -> tuple[str, File] | None:
    """Return the base64 in a binary block, and the file that it is."""
    if block.__class__ is not dict:
        return None
    if block.get("type") == "resource" and block.get("resource").__class__ is dict:
        body, data = block["resource"], block["resource"].get("blob")
    elif block.get("type") in ("image", "audio", "blob") and "mimeType" in block:
        body, data = block, block.get("data")
    else:
        return None
    if not isinstance(data, str):
        return None
    media_type = str(body.get("mimeType") or UNKNOWN_TYPE)
    filename = unquote(str(body.get("uri", "")).rpartition("/")[2])[:255] or None
    return data, File(f"data:;base64,{data}", media_type, filename)


def _replace(value: Json, files: dict[str, File]) -> Json:
    if found := _file_in(value):
        return files[found[0]].to_wire()
    if value.__class__ is dict:
        return {key: _replace(item, files) for key, item in value.items()}
    if value.__class__ is list:
        return [_replace(item, files) for item in value]
    if isinstance(value, str):
        for data in (data for data in files if len(data) >= _SHORTEST_REPEAT):
            value = value.replace(data, "[the attached file]")
    return value


def _describe(block: JsonObject) -> str:
    body = block.get("resource", block)
    if "text" in body:
        return body["text"]
    facts = (body[key] for key in ("name", "uri", "mimeType") if key in body)
    return f"[{block['type']}, not shown here: {', '.join(facts)}]"
