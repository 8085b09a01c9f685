"""Copies chats and usage from one SQL store to another. The target builds its own text index."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any, Literal

from . import sql_usage
from .session import Session, insert
from .sql import SqlStore

Outcome = Literal["copied", "same", "differs"]
_Rows = dict[str, list[Any]]
"""One chat's rows, by the names of their tables."""

_OF_CHAT = "chat_id = ?"
_OPEN_RUNS = "chat_id = ? AND ended_at IS NULL"
"""A run that has ended is left out, since its answer is among the messages."""
_FILE = """id, chat_id, user_id, filename, media_type, digest, created_at, expires_at,
    content_id, size, is_external"""
_TABLES = {
    "chats": (
        """id, owner, agent, title, title_author, is_named, version, length, size, metadata,
        members, run_id, is_busy, deleted, created_at, updated_at""",
        "id = ?",
    ),
    "listings": (
        "user_id, chat_id, updated_at, is_only_member",
        f"{_OF_CHAT} AND user_id <> (SELECT owner FROM {{p}}chats WHERE id = chat_id)",
    ),
    "labels": ("chat_id, digest", _OF_CHAT),
    "messages": (
        """chat_id, position, parent, id, role, author, hidden, is_post, weight,
        notes, body, request_body""",
        _OF_CHAT,
    ),
    "feedback": ("chat_id, position, user_id, rating, comment, updated_at", _OF_CHAT),
    "runs": (
        """id, chat_id, position, state, agent, user_id, user_name, user_has_data, request_key,
        is_answer, is_background, due_at, message_id, fence, renewed_at, inbox, command, body,
        saw_erasure, node""",
        _OPEN_RUNS,
    ),
    "journal": (
        "run_id, is_notes, fence, line_count, lines",
        f"run_id IN (SELECT id FROM {{p}}runs WHERE {_OPEN_RUNS})",
    ),
    "files": (_FILE, f"{_OF_CHAT} AND digest IS NOT NULL"),
}
"""Each table's columns, with its key first, and the condition that picks one chat's rows."""
_PAGE_CHATS = 100
_PAGE_BYTES = 1024 * 1024


async def copy_chats(source: SqlStore, target: SqlStore) -> AsyncGenerator[tuple[str, Outcome]]:
    """Copy each chat that the target lacks, whole or not at all, and yield its id and outcome.

    A chat that the target has is never changed. Runs arrive with no node to own them. Both
    stores must be open. Memory holds about a megabyte of chats, or the largest chat's messages.
    """
    page: dict[str, _Rows] = {}
    while page := await source.read(lambda db, page=page: _next_page(db, max(page, default=""))):
        taken = await target.versions(page)
        files = (file for key, rows in page.items() if key not in taken for file in rows["files"])
        await _copy_contents(source, target, files)
        for outcome in await target.write(lambda db: _add_all(db, page)):
            yield outcome
    await _copy_loose_files(source, target)
    await _copy_usage(source, target)
    await target.indexer.catch_up()


def _next_page(db: Session, after: str) -> dict[str, _Rows]:
    query = "SELECT id FROM {p}chats WHERE id > ? ORDER BY id LIMIT ?"
    page: dict[str, _Rows] = {}
    size = 0
    for (chat_id,) in db.rows(query, [after, _PAGE_CHATS]):
        page[chat_id] = tables = _read(db, chat_id)
        values = (value for rows in tables.values() for row in rows for value in row)
        if (size := size + sum(len(v) for v in values if isinstance(v, bytes))) > _PAGE_BYTES:
            break
    return page


def _read(db: Session, chat_id: str) -> _Rows:
    found: _Rows = {}
    for table, (columns, condition) in _TABLES.items():
        selected = columns.replace("node", "''")
        rows = db.rows(f"SELECT {selected} FROM {{p}}{table} WHERE {condition}", [chat_id])
        found[table] = sorted(rows)
    return found


def _add_all(db: Session, page: dict[str, _Rows]) -> list[tuple[str, Outcome]]:
    return [(chat_id, _add(db, chat_id, tables)) for chat_id, tables in page.items()]


def _add(db: Session, chat_id: str, tables: _Rows) -> Outcome:
    for table, rows in tables.items():
        if not insert(db, f"{{p}}{table} ({_TABLES[table][0]})", rows) and table == "chats":
            return "same" if _read(db, chat_id) == tables else "differs"
    return "copied"


async def _copy_contents(source: SqlStore, target: SqlStore, files: Iterable[Any]) -> None:
    """Copy the bytes of files, ahead of their records. Those in object storage stay there."""
    for content_id, size, is_external in {file[-3:] for file in files}:
        start = 0
        while not is_external and start < size:
            if not (data := await source.read_content(content_id, start, target.write_size)):
                break
            await target.write_content(content_id, start, data)
            start += len(data)


async def _copy_loose_files(source: SqlStore, target: SqlStore) -> None:
    """Copy the uploads to chats that have no message yet, and what is to leave object storage."""
    uploads = f"""SELECT {_FILE} FROM {{p}}files f WHERE id > ? AND digest IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM {{p}}chats c WHERE c.id = f.chat_id) ORDER BY id LIMIT ?"""
    async for rows in _pages(source, uploads):
        taken = await target.versions({row[1] for row in rows})
        files = [row for row in rows if row[1] not in taken]
        await _copy_contents(source, target, files)
        await target.write(lambda db, files=files: insert(db, f"{{p}}files ({_FILE})", files))
    trash = """SELECT id, content_id, is_external FROM {p}file_trash
        WHERE id > ? AND is_external = 1 ORDER BY id LIMIT ?"""
    async for rows in _pages(source, trash):
        into = "{p}file_trash (id, content_id, is_external)"
        await target.write(lambda db, rows=rows, into=into: insert(db, into, rows))


async def _copy_usage(source: SqlStore, target: SqlStore) -> None:
    query = f"SELECT {sql_usage.COLUMNS} FROM {{p}}model_calls WHERE id > ? ORDER BY id LIMIT ?"
    into = f"{{p}}model_calls ({sql_usage.COLUMNS})"
    async for rows in _pages(source, query):
        await target.write(lambda db, rows=rows: insert(db, into, rows))


async def _pages(store: SqlStore, query: str) -> AsyncGenerator[list[Any]]:
    rows: list[Any] = [("",)]
    while rows := await store.read(lambda db, at=rows[-1][0]: db.rows(query, [at, _PAGE_CHATS])):
        yield rows
