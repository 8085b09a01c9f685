"""The part of `runtime.chats` that lists and labels chats, and takes feedback."""

import datetime
import re
from collections.abc import AsyncGenerator, Mapping
from typing import get_args

from ..chats.access import Action
from ..chats.catalog import ChatSummary, Feedback, Rating
from ..engine.turn import User
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import BadRequest, Deleted, NotFound, Refusal
from .arguments import (
    check_chat_id,
    check_length,
    check_type,
    check_user_id,
    clean_title,
    milliseconds,
    read_metadata,
)
from .service import ChatService

_CURSOR = re.compile(r"([0-9]{1,16}):([^\0\ud800-\udfff]+)")
_MOST_REFUSED = 2000
"""How many chats `authorize` may refuse for one page, before that page is returned as it is."""
_MOST_AT_ONCE = 500


class Listing(ChatService):
    """A method that takes a `User` checks access. The others are for the server's own use."""

    async def list_chats(
        self,
        user: User,
        limit: int = 50,
        cursor: str | None = None,
        *,
        query: str | None = None,
        metadata: Mapping[str, Json] | None = None,
    ) -> JsonObject:
        """Return `{chats, cursor}`: a page of the user's chats as `describe` gives them.

        They are those that the user created, wrote in or was added to and may read, newest first.
        `query` searches their titles and text. Each has the values in `metadata`.
        """
        limits = self._node.limits
        if limit < 1:
            raise BadRequest("limit: it must be at least 1")
        check_length("query", query := (query or "").strip(), limits, "query_characters")
        after, wanted = _read_cursor(cursor), read_metadata(metadata, limits)
        # One more than a page is looked for, so that a cursor says nothing of a refused chat.
        allowed: list[ChatSummary] = []
        refused = 0
        while refused < _MOST_REFUSED:
            count = limit + 1 - len(allowed) + min(refused, _MOST_AT_ONCE)
            found = await self._node.store.list_chats(
                user.id, count, after, query=query, metadata=wanted
            )
            for chat in found:
                if not await self._may_read(user, chat):
                    refused += 1
                elif len(allowed) == limit:
                    return _page(allowed, (allowed[-1].updated_at, allowed[-1].id))
                else:
                    allowed.append(chat)
                after = chat.updated_at, chat.id
            if len(found) < count:
                return _page(allowed, None)
        return _page(allowed, after)

    async def describe(self, chat_id: str, user: User) -> JsonObject:
        """Return `{id, title, agent, createdAt, updatedAt, metadata, live}`."""
        await self._allowed(chat_id, user, "read")
        if (chat := await self._node.store.describe(chat_id)) is None:
            raise await self._missing(chat_id)
        # A chat that was unused a moment ago may have just become another user's.
        await self._node.require(user, "read", chat.info)
        return chat.to_wire()

    async def check_access(self, chat_id: str, user: User, action: Action) -> None:
        """Raise a `Refusal` unless the user may do this to a chat, which may still be unused."""
        await self._allowed(chat_id, user, action)

    async def rename(self, chat_id: str, title: str, user: User) -> None:
        """Give a chat a title, which no generated one replaces. It needs `write` access."""
        chat = await self._allowed(chat_id, user, "write")
        if not (title := clean_title(title, self._node.limits)):
            raise BadRequest("title: it is empty")
        if not (chat.version and await self._node.store.rename(chat_id, title, user.id)):
            raise await self._missing(chat_id)

    async def until_titled(self, chat_id: str) -> None:
        """Wait for the title that this node's `title_model` owes a chat, or for its failure."""
        if done := self._node.titling.get(chat_id):
            await done.wait()

    async def rate(
        self,
        chat_id: str,
        message_id: str,
        user: User,
        rating: Rating | None,
        comment: str | None = None,
    ) -> None:
        """Replace the user's feedback on the shown version of a message. It needs `write` access.

        With no rating and no comment, the feedback is removed.
        """
        chat, store = await self._allowed(chat_id, user, "write"), self._node.store
        if rating not in (None, *get_args(Rating)):
            raise BadRequest('rating: it is "up", "down" or null')
        check_length("comment", comment or "", self._node.limits, "comment_characters")
        if not (
            chat.version and await store.rate(chat_id, message_id, user.id, rating, comment or None)
        ):
            raise NotFound("The chat has no such message.")

    async def own_feedback(self, chat_id: str, user: User) -> list[JsonObject]:
        """Return `{messageId, rating, comment}` for each shown message that the user has rated."""
        await self._allowed(chat_id, user, "read")
        return [
            {"messageId": item.message_id, "rating": item.rating, "comment": item.comment}
            async for item in self._feedback(chat_id, user.id, 0)
            if item.is_shown
        ]

    async def feedback(
        self,
        chat_id: str | None = None,
        *,
        user: str | None = None,
        since: datetime.datetime | None = None,
    ) -> AsyncGenerator[JsonObject]:
        """Yield `{chatId, messageId, version, user, rating, comment, updatedAt}`, chat by chat."""
        if user is not None:
            check_user_id("user", user)
        async for item in self._feedback(chat_id, user, milliseconds("since", since) or 0):
            yield item.to_wire()

    async def set_metadata(self, chat_id: str, metadata: Mapping[str, Json]) -> None:
        """Replace a chat's metadata. `authorize` sees it, and so does whoever may read the chat."""
        check_chat_id(chat_id)
        check_type("metadata", metadata, Mapping)
        copied = read_metadata(metadata, self._node.limits)
        await self._announce(chat_id, await self._node.store.set_metadata(chat_id, copied))

    async def members(self, chat_id: str) -> list[str]:
        """Return the ids of the members that the app has given a chat, in the order of adding.

        The owner is among them only if added too. Raises `NotFound` or `Deleted`.
        """
        check_chat_id(chat_id)
        if (chat := await self._node.store.describe(chat_id)) is None:
            raise await self._missing(chat_id)
        return list(chat.info.members)

    async def add_member(self, chat_id: str, user_id: str) -> None:
        """Put a chat in a user's list. By default they may then do all but delete it."""
        await self._set_member(chat_id, user_id, True)

    async def remove_member(self, chat_id: str, user_id: str) -> None:
        """Undo `add_member`. If the user may then no longer read the chat, their joins end."""
        await self._set_member(chat_id, user_id, False)

    async def _set_member(self, chat_id: str, user_id: str, is_member: bool) -> None:
        check_chat_id(chat_id)
        check_user_id("user_id", user_id)
        await self._announce(
            chat_id, await self._node.store.set_member(chat_id, user_id, is_member)
        )

    async def _announce(self, chat_id: str, is_changed: bool) -> None:
        if not is_changed:
            raise await self._missing(chat_id)
        with self._registry.hold(chat_id) as open_chat:
            open_chat.announce_change()

    async def _missing(self, chat_id: str) -> Refusal:
        is_deleted = (await self._node.store.load(chat_id)).deleted
        return Deleted() if is_deleted else NotFound("There is no such chat.")

    async def _may_read(self, user: User, chat: ChatSummary) -> bool:
        try:
            await self._node.require(user, "read", chat.info)
        except Refusal as refusal:
            if refusal.status not in (403, 404, 410):
                raise
            return False
        return True

    async def _feedback(
        self, chat_id: str | None, user_id: str | None, since: int
    ) -> AsyncGenerator[Feedback]:
        last = None
        while page := await self._node.store.feedback(
            _MOST_AT_ONCE, last, chat_id=chat_id, user_id=user_id, since=since
        ):
            for last in page:
                yield last


def _read_cursor(cursor: str | None) -> tuple[int, str] | None:
    if not cursor:
        return None
    if not (match := _CURSOR.fullmatch(cursor)):
        raise BadRequest("cursor: it is not one that a list has given")
    return int(match[1]), match[2]


def _page(chats: list[ChatSummary], after: tuple[int, str] | None) -> JsonObject:
    cursor = f"{after[0]}:{after[1]}" if after else None
    return {"chats": [chat.to_wire() for chat in chats], "cursor": cursor}
