"""Writes, reads and removes the files of all chats. Its callers check access."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from contextlib import contextmanager, suppress

import anyio
import anyio.lowlevel
import anyio.to_thread
import attrs

from ..engine.limits import MIB, Limits
from ..engine.log import report
from ..engine.media_types import HEAD_SIZE, media_type_of
from ..engine.turn import LOCAL_USER, User
from ..protocol.errors import BadRequest, Deleted, Refusal, TooLarge, Unavailable, UsageError
from ..protocol.file_parts import new_file_id
from ..protocol.messages import new_id
from .file_store import Contents, FileStore, StoredFile

LONGEST_NAME = 1024
_WRITING_LIFETIME = 3600
"""For how many seconds the bytes of a writer that has died stay after its last write."""
_TRASH_AT_ONCE = 200
_SWEEP_INTERVAL = 20
_POLL_INTERVAL = 0.1
_TOO_LATE = "The chat or the user was erased while the file was being stored."


@attrs.frozen
class NewFile:
    """Whose file is to be stored, and what its sender calls it."""

    chat_id: str
    user: User
    filename: str | None
    label: str | None
    is_sent: bool = False
    """Whether it is kept even if no message comes to hold its link."""
    id: str | None = None
    """The id in a link that has been given out already."""

    def __attrs_post_init__(self) -> None:
        if self.filename and len(self.filename) > LONGEST_NAME:
            raise BadRequest(f"filename: it has more than {LONGEST_NAME} characters")


class FileService:
    """Keeps records in the store, and new bytes in `bucket` if there is one."""

    def __init__(self, store: FileStore, bucket: Contents | None, limits: Limits) -> None:
        self._store = store
        self._bucket = bucket
        self._limits = limits
        self._promised: set[str] = set()
        self._emptying = anyio.Lock()
        self._has_trash = anyio.Event()

    @property
    def write_size(self) -> int:
        """About how many bytes `write` holds at a time."""
        return (self._bucket or self._store).write_size

    async def write(self, new: NewFile, blocks: AsyncIterable[bytes]) -> StoredFile:
        """Store a file as it arrives. If this fails or is cancelled, nothing of it is kept."""
        file, contents = self._record(new), self._bucket or self._store
        digest, is_reserved = hashlib.sha256(), False
        try:
            async for data in _regroup(blocks, contents.write_size):
                start, file = file.size, attrs.evolve(file, size=file.size + len(data))
                self._limits.check_file_size(file.size)
                is_reserved = True
                await self._reserve(file, new.user, is_new=not start)
                if not start:
                    head = data[:HEAD_SIZE]
                    media_type = await anyio.to_thread.run_sync(media_type_of, head, new.label)
                    file = attrs.evolve(file, media_type=media_type)
                await anyio.to_thread.run_sync(digest.update, data)
                if data:
                    await contents.write_content(file.content_id, start, data)
            file = attrs.evolve(file, digest=digest.hexdigest())
            keeps_id = new.id is not None
            stored = await self._store.finish_file(file, self._lifetime(new), keeps_id=keeps_id)
            if stored is None:
                raise Deleted(_TOO_LATE)
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(Unavailable):
                if is_reserved:
                    await self._store.discard_file(file)
                    self._has_trash.set()
            raise
        if stored.content_id != file.content_id:
            self._has_trash.set()
        return stored

    async def write_once(self, new: NewFile, blocks: Iterable[bytes]) -> StoredFile:
        """Store a file that is at hand, unless this user has stored it in this chat before."""
        earlier, held = await self.find_equal(new, blocks)
        return earlier or await self.write(new, _paced(held))

    async def find_equal(
        self, new: NewFile, blocks: Iterable[bytes]
    ) -> tuple[StoredFile | None, list[bytes]]:
        """Return the file that `write_once` would use again, if any, and the blocks as read."""
        digest, size, held = hashlib.sha256(), 0, list[bytes]()
        async for block in _paced(blocks):
            held.append(block)
            digest.update(block)
            self._limits.check_file_size(size := size + len(block))
        if new.id is None:
            wanted = attrs.evolve(self._record(new), digest=digest.hexdigest())
            earlier = await self._store.reuse_file(wanted, self._lifetime(new))
        else:
            earlier = await self._store.find_file(new.id)
        return earlier if earlier and earlier.digest else None, held

    @contextmanager
    def promised(self, file_id: str) -> Generator[None]:
        """Make `find` wait for a file whose link was given out, until a block has stored it."""
        self._promised.add(file_id)
        try:
            yield
        finally:
            self._promised.discard(file_id)

    async def find(self, file_id: str, *, may_be_new_elsewhere: bool = False) -> StoredFile | None:
        """Return a whole file's record. One that is being written is waited for.

        If another node may only just have given out the link, a miss is tried once more.
        """
        with anyio.move_on_after(self._limits.send_timeout):
            while True:
                is_promised = file_id in self._promised
                if (file := await self._store.find_file(file_id)) and file.digest:
                    return file
                if not (file or is_promised or may_be_new_elsewhere):
                    break
                may_be_new_elsewhere = False
                await anyio.sleep(_POLL_INTERVAL)
        return None

    async def renew(self, file: StoredFile) -> bool:
        """Keep an upload from expiring while it is being sent. Return False if it has."""
        return await self._store.renew_file(file.id, self._limits.upload_lifetime)

    async def read(
        self, file: StoredFile, start: int = 0, end: int | None = None, most: int = 2 * MIB
    ) -> AsyncGenerator[bytes]:
        """Yield a file's bytes from `start` up to `end`, at most `most` at a time."""
        contents = self._bucket if file.is_external else self._store
        if contents is None:
            fault = UsageError("A file is in object storage, but the Runtime was given no `files`.")
            raise Refusal(report("reading a file failed", fault))
        end = file.size if end is None else min(end, file.size)
        while start < end:
            data = await contents.read_content(file.content_id, start, min(most, end - start))
            if not data:
                raise Deleted("The file's bytes are gone.")
            start += len(data)
            yield data

    async def empty_trash(self) -> None:
        """Remove the bytes of files that were deleted, erased, given up or never sent.

        If a place is unavailable, its trash stays on record for a later call.
        """
        async with self._emptying:
            for contents, external in ((self._store, False), (self._bucket, True)):
                with suppress(Unavailable):
                    while contents and await self._empty_some(contents, external):
                        pass

    async def sweep(self) -> None:
        """Empty the trash, and then rest until there is more or an upload may have expired."""
        self._has_trash = anyio.Event()
        await self.empty_trash()
        with anyio.move_on_after(min(_SWEEP_INTERVAL, self._limits.upload_lifetime)):
            await self._has_trash.wait()

    async def _empty_some(self, contents: Contents, external: bool) -> bool:
        if items := await self._store.list_trash(_TRASH_AT_ONCE, external=external):
            if unused := {item.content_id for item in items if not item.is_shared}:
                await contents.remove_contents(sorted(unused))
            await self._store.forget_trash(items)
        return bool(items)

    async def _reserve(self, file: StoredFile, user: User, *, is_new: bool) -> None:
        total = await self._store.reserve_file(file, _WRITING_LIFETIME, is_new=is_new)
        if total is None:
            raise Deleted(_TOO_LATE)
        if total > self._limits.user_files_size and user is not LOCAL_USER:
            limit = self._limits.describe("user_files_size")
            raise TooLarge(f"Your files would be past {limit}. Delete a chat that has some.")

    def _record(self, new: NewFile) -> StoredFile:
        return StoredFile(
            id=new.id or new_file_id(),
            chat_id=new.chat_id,
            user_id=new.user.id,
            filename=new.filename,
            content_id=new_id(),
            is_external=self._bucket is not None,
        )

    def _lifetime(self, new: NewFile) -> float | None:
        return None if new.is_sent else self._limits.upload_lifetime


async def _regroup(blocks: AsyncIterable[bytes], size: int) -> AsyncGenerator[bytes]:
    """Yield the bytes `size` at a time, and then the rest. An empty file yields once."""
    pending, is_empty = bytearray(), True
    async for block in blocks:
        rest = memoryview(block)
        while len(rest) >= (room := size - len(pending)):
            data, pending, rest = b"".join((pending, rest[:room])), bytearray(), rest[room:]
            is_empty = False
            yield data
        pending += rest
    if pending or is_empty:
        yield bytes(pending)


async def _paced(blocks: Iterable[bytes]) -> AsyncGenerator[bytes]:
    for block in blocks:
        yield block
        await anyio.lowlevel.checkpoint()
