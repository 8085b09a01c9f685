"""Takes in the files of a client's messages, so that a stored message holds only links."""

from collections.abc import Sequence

import attrs

from ..engine.context import User
from ..protocol.codec import Json, JsonObject
from ..protocol.content import File, ReasoningFile
from ..protocol.data_urls import decode_data_url, is_data_url
from ..protocol.errors import BadRequest
from ..protocol.file_parts import (
    file_id_of,
    file_parts_in,
    link_to,
    replace_file_parts,
    with_url,
)
from ..protocol.messages import Message, ToolPart
from .file_service import FileService, NewFile


@attrs.frozen
class Attachments:
    """Stores what one user sends to one chat. The caller has checked the right to write.

    Equal input gives an equal message, so a client that sends a file again changes nothing. A file
    expires like an upload unless the message is then stored.
    """

    _service: FileService
    _chat_id: str
    _user: User

    async def take_all(self, messages: Sequence[Message], first: int = 0) -> list[Message]:
        """Take the messages of a request, in which the first of them has this index."""
        return [await self.take(m, f"messages[{n}]") for n, m in enumerate(messages, first)]

    async def take(self, message: Message, where: str = "message") -> Message:
        """Return the message with links for its files. A `BadRequest` names the part at fault."""
        parts, is_users = list(message.parts), message.role == "user"
        for index, part in enumerate(parts):
            try:
                if isinstance(part, File | ReasoningFile):
                    wire = await self._take(part.to_wire(), must_exist=is_users)
                    parts[index] = part.from_wire(wire)
                elif isinstance(part, ToolPart):
                    parts[index] = attrs.evolve(part, output=await self.take_from(part.output))
            except BadRequest as error:
                raise BadRequest(f"{where}.parts[{index}].{error}") from None
        return attrs.evolve(message, parts=parts)

    async def take_from(self, value: Json) -> Json:
        """Return a tool's result with links for the file parts inside it."""
        taken = {id(part): await self._take(part) for part in file_parts_in(value)}
        return replace_file_parts(value, lambda part: taken[id(part)]) if taken else value

    async def _take(self, part: JsonObject, *, must_exist: bool = False) -> JsonObject:
        url, label, service = part["url"], part["mediaType"], self._service
        if is_data_url(url):
            new = NewFile(self._chat_id, self._user, part.get("filename"), label)
            try:
                file = await service.write_once(new, decode_data_url(url))
            except ValueError as error:
                raise BadRequest(f"url: {error}") from None
            return with_url(part, link_to(file.id), file.media_type)
        if (file_id := file_id_of(url)) is None:
            return part
        found = await service.find(file_id)
        if found and found.chat_id == self._chat_id and await service.renew(found):
            label = found.media_type
        elif must_exist and not found:
            raise BadRequest("url: this file has expired or was deleted. Upload it again.")
        # Another chat's link loses its host too, so that no provider is asked to fetch it.
        return with_url(part, link_to(file_id), label)
