"""Checks the files that users send inline, as data URLs."""

import anyio.lowlevel

from ..protocol.content import File
from ..protocol.data_urls import decode_data_url, is_data_url
from ..protocol.errors import BadRequest
from ..protocol.messages import Message


async def check_files(message: Message) -> None:
    """Raise `BadRequest` if a file part has a data URL that cannot be decoded."""
    for index, part in enumerate(message.parts):
        if isinstance(part, File) and is_data_url(part.url):
            try:
                for _ in decode_data_url(part.url):
                    await anyio.lowlevel.checkpoint()
            except ValueError as error:
                raise BadRequest(f"parts[{index}].url: {error}") from None
