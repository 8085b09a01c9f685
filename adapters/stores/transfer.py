"""Copies chats from one SQL store to another, row for row."""

from collections.abc import AsyncGenerator
from typing import Any, Literal

import attrs

from .session import Session, insert
from .sql import SqlStore

Outcome = Literal["copied", "same", "differs"]

_CHAT = """id, owner, agent, title, version, length, size, metadata, members, run_id, is_busy,
    deleted, created_at, updated_at"""
_MESSAGE = """chat_id, position, parent, id, role, author, hidden, is_post, weight,
    notes, body, request_body"""
_RUN = """id, chat_id, position, state, agent, user_id, user_name, user_has_data, request_key,
    is_answer, is_background, due_at, message_id, fence, renewed_at, inbox, command, body"""
_ENTRY = "run_id, is_notes, fence, line_count, lines"
_PAGE_CHATS = 100
_PAGE_BYTES = 1024 * 1024


@attrs.frozen
class _Rows:
    """A chat's rows. A run that has ended is left out, since its answer is among the messages."""

    chat: Any
    messages: list[Any]
    runs: list[Any]
    journal: list[Any]

    @property
    def size(self) -> int:
        rows = self.messages + self.runs + self.journal
        return sum(len(value) for row in rows for value in row if isinstance(value, bytes))


async def copy_chats(source: SqlStore, target: SqlStore) -> AsyncGenerator[tuple[str, Outcome]]:
    """Copy each chat that the target lacks, whole or not at all, and yield its id and outcome.

    A chat that the target has is never changed. Runs arrive with no node to own them. Both
    stores must be open. Memory holds about a megabyte of chats, or the largest chat.
    """
    page: list[_Rows] = []
    while page := await source.read(lambda db, page=page: _next_page(db, page)):
        outcomes: list[Outcome] = await target.write(lambda db: [_add(db, rows) for rows in page])
        for rows, outcome in zip(page, outcomes, strict=True):
            yield rows.chat[0], outcome


def _next_page(db: Session, before: list[_Rows]) -> list[_Rows]:
    query = f"SELECT {_CHAT} FROM {{p}}chats WHERE id > ? ORDER BY id LIMIT ?"
    page: list[_Rows] = []
    size = 0
    for chat in db.rows(query, [before[-1].chat[0] if before else "", _PAGE_CHATS]):
        page.append(_read(db, chat))
        if (size := size + page[-1].size) > _PAGE_BYTES:
            break
    return page


def _read(db: Session, chat: Any) -> _Rows:
    messages = f"SELECT {_MESSAGE} FROM {{p}}messages WHERE chat_id = ? ORDER BY position"
    live = f"SELECT {_RUN} FROM {{p}}runs WHERE chat_id = ? AND ended_at IS NULL ORDER BY id"
    entries = f"SELECT {_ENTRY} FROM {{p}}journal WHERE run_id = ? ORDER BY 2, 3, 4"
    runs = db.rows(live, chat[:1])
    journal = [entry for run in runs for entry in db.rows(entries, run[:1])]
    return _Rows(chat, db.rows(messages, chat[:1]), runs, journal)


def _add(db: Session, rows: _Rows) -> Outcome:
    if not insert(db, f"{{p}}chats ({_CHAT})", [rows.chat]):
        [chat] = db.rows(f"SELECT {_CHAT} FROM {{p}}chats WHERE id = ?", rows.chat[:1])
        return "same" if _read(db, chat) == rows else "differs"
    insert(db, f"{{p}}messages ({_MESSAGE})", rows.messages)
    insert(db, f"{{p}}runs ({_RUN}, node)", [(*run, "") for run in rows.runs])
    insert(db, f"{{p}}journal ({_ENTRY})", rows.journal)
    return "copied"
