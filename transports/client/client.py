"""Everything that a client can ask of a server."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial

from ...core.chats.commands import WhenBusy
from ...core.protocol.chunks import Chunk, Error
from ...core.protocol.codec import Json
from ...core.protocol.messages import Message
from .answer import Answer
from .calls import Body, Calls, as_message
from .replies import Reply, with_replies
from .room import Room


class Client(Calls):
    """One connection, from `connect` or `spawn`. Many tasks may use it at once.

    Each method raises the server's `Refusal`, or `Disconnected`. Leaving a stream's block, or
    being cancelled in it, stops no run: `stop` does.
    """

    async def ask(
        self,
        chat_id: str,
        message: str | Message,
        *,
        body: Body = None,
        when_busy: WhenBusy | None = None,
        agent: str | None = None,
    ) -> Message:
        """Send a message and return the whole answer. Raises `PublicError` if the run failed.

        The answer has no parts if the server stored the message as a post.
        """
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
        after: str | None = None,
    ) -> AbstractAsyncContextManager[Answer]:
        """Add a user's message to a chat, which a new id creates, and follow the answer.

        The handler gets `body` as `ctx.body`. `when_busy` replaces the server's `on_busy`, and
        `agent` picks the agent of a new chat. Sending the same `Message` again replays its answer.
        The message follows the one with the id `after`, by default the last that this client has
        read. If the chat has moved to another version, the server moves it back or raises
        `Conflict`.
        """
        options = {
            "whenBusy": when_busy,
            "agent": agent,
            "previousMessageId": after or self._last_seen.get(chat_id),
        }
        given = {key: value for key, value in options.items() if value is not None}
        return self._submit(chat_id, body, None, messages=[as_message(message).to_wire()], **given)

    def edit(
        self, chat_id: str, message_id: str, message: str | Message, *, body: Body = None
    ) -> AbstractAsyncContextManager[Answer]:
        """Add a version of a user's message, and follow the answer to it."""
        self._note_seen(chat_id, None)
        messages = [as_message(message).to_wire()]
        return self._submit(chat_id, body, messages=messages, messageId=message_id)

    @asynccontextmanager
    async def regenerate(
        self, chat_id: str, question: Message, *, body: Body = None
    ) -> AsyncGenerator[Answer]:
        """Have a user's message answered again, and follow the new version of the answer."""
        self._note_seen(chat_id, None)
        async with self._submit(
            chat_id, body, messages=[question.to_wire()], trigger="regenerate-message"
        ) as answer:
            try:
                yield answer
            finally:
                # The server may have gone back to the old answer, which the next send must keep.
                if isinstance(answer.ending, Error):
                    self._note_seen(chat_id, None)

    def reply(
        self, chat_id: str, paused: Message, replies: Iterable[Reply], *, body: Body = None
    ) -> AbstractAsyncContextManager[Answer]:
        """Answer a paused message's calls, and follow its rest. It goes on once none waits."""
        message = with_replies(paused, replies)
        return self._submit(chat_id, body, message, messages=[message.to_wire()])

    def continue_(
        self, chat_id: str, answer: Message, *, body: Body = None
    ) -> AbstractAsyncContextManager[Answer]:
        """Go on with the chat's last answer, which was stopped, failed, interrupted or cut short.

        No tool runs again. The `Answer` yields the new chunks, and its message is the whole.
        """
        return self._submit(chat_id, body, answer, trigger="continue", messageId=answer.id)

    @asynccontextmanager
    async def resume(self, chat_id: str) -> AsyncGenerator[Answer | None]:
        """Follow the run that is live or has just ended, from its start. `None` if none is."""
        async with self._connection.request("resume", id=chat_id) as inbox:
            is_found = isinstance(await self._connection.first(inbox), Chunk)
            yield Answer(inbox, partial(self._note_seen, chat_id)) if is_found else None

    @asynccontextmanager
    async def join(
        self, chat_id: str, *, name: str | None = None, limit: int | None = None
    ) -> AsyncGenerator[Room]:
        """Watch a chat. The room starts with its history, or the last `limit` messages of it.

        `name` is shown to the others if the user has none.
        """
        async with self._connection.request("join", id=chat_id, name=name, limit=limit) as inbox:
            await self._connection.first(inbox)
            room = Room(inbox, partial(self.history, chat_id), partial(self._note_seen, chat_id))
            await anext(room)
            yield room

    @asynccontextmanager
    async def _submit(
        self, chat_id: str, body: Body, continued: Message | None = None, **fields: Json
    ) -> AsyncGenerator[Answer]:
        fields |= {"id": chat_id, "body": dict(body or {})}
        async with self._connection.request("send", **fields) as inbox:
            yield Answer(inbox, partial(self._note_seen, chat_id), continued)
