"""A SQL store's lists, search, titles, members and feedback."""

from collections.abc import Mapping

from ...core.chats.catalog import Catalog, ChatSummary, Feedback, NewChat, Rating
from ...core.protocol.codec import Json, JsonObject
from . import catalog_rows, chat_rows, search
from .indexing import Indexer
from .session import Row, Session
from .terms import query_terms
from .transactions import Transactions

_MOST_TERMS = 100
"""A pasted paragraph is found by its start, so that no statement grows without bound."""


class SqlCatalog(Transactions, Catalog):
    """Each call is one transaction. A search may first have to index what was just written."""

    indexer: Indexer

    async def create(self, chat: NewChat) -> bool:
        def work(db: Session) -> bool:
            if is_new := catalog_rows.create(db, chat):
                chat_rows.add_messages(db, chat.id, chat.messages)
            return is_new

        return await self.write(work)

    async def describe(self, chat_id: str) -> ChatSummary | None:
        return next(iter(await self.read(lambda db: catalog_rows.summaries(db, [chat_id]))), None)

    async def list_chats(
        self,
        user_id: str,
        limit: int,
        after: tuple[int, str] | None = None,
        *,
        query: str | None = None,
        metadata: Mapping[str, Json] | None = None,
    ) -> list[ChatSummary]:
        if terms := query_terms(query or "")[:_MOST_TERMS]:
            await self.indexer.catch_up(user_id)
        elif query:
            return []

        def work(db: Session) -> list[ChatSummary]:
            found = search.find(db, user_id, limit, after, terms, metadata or {})
            return catalog_rows.summaries(db, found)

        return await self.read(work)

    async def rename(self, chat_id: str, title: str, user_id: str) -> bool:
        return await self.write(lambda db: catalog_rows.rename(db, chat_id, title, user_id))

    async def suggest_title(self, chat_id: str, title: str, message_id: str, user_id: str) -> None:
        await self.write(
            lambda db: catalog_rows.suggest_title(db, chat_id, title, message_id, user_id)
        )

    async def set_metadata(self, chat_id: str, metadata: JsonObject) -> bool:
        return await self.write(lambda db: catalog_rows.set_metadata(db, chat_id, metadata))

    async def set_member(self, chat_id: str, user_id: str, is_member: bool) -> bool:
        return await self.write(lambda db: catalog_rows.set_member(db, chat_id, user_id, is_member))

    async def rate(
        self,
        chat_id: str,
        message_id: str,
        user_id: str,
        rating: Rating | None,
        comment: str | None,
    ) -> bool:
        return await self.write(
            lambda db: catalog_rows.rate(db, chat_id, message_id, user_id, rating, comment)
        )

    async def feedback(
        self,
        limit: int,
        after: Feedback | None = None,
        *,
        chat_id: str | None = None,
        user_id: str | None = None,
        since: int = 0,
    ) -> list[Feedback]:
        conditions: dict[str, Row] = {"updated_at >= ?": [since]}
        if after:
            key = after.chat_id, after.position, after.user_id
            conditions["(chat_id, position, user_id) > (?, ?, ?)"] = key
        if chat_id is not None:
            conditions["chat_id = ?"] = [chat_id]
        if user_id is not None:
            conditions["user_id = ?"] = [user_id]
        return await self.read(lambda db: catalog_rows.feedback(db, conditions, limit))
