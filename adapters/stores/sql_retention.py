"""A SQL store's export, erasure and purge. Each chat is a transaction, so no writer waits long."""

from collections.abc import Callable, Sequence

import anyio

from ...core.chats.retention import Erasure, Retention, UserRecords
from ...core.engine.tasks import first_cause
from ...core.runs.record import RunRecord
from . import chat_rows, user_rows
from .session import Session
from .transactions import Transactions

_CHATS_A_PAGE = 2000
_CHATS_AT_ONCE = 16
"""So many transactions are queued together, which lets SQLite give them one commit."""


class SqlRetention(Transactions, Retention):
    """Works through chats in the order of their ids."""

    async def chats_of(self, user_id: str, limit: int, after: str = "") -> list[str]:
        return await self.read(lambda db: user_rows.chats_of(db, user_id, limit, after))

    async def records_of(self, user_id: str, chat_id: str) -> UserRecords | None:
        return await self.read(lambda db: user_rows.records(db, user_id, chat_id, self.is_alive))

    async def runs_of(self, user_id: str) -> list[RunRecord]:
        return await self.read(lambda db: user_rows.runs_of(db, user_id, self.is_alive))

    async def erase_user(self, user_id: str) -> Erasure:
        changed: set[str] = set()
        busy: set[str] = set()
        async with self.erasing():
            page = [""]
            while page := await self.chats_of(user_id, _CHATS_A_PAGE, page[-1]):
                done = await self._each(page, lambda db, chat: user_rows.erase(db, user_id, chat))
                changed.update(done)
                busy.update({*page} - {*done})
        return Erasure(changed, busy)

    async def purge(self, before: int) -> list[str]:
        # An index on the time would cost every turn a write, so this reads the table in pages.
        query = """SELECT id, CASE WHEN deleted = 0 AND updated_at < ? THEN 1 ELSE 0 END
            FROM {p}chats WHERE id > ? ORDER BY id LIMIT ?"""
        old: list[str] = []
        page = [("", 0)]
        while page := await self.read(
            lambda db, after=page[-1][0]: db.rows(query, [before, after, _CHATS_A_PAGE])
        ):
            old += [chat_id for chat_id, is_old in page if is_old]
        if not old:
            return []
        async with self.erasing():
            return await self._each(old, lambda db, chat_id: _delete_if_old(db, chat_id, before))

    async def _each(
        self, chat_ids: Sequence[str], work: Callable[[Session, str], bool]
    ) -> list[str]:
        """Run a transaction for each chat, and return the ids for which it gave True."""
        waiting = iter(chat_ids)
        done: list[str] = []

        async def take() -> None:
            for chat_id in waiting:
                if await self.write(lambda db, chat_id=chat_id: work(db, chat_id)):
                    done.append(chat_id)

        try:
            async with anyio.create_task_group() as tasks:
                for _ in range(_CHATS_AT_ONCE):
                    tasks.start_soon(take)
        except ExceptionGroup as group:
            raise first_cause(group) from None
        return done


def _delete_if_old(db: Session, chat_id: str, before: int) -> bool:
    is_old = "SELECT 1 FROM {p}chats WHERE id = ? AND deleted = 0 AND updated_at < ? {lock}"
    in_use = "SELECT 1 FROM {p}runs WHERE chat_id = ? AND ended_at IS NULL"
    if not db.rows(is_old, [chat_id, before]) or db.rows(in_use, [chat_id]):
        return False
    chat_rows.delete(db, chat_id)
    return True
