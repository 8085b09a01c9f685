"""Moves the files that a run writes inline to storage, and leaves links in their place."""

import functools
import hashlib
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from typing import Protocol

import anyio

from ..protocol import codec, notes
from ..protocol.chunks import Chunk
from ..protocol.codec import Json, JsonObject
from ..protocol.content import UNKNOWN_TYPE, File, ReasoningFile
from ..protocol.data_urls import decode_data_url, is_data_url
from ..protocol.errors import TooLarge
from ..protocol.file_parts import (
    link_to,
    may_hold_files,
    new_file_id,
    replace_file_parts,
    with_url,
)
from ..protocol.raw import freeze
from ..protocol.tool_chunks import ToolOutputAvailable
from .files import FileStorage
from .limits import Limits
from .media_types import media_type_of
from .tasks import Latch


class Noted(Protocol):
    """The notes of the message that is being written."""

    notes: notes.Notes

    def note(self, key: str, value: Json) -> None: ...


def identity_of(blocks: Iterable[bytes], filename: str | None) -> str:
    """Return a hash that is equal for two files with the same bytes and name."""
    digest = hashlib.sha256(codec.dumps(filename))
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


class InlineFiles:
    """A write cannot wait. So a file gets its link at once, and a task of the run stores it.

    The link is noted in the message. A handler that runs again and writes the same file gets the
    same link, which makes its part a repeat, and stores the bytes if a crash had lost them.
    """

    def __init__(
        self,
        message: Noted,
        storage: FileStorage | None,
        limits: Limits,
        spawn: Callable[[Callable[[], Awaitable[object]]], None],
    ) -> None:
        self._storage = storage
        self._message = message
        self._limits = limits
        self._spawn = spawn
        self._seen: set[str] = set()
        self._unstored = 0
        self._storing = Latch()

    def with_links(self, chunk: Chunk) -> Chunk:
        """Return a frozen chunk with links for its inline files. Raises `TooLarge` past a limit."""
        is_output = isinstance(chunk, ToolOutputAvailable) and self._storage is not None
        if (is_output and may_hold_files(chunk.json)) or isinstance(chunk, File | ReasoningFile):
            return freeze(replace_file_parts(chunk.to_wire(), self._with_link))
        return chunk

    async def until_stored(self) -> None:
        """Wait until each file that has a link is stored, or has failed the run."""
        await self._storing.until_empty()

    def detach(self) -> None:
        """Let go of the message and the run, once nothing more is written."""
        del self._message, self._spawn

    def _with_link(self, part: JsonObject) -> JsonObject:
        label, filename = part["mediaType"], part.get("filename")
        if not is_data_url(part["url"]) or not (self._storage or label == UNKNOWN_TYPE):
            return with_url(part, part["url"], label)
        try:
            blocks = list(decode_data_url(part["url"]))
        except ValueError:
            return part  # There is no file to store. Clients make of the URL what they can.
        media_type = media_type_of(b"".join(blocks[:2]), label)
        if self._storage is None:
            return with_url(part, File(b"".join(blocks), media_type).url, media_type)
        key = notes.file_link(identity_of(blocks, filename))
        file_id = self._message.notes.get(key) or new_file_id()
        if file_id not in self._seen:
            save = functools.partial(self._storage.save, blocks, filename, label, file_id)
            self._store_soon(self._storage, file_id, sum(map(len, blocks)), save)
            self._message.note(key, file_id)
        return with_url(part, link_to(file_id), media_type)

    def _store_soon(
        self, storage: FileStorage, file_id: str, size: int, save: Callable[[], Awaitable[object]]
    ) -> None:
        limits = self._limits
        limits.check_file_size(size)
        if self._unstored + size > limits.answer_size:
            limit = limits.describe("answer_size")
            raise TooLarge(f"The files that wait to be stored are past {limit}. Use files.save().")
        self._seen.add(file_id)
        self._unstored += size
        held = ExitStack()
        held.enter_context(self._storing)
        held.enter_context(storage.promised(file_id))

        async def store() -> None:
            # A stopped run keeps what it wrote, so its links have to work too.
            with held, anyio.CancelScope(shield=True):
                await save()
                self._unstored -= size

        self._spawn(store)
