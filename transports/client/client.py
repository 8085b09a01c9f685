"""Everything that a client can ask of a server."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import attrs

from ...core.chats.commands import WhenBusy
from ...core.protocol.chunks import Chunk
from ...core.protocol.codec import Json
from ...core.protocol.messages import Message
from .connection import Connection
from .replies import Reply, with_replies
from .streams import Answer, Room

Body = Mapping[str, Json] | None


@attrs.frozen
class ChatSummary:
    """A chat in a list. The times are milliseconds since 1970."""

    id: str
    title: str
    created_at: int
    updated_at: int


class Client:
    """One connection, from `connect` or `spawn`. Many tasks may use it at once.

    Each method raises the server's `Refusal`, or `Disconnected`. Leaving a stream's block, or
    being cancelled in it, stops no run: `stop` does.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def ask(
        self,
        chat_id: str,
        message: str | Message,
        *,
        body: Body = None,
        when_busy: WhenBusy | None = None,
        agent: str | None = None,
    ) -> Message:
        """Send a message and return the whole answer. Raises `PublicError` if the run failed."""
        async with self.send(
            chat_id, message, body=body, when_busy=when_busy, agent=agent
        ) as answer:
            return await answer.whole()

    def send(
        self,
        chat_id: str,
        message: str | Message,
        *,
        body: Body = None,
        when_busy: WhenBusy | None = None,
        agent: str | None = None,
    ) -> AbstractAsyncContextManager[Answer]:
        """Add a user's message to a chat, which a new id creates, and follow the answer.

        The handler gets `body` as `ctx.body`. `when_busy` replaces the server's `on_busy`, and
        `agent` picks the agent of a new chat. Sending the same `Message` again replays its answer.
        """
        message = Message.user(message) if isinstance(message, str) else message
        options = {"whenBusy": when_busy, "agent": agent}
        given = {key: value for key, value in options.items() if value is not None}
        return self._submit(chat_id, message, body, messages=[message.to_wire()], **given)

    def reply(
        self, chat_id: str, paused: Message, replies: Iterable[Reply], *, body: Body = None
    ) -> AbstractAsyncContextManager[Answer]:
        """Answer a paused message's calls, and follow its rest. It goes on once none waits."""
        message = with_replies(paused, replies)
        return self._submit(chat_id, message, body, messages=[message.to_wire()])

    def continue_(
        self, chat_id: str, answer: Message, *, body: Body = None
    ) -> AbstractAsyncContextManager[Answer]:
        """Go on with the chat's last answer, which was stopped, failed, interrupted or cut short.

        No tool runs again. The `Answer` yields the new chunks, and its message is the whole.
        """
        return self._submit(chat_id, answer, body, trigger="continue", messageId=answer.id)

    @asynccontextmanager
    async def resume(self, chat_id: str) -> AsyncGenerator[Answer | None]:
        """Follow the run that is live or has just ended, from its start. `None` if none is."""
        async with self._connection.request("resume", id=chat_id) as inbox:
            yield Answer(inbox) if isinstance(await self._connection.first(inbox), Chunk) else None

    @asynccontextmanager
    async def join(self, chat_id: str, *, name: str | None = None) -> AsyncGenerator[Room]:
        """Watch a chat. The room starts with its history. `name` shows if the user has none."""
        async with self._connection.request("join", id=chat_id, name=name) as inbox:
            await self._connection.first(inbox)
            await anext(room := Room(inbox))
            yield room

    async def stop(self, chat_id: str) -> bool:
        """Stop the chat's run and wait until it is saved. Returns whether there was one."""
        return (await self._connection.call("stop", id=chat_id))["stopped"]

    async def history(self, chat_id: str) -> list[Message]:
        """Return the chat's messages, without the answer that is being written."""
        messages = await self._connection.call("history", id=chat_id)
        return [Message.from_wire(wire) for wire in messages]

    async def list_chats(
        self, limit: int = 50, cursor: str | None = None
    ) -> tuple[list[ChatSummary], str | None]:
        """Return a page of the user's chats, newest first, and the cursor of the next, if any."""
        page = await self._connection.call("list", limit=limit, cursor=cursor)
        keys = ("id", "title", "createdAt", "updatedAt")
        return [ChatSummary(*(chat[key] for key in keys)) for chat in page["chats"]], page["cursor"]

    async def delete(self, chat_id: str) -> None:
        """Erase a chat. Its id cannot be used again."""
        await self._connection.call("delete", id=chat_id)

    async def ping(self) -> None:
        """Check the connection and the credentials."""
        await self._connection.call("ping")

    @asynccontextmanager
    async def _submit(
        self, chat_id: str, message: Message, body: Body, **fields: Json
    ) -> AsyncGenerator[Answer]:
        fields |= {"id": chat_id, "body": dict(body or {})}
        async with self._connection.request("send", **fields) as inbox:
            yield Answer(inbox, message if message.role == "assistant" else None)
