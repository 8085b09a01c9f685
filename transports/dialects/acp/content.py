"""Content blocks: those of a prompt as message parts, and parts as blocks."""

import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

from acp import schema

from ....core.chats.file_service import LONGEST_NAME
from ....core.engine.log import report
from ....core.engine.media_types import is_text
from ....core.protocol import codec
from ....core.protocol.codec import JsonObject
from ....core.protocol.content import UNKNOWN_TYPE, File, SourceDocument, SourceUrl
from ....core.protocol.errors import BadRequest
from ....core.protocol.file_parts import LINK_PATH
from ....core.protocol.messages import Message, Part, TextPart, new_id
from ....core.runs.orchestrator import Orchestrator

_STORED_LINK = b'"uri":"%b' % LINK_PATH.encode()


def read_prompt(blocks: Sequence[Any]) -> Message:
    """Return a prompt as a user's message.

    A link becomes text, so that neither this process nor a provider fetches it. An editor cuts a
    sentence at each link, so the text on both sides is joined to it again.
    """
    rows: list[list[str] | File] = []
    follows_link = False
    for block in blocks:
        is_link = isinstance(block, schema.ResourceContentBlock)
        if is_link or isinstance(block, schema.TextContentBlock):
            text = f"[{block.name}]({block.uri})" if is_link else block.text
            if rows and isinstance(row := rows[-1], list) and (is_link or follows_link):
                row.append(text if not row[-1] or _is_spaced(row[-1], text) else f" {text}")
            else:
                rows.append([text])
        else:
            rows.append(_read_file(block))
        follows_link = is_link
    parts = [row if isinstance(row, File) else TextPart("".join(row)) for row in rows]
    if all(isinstance(part, TextPart) and not part.text.strip() for part in parts):
        raise BadRequest("prompt: it is empty")
    return Message(new_id(), "user", parts)


def _is_spaced(before: str, after: str) -> bool:
    """Whether two pieces of a sentence stay apart without another space."""
    return before[-1].isspace() or not (after[:1].isalnum() or after.startswith("["))


def _read_file(block: Any) -> File:
    if not isinstance(block, schema.EmbeddedResourceContentBlock):
        return File(f"data:;base64,{block.data}", block.mime_type, _name(getattr(block, "uri", "")))
    resource = block.resource
    if isinstance(resource, schema.TextResourceContents):
        data = resource.text.encode(errors="replace")
        return File(data, resource.mime_type or "text/plain", _name(resource.uri))
    url = f"data:;base64,{resource.blob}"
    return File(url, resource.mime_type or UNKNOWN_TYPE, _name(resource.uri))


def _name(uri: str | None) -> str | None:
    """Name a file by its whole address, which tells a model the path and the lines."""
    return uri[-LONGEST_NAME:] if uri and not uri.startswith("data:") else None


def text_block(text: str) -> JsonObject:
    """Return a block of Markdown."""
    return {"type": "text", "text": text}


def block_for(part: Part) -> JsonObject | None:
    """Return the block that shows a part, if one does. `with_files` fills in a stored file."""
    match part:
        case TextPart(text):
            return text_block(text)
        case File(url, media_type, filename):
            link = {"type": "resource_link", "uri": url, "name": filename or "file"}
            return link | {"mimeType": media_type}
        case SourceUrl(url=url, title=title):
            return {"type": "resource_link", "uri": url, "name": title or url}
        case SourceDocument(title=title):
            return text_block(f"\n\nSource: {title}")
        case _:
            return None


async def with_files(chats: Orchestrator, lines: list[bytes]) -> AsyncIterator[list[bytes]]:
    """Yield the lines in batches, with each link to a stored file replaced by the file.

    An editor cannot load such a link, and an encoder cannot wait for the store. One line takes
    files up to `Limits.viewer_backlog`, and keeps the links of the rest.
    """
    if not any(_STORED_LINK in payload for payload in lines):
        yield lines
        return
    batch: list[bytes] = []
    for line in b"".join(lines).splitlines(keepends=True):
        if _STORED_LINK in line:
            yield [*batch, await _fill(chats, line)]
            batch = []
        else:
            batch.append(line)
    if batch:
        yield batch


async def _fill(chats: Orchestrator, line: bytes) -> bytes:
    message, room = codec.loads_exactly(line), chats.limits.viewer_backlog
    content = message.get("params", {}).get("update", {}).get("content", [])
    blocks = [item["content"] for item in content] if content.__class__ is list else [content]
    for block in blocks:
        if block.get("uri", "").startswith(LINK_PATH):
            try:
                file = await chats.find_file(block["uri"])
                if file.size > room:
                    continue
                async with aclosing(chats.read_file(file)) as pieces:
                    data = b"".join([piece async for piece in pieces])
            except Exception as error:
                report("a file could not be sent", error)
                continue
            room -= file.size
            filled = _inline_block(data, file.media_type, block["name"])
            block.clear()
            block.update(filled)
    return codec.dumps(message) + b"\n"


def _inline_block(data: bytes, media_type: str, name: str) -> JsonObject:
    if (kind := media_type.partition("/")[0]) in ("image", "audio"):
        return {"type": kind, "data": base64.b64encode(data).decode(), "mimeType": media_type}
    uri = name if ":/" in name else f"attachment:///{quote(name, errors='replace')}"
    resource = {"uri": uri, "mimeType": media_type}
    if is_text(media_type) and (text := data.decode(errors="replace")).encode() == data:
        return {"type": "resource", "resource": resource | {"text": text}}
    return {"type": "resource", "resource": resource | {"blob": base64.b64encode(data).decode()}}
