"""The part of `runtime.chats` that takes uploads and serves files."""

from collections.abc import AsyncGenerator, AsyncIterable

from ..chats.file_service import NewFile
from ..chats.file_store import StoredFile
from ..engine.limits import MIB
from ..engine.turn import User
from ..protocol.content import File
from ..protocol.errors import NotFound
from ..protocol.file_parts import file_id_of
from ..protocol.long_text import slices
from .arguments import check_chat_id, check_type
from .service import ChatService


class FileAccess(ChatService):
    """An upload needs the right to write. A download needs only the link, which is a secret."""

    @property
    def upload_buffer(self) -> int:
        """About how many bytes of a file `upload` holds at a time."""
        return self._node.files.write_size

    async def upload(
        self,
        chat_id: str,
        data: bytes | AsyncIterable[bytes],
        *,
        user: User,
        filename: str | None = None,
        media_type: str | None = None,
    ) -> File:
        """Store a file, and return the part to send in this chat, which need not exist yet.

        `data` is not read until access has been checked. If no message comes to hold the part,
        the file is removed after `Limits.upload_lifetime`.
        """
        check_chat_id(chat_id)
        check_type("data", data, bytes, AsyncIterable)
        check_type("user", user, User)
        await self._allowed(chat_id, user, "write")
        files, new = self._node.files, NewFile(chat_id, user, filename or None, media_type)
        if isinstance(data, bytes):
            return (await files.write_once(new, slices(data))).to_part()
        return (await files.write(new, data)).to_part()

    async def find_file(self, link: str) -> StoredFile:
        """Return the record of the file that a link is to, or raise `NotFound`."""
        node, file_id = self._node, file_id_of(link)
        file = file_id and await node.files.find(file_id, may_be_new_elsewhere=node.store.is_shared)
        if not file:
            raise NotFound("There is no such file. Its chat may have been deleted.")
        return file

    def read_file(
        self, file: StoredFile, start: int = 0, end: int | None = None, *, most: int = MIB
    ) -> AsyncGenerator[bytes]:
        """Yield a file's bytes from `start` up to `end`, at most `most` at a time."""
        return self._node.files.read(file, start, end, most)
