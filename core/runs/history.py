"""Reading a chat: its history in pages, joining it, and the versions of its messages."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

import attrs

from ..chats.audience import Identify, Member, Watcher, span_for
from ..chats.chat import DISCARDED, Change, Chat, Span, TreeNode
from ..chats.tree import not_shown, switch_path
from ..engine.turn import User
from ..protocol.errors import BadRequest, Conflict, Deleted, NotFound
from .node import shutting_down
from .open_chat import OpenChat
from .service import ChatService


class History(ChatService):
    """The part of `runtime.chats` that shows messages."""

    async def history(
        self, chat_id: str, user: User, *, limit: int | None = None, before: str | None = None
    ) -> list[bytes]:
        """Return the JSON of each of the chat's UI messages, without the answer being written.

        With `before` they end before the message that has this id, and with `limit` they are the
        last that many.
        """
        _check_limit(limit)
        with self._registry.hold(chat_id) as open_chat:
            async with open_chat.lock.ticket():
                span = Span(last=limit and limit + 1, before=before)
                chat = await self._read(open_chat, user, span)
                unfinished = (live := open_chat.live_run(chat)) and live.message_id
        if before is not None and before not in chat.found:
            raise NotFound("before: the chat has no message with this id.")
        if before is not None and chat.found[before].hidden:
            raise not_shown()
        messages = [message for message in chat.messages if message.id != unfinished]
        return [message.to_json() for message in messages[-(limit or 0) :]]

    @asynccontextmanager
    async def join(
        self,
        chat_id: str,
        user: User,
        watcher: Watcher,
        name: str | None = None,
        *,
        limit: int | None = None,
        identify: Identify | None = None,
    ) -> AsyncGenerator[None]:
        """Show a watcher the chat's history, who is present, and every run, during the block.

        With `limit`, its history begins that many messages from the end. `identify` is awaited each
        time that access is checked again. It returns the user, or raises a `Refusal` that ends it.
        """
        _check_limit(limit)
        member = Member(watcher, user, user.name or name or user.id, limit, identify)
        with self._registry.hold(chat_id) as open_chat:
            watch = open_chat.watch
            try:
                async with open_chat.lock.ticket():
                    open_chat.relay.listen(lines=True)
                    chat = await self._read(open_chat, user, span_for([member]))
                    if self._node.is_closing:
                        raise shutting_down()
                    await watch.join(member, chat)
                del chat
                yield
            finally:
                watch.audience.remove(member)

    async def versions(self, chat_id: str, message_id: str, user: User) -> list[bytes]:
        """Return the JSON of each version of a message, oldest first. It is one of them itself.

        One that is being written is there as it began, with the outcome `running`.
        """
        with self._registry.hold(chat_id) as open_chat:
            async with open_chat.lock.ticket():
                await self._allowed(chat_id, user, "read")
                positions = [node.position for node in await self._versions(chat_id, message_id)]
                messages = await self._node.store.read_messages(chat_id, positions)
        count = len(messages)
        return [
            attrs.evolve(message, version=(index, count) if count > 1 else None).to_json()
            for index, message in enumerate(messages)
        ]

    async def select(self, chat_id: str, message_id: str, version: int, user: User) -> None:
        """Show another version of a message, counted from 0, and what followed that version.

        It raises `Conflict` on a busy chat, or if it would hide another user's turn.
        """
        with self._registry.hold(chat_id) as open_chat:
            async with open_chat.lock.ticket():
                while not await self._try_select(open_chat, message_id, version, user):
                    pass

    async def _try_select(
        self, open_chat: OpenChat, message_id: str, version: int, user: User
    ) -> bool:
        """Return False if another node changed the chat first."""
        store = self._node.store
        chat = await self._allowed(open_chat.id, user, "write")
        versions = await self._versions(chat.id, message_id)
        if not 0 <= version < len(versions):
            raise BadRequest(f"version: the message has versions 0 to {len(versions) - 1}.")
        if not (wanted := versions[version]).hidden:
            return True
        if chat.live_run or chat.queue:
            raise Conflict("The chat is busy. Switch versions when its answers have ended.")
        is_on_shown_path = any(not node.hidden for node in versions)
        outline = await store.outline(chat.id, versions[0].position if is_on_shown_path else 0)
        if not outline:
            raise Deleted
        switch = switch_path(outline, wanted.position, user.id, with_followers=True)
        change = Change(chat_id=chat.id, version=chat.version, user_id=user.id, switch=switch)
        return await open_chat.commit(change)

    async def _versions(self, chat_id: str, message_id: str) -> list[TreeNode]:
        if not (siblings := await self._node.store.siblings(chat_id, message_id)):
            raise NotFound("The chat has no message with this id.")
        return [node for node in siblings if node.hidden != DISCARDED]

    async def _read(self, open_chat: OpenChat, user: User, span: Span) -> Chat:
        if (chat := await self._worker.load(open_chat, user, "read", span)).deleted:
            raise Deleted
        return chat


def _check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise BadRequest("limit: it is at least 1.")
