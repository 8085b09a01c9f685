"""The frames that upload and download files, for a client that has no HTTP."""

import base64
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Annotated, Any

import anyio.lowlevel
from pydantic import Field, StringConstraints

from ..core.chats.file_service import LONGEST_NAME
from ..core.engine.turn import User
from ..core.protocol import codec
from ..core.protocol.data_urls import decode_base64
from ..core.protocol.errors import BadRequest
from ..core.runs.orchestrator import Orchestrator
from .operations import Operation, Result
from .requests import ChatRequest, Incoming


class UploadRequest(ChatRequest):
    """Names a chat, and the file that is uploaded to it."""

    filename: Annotated[str, StringConstraints(max_length=LONGEST_NAME)] | None = None


class _Upload(UploadRequest):
    media_type: Annotated[str, StringConstraints(max_length=256)] | None = None
    data: str


class _Download(Incoming):
    url: str
    offset: Annotated[int, Field(ge=0)] = 0


async def _upload(chats: Orchestrator, user: User, asked: _Upload) -> Result:
    async with aclosing(_decoded(asked.data)) as data:
        file = await chats.upload(
            asked.id, data, user=user, filename=asked.filename, media_type=asked.media_type
        )
    return [file.json]


async def _decoded(text: str) -> AsyncGenerator[bytes]:
    try:
        for block in decode_base64(text):
            yield block
            await anyio.lowlevel.checkpoint()
    except ValueError:
        raise BadRequest("data: it is not valid base64") from None


async def _download(chats: Orchestrator, _: User, asked: _Download) -> Result:
    """Answer with one piece. The client asks again until it has `size` bytes."""
    file = await chats.find_file(asked.url)
    async with aclosing(chats.read_file(file, asked.offset)) as pieces:
        data = base64.b64encode(await anext(pieces, b"")).decode()
    facts = {"mediaType": file.media_type, "filename": file.filename, "size": file.size}
    return [codec.dumps({**facts, "data": data})]


FILE_FRAMES: Sequence[Operation[Any]] = (
    Operation("upload", "POST", "/{id}/files", _Upload, _upload),
    Operation("download", "GET", "/files/{fileId}", _Download, _download),
)
"""Over HTTP these two carry bytes in place of JSON, so their routes are written by hand."""
