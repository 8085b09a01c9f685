"""`ctx.files`: the files of a chat, which messages hold by link or inline."""

import abc
import io
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import AbstractContextManager, aclosing

import anyio.lowlevel
import anyio.to_thread
import attrs

from ..protocol.content import File
from ..protocol.data_urls import decode_data_url, is_data_url
from ..protocol.errors import UnreadableFile
from ..protocol.long_text import slices
from ..protocol.messages import Message
from ..protocol.reducer import Reducer
from .media_types import HEAD_SIZE, media_type_of
from .shared import copy_record, peek

Blocks = Iterable[bytes]
"""A file's bytes, in blocks that are small enough to let other tasks run between them."""


@attrs.frozen
class FileInfo:
    """A file's size in bytes, and its media type."""

    size: int
    media_type: str


class FileStorage(abc.ABC):
    """What a run needs from the place where its chat's files are kept."""

    @abc.abstractmethod
    async def describe(self, link: str) -> FileInfo | None:
        """Return what is known of a file, or `None` if the link is not to one of this chat's."""

    @abc.abstractmethod
    def read(self, link: str) -> AsyncGenerator[bytes]:
        """Yield the bytes of a file that `describe` has found."""

    @abc.abstractmethod
    async def save(
        self, blocks: Blocks, filename: str | None, label: str | None, file_id: str | None = None
    ) -> File:
        """Store a file unless the chat has it, and return its part. It may raise a `Refusal`."""

    @abc.abstractmethod
    def promised(self, file_id: str) -> AbstractContextManager[object]:
        """Make those who load this file wait until the end of a block, which saves it."""


class Files:
    """Finds, reads and saves the files of one chat. It never fetches a URL.

    The methods that take a file raise `UnreadableFile` for a web address, for another chat's file
    and for one that is gone or damaged.
    """

    def __init__(
        self, messages: Sequence[Message], answer: Reducer, storage: FileStorage | None
    ) -> None:
        self._messages = messages
        self._answer = answer
        self._storage = storage

    def list(self) -> Sequence[File]:
        """Return the files of the chat and of this answer so far, oldest first."""
        messages = (*peek(self._messages), self._answer.message)
        parts = [copy_record(p) for m in messages for p in m.parts if isinstance(p, File)]
        # A file that was attached again counts as new.
        return tuple({(part.url, part.filename): part for part in reversed(parts)}.values())[::-1]

    def find(self, filename: str) -> File:
        """Return the newest file of this name, or raise `UnreadableFile` with the other names."""
        named = {file.filename: file for file in self.list() if file.filename}
        if filename not in named:
            names = ", ".join(map(repr, named)) or "none"
            raise UnreadableFile(f"This chat has no file named {filename!r}. It has: {names}.")
        return named[filename]

    async def describe(self, file: File) -> FileInfo:
        """Return a file's size and type. A stored file is not read for this."""
        if is_data_url(file.url):
            size, head = 0, b""
            async for block in self.stream(file):
                size, head = size + len(block), head + block[: HEAD_SIZE - len(head)]
            found = await anyio.to_thread.run_sync(media_type_of, head, file.media_type)
            return FileInfo(size, found)
        if self._storage and (info := await self._storage.describe(file.url)):
            return info
        raise UnreadableFile(f"{_name(file)} is not stored in this chat.")

    async def read(self, file: File) -> bytes:
        """Return a file's bytes."""
        data = io.BytesIO()
        async with aclosing(self.stream(file)) as blocks:
            async for block in blocks:
                data.write(block)
        return data.getvalue()

    async def stream(self, file: File) -> AsyncGenerator[bytes]:
        """Yield a file's bytes in pieces, so that a large one need not be held whole."""
        if is_data_url(file.url):
            try:
                for block in decode_data_url(file.url):
                    yield block
                    await anyio.lowlevel.checkpoint()
            except ValueError as error:
                raise UnreadableFile(f"{_name(file)} is damaged: {error}.") from None
        elif await self.describe(file) and self._storage:
            async with aclosing(self._storage.read(file.url)) as blocks:
                async for block in blocks:
                    yield block

    async def save(
        self, data: bytes, filename: str | None = None, media_type: str | None = None
    ) -> File:
        """Store bytes in the chat. Write the result, or return it from a tool, to show it.

        Other tasks run meanwhile, however large the file. Raises `TooLarge` past a limit. With no
        store, as under `run_handler`, the result holds a data URL.
        """
        if self._storage:
            return await self._storage.save(slices(data), filename, media_type)
        return File(data, await anyio.to_thread.run_sync(media_type_of, data, media_type), filename)


def _name(file: File) -> str:
    return f"The file {file.filename!r}" if file.filename else "The file"
