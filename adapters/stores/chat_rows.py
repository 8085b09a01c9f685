"""The statements on the tables of chats and messages."""

from ...core.chats.store import Change, Chat, StoredMessage
from . import run_rows
from .session import Session, insert

_LOAD = f"""SELECT c.version, c.owner, c.agent, c.deleted, {run_rows.COLUMNS}
    FROM {{p}}chats c LEFT JOIN {{p}}runs r ON r.chat_id = c.id
        AND (r.id = c.run_id OR r.ended_at IS NULL AND r.due_at <= {{now}})
    WHERE c.id = ? ORDER BY r.is_answer DESC, r.position"""
_MESSAGES = """SELECT hidden, id, role, author,
        CASE WHEN hidden = 0 THEN body ELSE '' END,
        CASE WHEN hidden = 0 THEN notes ELSE '' END,
        COALESCE(request_body, CAST('' AS {blob}))
    FROM {p}messages WHERE chat_id = ? ORDER BY position"""


def load(db: Session, chat_id: str, is_alive: run_rows.IsAlive, with_messages: bool) -> Chat:
    """Read a chat with its runs."""
    if not (rows := db.rows(_LOAD, [chat_id])):
        return Chat(id=chat_id)
    version, owner, agent, deleted = rows[0][:4]
    runs = [run_rows.read(row[4:], is_alive) for row in rows if row[4] is not None]
    queue = [run for run in runs if run.state in ("queued", "blocked")]
    messages = db.many(_MESSAGES, [chat_id], values=4, blobs=3) if with_messages else []
    return Chat(
        id=chat_id,
        version=version,
        owner=owner,
        agent=agent,
        deleted=bool(deleted),
        run=next((run for run in runs if run.state not in ("queued", "blocked")), None),
        queue=tuple(run_rows.with_command(db, run) if with_messages else run for run in queue),
        messages=tuple(StoredMessage(*row[1:]) for row in messages if not row[0]),
        hidden_ids=tuple(row[1] for row in messages if row[0]),
    )


def apply(db: Session, change: Change) -> bool:
    """Claim the chat's next version and change its messages. Return False if it is not free."""
    chat_id = change.chat_id
    if (length := _create(db, change) if change.version == 0 else _advance(db, change)) is None:
        return False
    if change.revised:
        _revise(db, chat_id, change.revised)
    if change.hide_from is not None:
        db.count(
            """UPDATE {p}messages SET hidden = 1 WHERE chat_id = ? AND hidden = 0
            AND position >= (SELECT position FROM {p}messages
                WHERE chat_id = ? AND id = ? AND hidden = 0)""",
            [chat_id, chat_id, change.hide_from],
        )
    rows = [
        (chat_id, position, m.id, m.role, m.author, m.body, m.notes, m.request_body or None)
        for position, m in enumerate(change.added, length - len(change.added))
    ]
    insert(db, "{p}messages (chat_id, position, id, role, author, body, notes, request_body)", rows)
    return True


def save_answer(db: Session, chat_id: str, message: StoredMessage) -> None:
    """Store the answer of a run that has ended, and free its chat."""
    db.count(
        "UPDATE {p}chats SET version = version + 1, is_busy = 0, updated_at = {now} WHERE id = ?",
        [chat_id],
    )
    _revise(db, chat_id, message)


def delete(db: Session, chat_id: str) -> None:
    """Erase all of a chat but its id, owner and times."""
    if db.count(
        """UPDATE {p}chats SET deleted = 1, title = '', run_id = NULL, is_busy = 0,
        version = version + 1 WHERE id = ?""",
        [chat_id],
    ):
        db.count("DELETE FROM {p}messages WHERE chat_id = ?", [chat_id])
        run_rows.lock_all(db, chat_id)
        db.count("DELETE FROM {p}runs WHERE chat_id = ?", [chat_id])


def _create(db: Session, change: Change) -> int | None:
    """Add the chat's row, and return how many message positions it has taken."""
    run, length = change.run, len(change.added)
    started = run.id if run.state == "running" else None
    created = db.count(
        """INSERT INTO {p}chats
        (id, owner, agent, title, version, length, run_id, is_busy, created_at, updated_at)
        VALUES (?, ?, ?, ?, 1, ?, ?, ?, {now}, {now}) ON CONFLICT DO NOTHING""",
        [change.chat_id, run.user_id, run.agent, change.title, length, started, int(bool(started))],
    )
    return length if created else None


def _advance(db: Session, change: Change) -> int | None:
    """Raise the chat's version, and return how many message positions it has then taken."""
    run = change.run
    started = run.id if run.state == "running" else None
    changes = [len(change.added), int(bool(started)), started, run.agent]
    updated = db.count(
        """UPDATE {p}chats SET version = version + 1, length = length + ?, is_busy = is_busy + ?,
        run_id = COALESCE(?, run_id), agent = ?, updated_at = {now}
        WHERE id = ? AND version = ? AND is_busy <= ? AND deleted = 0""",
        [*changes, change.chat_id, change.version, int(run.state == "queued")],
    )
    query = "SELECT length FROM {p}chats WHERE id = ?"
    return db.rows(query, [change.chat_id])[0][0] if updated else None


def _revise(db: Session, chat_id: str, message: StoredMessage) -> None:
    db.count(
        """UPDATE {p}messages SET body = ?, notes = ?, request_body = ?
        WHERE chat_id = ? AND position = (
            SELECT position FROM {p}messages WHERE chat_id = ? AND id = ? AND hidden = 0
            ORDER BY position DESC LIMIT 1)""",
        [message.body, message.notes, message.request_body or None, chat_id, chat_id, message.id],
    )
