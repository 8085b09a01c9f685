"""Takes in the files of a client's messages, so that a stored message holds only links."""

from collections.abc import Iterable, Sequence

import attrs

from ..engine.pacing import in_turns
from ..engine.turn import User
from ..protocol.codec import Json, JsonObject
from ..protocol.content import File, ReasoningFile
from ..protocol.data_urls import decode_data_url, is_data_url
from ..protocol.errors import BadRequest, TooLarge
from ..protocol.file_parts import (
    file_id_of,
    file_parts_in,
    link_to,
    replace_file_parts,
    with_url,
)
from ..protocol.messages import Message, Part, ToolPart
from .chat import as_object
from .file_service import FileService, NewFile
from .file_store import StoredFile

NOT_STORED = "file-not-stored"
"""The code of the notice on a message that has lost a file."""


@attrs.define
class Attachments:
    """Stores what one user sends to one chat. The caller has checked the right to write.

    Equal input gives an equal message, so a client that sends a file again changes nothing. A file
    expires like an upload unless the message is then stored.
    """

    _service: FileService
    _chat_id: str
    _user: User

    async def take_all(self, messages: Sequence[Message], first: int = 0) -> list[Message]:
        """Take the messages of a request, in which the first of them has this index.

        A client keeps a message that was refused, and sends it again before each new one. So only
        the last message is refused for a file. An earlier one loses it, and gets a notice.
        """
        earlier = [
            await self._take_what_can_be(message) async for message in in_turns(messages[:-1])
        ]
        where = f"messages[{first + len(earlier)}]"
        return [*earlier, *[await self.take(last, where) for last in messages[-1:]]]

    async def take(self, message: Message, where: str = "message") -> Message:
        """Return the message with links for its files. A `BadRequest` names the part at fault."""
        parts: list[Part] = []
        try:
            for part in message.parts:
                parts.append(await self._take_part(part, message))
        except BadRequest as error:
            raise BadRequest(f"{where}.parts[{len(parts)}].{error}") from None
        return attrs.evolve(message, parts=parts)

    async def take_from(self, value: Json) -> Json:
        """Return a tool's result with links for the file parts inside it."""
        taken = {id(part): await self._take(part) for part in file_parts_in(value)}
        return replace_file_parts(value, lambda part: taken[id(part)]) if taken else value

    async def _take_what_can_be(self, message: Message) -> Message:
        parts: list[Part] = []
        notices: list[JsonObject] = []
        for part in message.parts:
            try:
                parts.append(await self._take_part(part, message))
            except (BadRequest, TooLarge) as error:
                name = (isinstance(part, File) and part.filename) or "A file"
                cause = str(error).removeprefix("url: ")
                notices.append({"code": NOT_STORED, "text": f"{name[:200]} was left out: {cause}"})
        if not notices:
            return attrs.evolve(message, parts=parts)
        metadata = as_object(message.metadata) | {"notices": notices}
        return attrs.evolve(message, parts=parts, metadata=metadata)

    async def _take_part(self, part: Part, message: Message) -> Part:
        if isinstance(part, File | ReasoningFile):
            return part.from_wire(
                await self._take(part.to_wire(), must_exist=message.role == "user")
            )
        if isinstance(part, ToolPart):
            return attrs.evolve(part, output=await self.take_from(part.output))
        return part

    async def _take(self, part: JsonObject, *, must_exist: bool = False) -> JsonObject:
        url, label, service = part["url"], part["mediaType"], self._service
        if is_data_url(url):
            new = NewFile(self._chat_id, self._user, part.get("filename"), label)
            try:
                file = await self._store(new, decode_data_url(url))
            except ValueError as error:
                raise BadRequest(f"url: {error}") from None
            return with_url(part, link_to(file.id), file.media_type) if file else part
        if (file_id := file_id_of(url)) is None:
            return part
        found = await service.find(file_id)
        if found and found.chat_id == self._chat_id and await service.renew(found):
            label = found.media_type
        elif must_exist and not found:
            raise BadRequest("url: this file has expired or was deleted. Upload it again.")
        # Another chat's link loses its host too, so that no provider is asked to fetch it.
        return with_url(part, link_to(file_id), label)

    async def _store(self, new: NewFile, blocks: Iterable[bytes]) -> StoredFile | None:
        return await self._service.write_once(new, blocks)


@attrs.define
class Preview(Attachments):
    """Stores nothing. A file that the chat does not have yet stays in its message."""

    has_new_files: bool = attrs.field(default=False, init=False)

    async def _store(self, new: NewFile, blocks: Iterable[bytes]) -> StoredFile | None:
        file, _ = await self._service.find_equal(new, blocks)
        self.has_new_files |= file is None
        return file
