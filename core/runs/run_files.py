"""Gives a run its chat's stored files, and no others."""

from collections.abc import AsyncGenerator
from contextlib import AbstractContextManager, aclosing

from ..chats.file_service import FileService, NewFile
from ..chats.file_store import StoredFile
from ..engine.files import Blocks, FileInfo, FileStorage
from ..engine.turn import User
from ..protocol.content import File
from ..protocol.errors import Deleted, UnreadableFile
from ..protocol.file_parts import file_id_of


class RunFiles(FileStorage):
    """What a run saves belongs to its user, and stays for as long as the chat."""

    def __init__(self, service: FileService, chat_id: str, user: User) -> None:
        self._service = service
        self._chat_id = chat_id
        self._user = user
        self._found: dict[str, StoredFile] = {}

    async def describe(self, link: str) -> FileInfo | None:
        if link not in self._found:
            file = await self._service.find(file_id) if (file_id := file_id_of(link)) else None
            if file is None or file.chat_id != self._chat_id:
                return None
            self._found[link] = file
        return FileInfo(self._found[link].size, self._found[link].media_type)

    async def read(self, link: str) -> AsyncGenerator[bytes]:
        try:
            async with aclosing(self._service.read(self._found[link])) as blocks:
                async for block in blocks:
                    yield block
        except Deleted as error:
            raise UnreadableFile(str(error)) from None

    async def save(
        self, blocks: Blocks, filename: str | None, label: str | None, file_id: str | None = None
    ) -> File:
        new = NewFile(self._chat_id, self._user, filename, label, is_sent=True, id=file_id)
        return (await self._service.write_once(new, blocks)).to_part()

    def promised(self, file_id: str) -> AbstractContextManager[object]:
        return self._service.promised(file_id)
