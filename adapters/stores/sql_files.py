"""A SQL store's files. Their bytes are kept in pieces, so that no transaction takes long."""

from collections.abc import Sequence

from ...core.chats.file_store import FileStore, StoredFile, Trashed
from . import file_rows
from .session import in_batches, marks
from .transactions import Transactions

_EXPIRED = "SELECT id FROM {p}files WHERE expires_at < {now} LIMIT ?"


class SqlFiles(Transactions, FileStore):
    """Each call is one transaction, apart from a removal, which is many short ones."""

    async def write_content(self, content_id: str, start: int, data: bytes) -> None:
        await self.write(lambda db: file_rows.write_pieces(db, content_id, start, data))

    async def read_content(self, content_id: str, start: int, most: int) -> bytes:
        return await self.read(lambda db: file_rows.read_pieces(db, content_id, start, most))

    async def remove_contents(self, content_ids: Sequence[str]) -> None:
        for batch in in_batches(content_ids):
            while await self.write(lambda db, batch=batch: file_rows.remove_pieces(db, batch)):
                pass

    async def reserve_file(self, file: StoredFile, lifetime: float, *, is_new: bool) -> int | None:
        return await self.write(lambda db: file_rows.reserve(db, file, lifetime, is_new))

    async def finish_file(
        self, file: StoredFile, lifetime: float | None, *, keeps_id: bool = False
    ) -> StoredFile | None:
        return await self.write(lambda db: file_rows.finish(db, file, lifetime, keeps_id))

    async def discard_file(self, file: StoredFile) -> None:
        await self.write(lambda db: file_rows.discard(db, file))

    async def reuse_file(self, file: StoredFile, lifetime: float | None) -> StoredFile | None:
        return await self.write(lambda db: file_rows.reuse(db, file, lifetime))

    async def renew_file(self, file_id: str, lifetime: float | None) -> bool:
        return await self.write(lambda db: file_rows.renew(db, file_id, lifetime))

    async def find_file(self, file_id: str) -> StoredFile | None:
        found = await self.read(lambda db: file_rows.select(db, "id = ?", [file_id]))
        return found[0] if found else None

    async def list_files(
        self, *, chat_id: str | None = None, user_id: str | None = None
    ) -> list[StoredFile]:
        asked = {"chat_id = ?": chat_id, "user_id = ?": user_id}
        given = {test: value for test, value in asked.items() if value is not None}
        condition = " AND ".join([*given, "digest IS NOT NULL"])
        return await self.read(lambda db: file_rows.select(db, condition, [*given.values()]))

    async def drop_files(self, user_id: str) -> None:
        async with self.erasing():
            await self.write(lambda db: file_rows.drop(db, "user_id = ?", [user_id]))

    async def list_trash(self, limit: int, *, external: bool) -> list[Trashed]:
        if expired := await self.read(lambda db: db.rows(_EXPIRED, [limit])):
            ids = [file_id for (file_id,) in expired]
            condition = f"id IN {marks(ids)} AND expires_at < {{now}}"
            await self.write(lambda db: file_rows.drop(db, condition, ids))
        return await self.read(lambda db: file_rows.list_trash(db, limit, external))

    async def forget_trash(self, items: Sequence[Trashed]) -> None:
        ids = [item.id for item in items]
        query = f"DELETE FROM {{p}}file_trash WHERE id IN {marks(ids)}"
        await self.write(lambda db: db.count(query, ids))
