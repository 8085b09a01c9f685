"""The requests that have one result."""

import base64
from collections import OrderedDict
from collections.abc import Mapping

from ...core.protocol.codec import Json
from ...core.protocol.content import File
from ...core.protocol.messages import Message
from .connection import Connection
from .values import ChatSummary, Feedback, Rating

Body = Mapping[str, Json] | None

_MOST_CHATS = 10_000


class Calls:
    """The methods of `Client` that return one result and follow no stream."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._last_seen = OrderedDict[str, str | None]()
        """By chat, the last message that the caller was given. A send names it to the server."""

    async def agents(self) -> list[str]:
        """Return the agents' names. A new chat gets the first unless it names another."""
        return await self._connection.call("agents")

    async def list_chats(
        self,
        limit: int = 50,
        cursor: str | None = None,
        *,
        query: str | None = None,
        metadata: Mapping[str, Json] | None = None,
    ) -> tuple[list[ChatSummary], str | None]:
        """Return a page of the user's chats, newest first, and the cursor of the next, if any.

        `query` searches titles and text. `metadata` keeps the chats that have all of its values.
        """
        page = await self._connection.call(
            "list", limit=limit, cursor=cursor, q=query, metadata=metadata and dict(metadata)
        )
        return [ChatSummary.from_wire(chat) for chat in page["chats"]], page["cursor"]

    async def describe(self, chat_id: str) -> ChatSummary:
        """Return a chat's title, agent, times and metadata, and whether a run is live."""
        return ChatSummary.from_wire(await self._connection.call("describe", id=chat_id))

    async def rename(self, chat_id: str, title: str) -> None:
        """Set a chat's title."""
        await self._connection.call("rename", id=chat_id, title=title)

    async def delete(self, chat_id: str) -> None:
        """Erase a chat. Its id cannot be used again."""
        await self._connection.call("delete", id=chat_id)

    async def history(
        self, chat_id: str, *, limit: int | None = None, before: str | None = None
    ) -> list[Message]:
        """Return the chat's messages, oldest first, without the answer that is being written.

        With `limit` and `before`, return the last `limit` before the message with that id.
        """
        messages = await self._messages("history", id=chat_id, limit=limit, before=before)
        if before is None:
            self._note_seen(chat_id, messages[-1].id if messages else None)
        return messages

    async def post(self, chat_id: str, message: str | Message, *, body: Body = None) -> Message:
        """Add a user's message that starts and stops no run, and return it as it was stored.

        `before_send` gets `body`. Posting the same `Message` again adds nothing.
        """
        stored = await self._connection.call(
            "post", id=chat_id, message=as_message(message).to_wire(), body=dict(body or {})
        )
        return Message.from_wire(stored)

    async def versions(self, chat_id: str, message_id: str) -> list[Message]:
        """Return every version of the message at this place, oldest first."""
        return await self._messages("versions", id=chat_id, messageId=message_id)

    async def select(self, chat_id: str, message_id: str, version: int) -> None:
        """Make the chat show another version of a message, counted from 0, and what followed it."""
        await self._connection.call("select", id=chat_id, messageId=message_id, version=version)
        self._note_seen(chat_id, None)

    async def rate(
        self, chat_id: str, message_id: str, rating: Rating | None, comment: str | None = None
    ) -> None:
        """Set this user's feedback on a message. `None` takes it back."""
        await self._connection.call(
            "rate", id=chat_id, messageId=message_id, rating=rating, comment=comment
        )

    async def feedback(self, chat_id: str) -> list[Feedback]:
        """Return this user's own feedback in a chat."""
        given = await self._connection.call("feedback", id=chat_id)
        return [Feedback(wire["messageId"], wire["rating"], wire["comment"]) for wire in given]

    async def upload(
        self, chat_id: str, data: bytes, filename: str | None = None, media_type: str | None = None
    ) -> File:
        """Store a file, and return the part to put in a message. Its bytes decide its type."""
        encoded = base64.b64encode(data).decode()
        part = await self._connection.call(
            "upload", id=chat_id, filename=filename, mediaType=media_type, data=encoded
        )
        return File.from_wire(part)

    async def download(self, file: File) -> bytes:
        """Return the bytes of a file that the server stores."""
        data = bytearray()
        while True:
            piece = await self._connection.call("download", url=file.url, offset=len(data))
            data += base64.b64decode(piece["data"])
            if len(data) >= piece["size"]:
                return bytes(data)

    async def stop(self, chat_id: str) -> bool:
        """Stop the chat's run and wait until it is saved. Return whether there was one."""
        return (await self._connection.call("stop", id=chat_id))["stopped"]

    async def ping(self) -> None:
        """Check the connection and the credentials."""
        await self._connection.call("ping")

    async def _messages(self, kind: str, **fields: Json) -> list[Message]:
        return [Message.from_wire(wire) for wire in await self._connection.call(kind, **fields)]

    def _note_seen(self, chat_id: str, message_id: str | None) -> None:
        self._last_seen[chat_id] = message_id
        self._last_seen.move_to_end(chat_id)
        if len(self._last_seen) > _MOST_CHATS:
            self._last_seen.popitem(last=False)


def as_message(message: str | Message) -> Message:
    """Return text as a new message of the user, and a message as it is."""
    return Message.user(message) if isinstance(message, str) else message
