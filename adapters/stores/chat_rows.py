"""The statements that load a chat, and all those that add, change or delete its messages."""

from collections.abc import Sequence
from typing import Any

import attrs

from ...core.chats.chat import DISCARDED, Change, Chat, PathSwitch, Span, StoredMessage
from ...core.chats.tree import number_versions
from ...core.protocol import codec
from . import catalog_rows, file_rows, message_rows, run_rows
from .session import Session, in_batches, insert, marks

_LOAD = f"""SELECT c.version, c.owner, c.agent, c.deleted, c.length, c.size, c.metadata, c.members,
        c.epoch, {run_rows.COLUMNS}
    FROM {{p}}chats c LEFT JOIN {{p}}runs r ON r.chat_id = c.id
        AND (r.id = c.run_id OR r.ended_at IS NULL AND r.due_at <= {{now}})
    WHERE c.id = ? ORDER BY r.is_answer DESC, r.position"""


def load(db: Session, chat_id: str, is_alive: run_rows.IsAlive, span: Span | None) -> Chat:
    """Read a chat with its runs."""
    if not (rows := db.rows(_LOAD, [chat_id])):
        return Chat(id=chat_id)
    version, owner, agent, deleted, length, size, metadata, members, epoch = rows[0][:9]
    runs = [run_rows.read(row[9:], is_alive) for row in rows if row[9] is not None]
    queue = [run for run in runs if run.state in ("queued", "blocked")]
    if span and span.for_command:
        queue = [run_rows.with_command(db, run) for run in queue]
    return Chat(
        id=chat_id,
        version=version,
        epoch=epoch,
        owner=owner or None,
        agent=agent,
        metadata=codec.loads(metadata) if metadata else {},
        members=tuple(codec.loads(members)) if members else (),
        deleted=bool(deleted),
        length=length,
        size=size,
        run=next((run for run in runs if run.state not in ("queued", "blocked")), None),
        queue=tuple(queue),
        **_load_span(db, chat_id, span, length) if span else {},
    )


def apply(db: Session, change: Change) -> bool:
    """Claim the chat's next version and change its messages. Return False if it is not free."""
    chat_id = change.chat_id
    if not (_create(db, change) if change.version == 0 else _advance(db, change)):
        return False
    for message in change.revised:
        _replace(db, chat_id, message)
    if change.switch:
        _switch(db, chat_id, change.switch, change.version + 1)
    add_messages(db, chat_id, change.added)
    if change.run:
        file_rows.keep_linked(db, chat_id, [change.run.command])
    return True


def add_messages(db: Session, chat_id: str, added: Sequence[StoredMessage]) -> None:
    """Insert messages that the chat's length and size count already."""
    insert(
        db,
        """{p}messages (chat_id, position, parent, id, role, author, is_post, weight,
        body, notes, request_body)""",
        [
            (chat_id, m.position, m.parent, m.id, m.role, m.author, int(m.is_post), *_content(m))
            for m in added
        ],
    )
    file_rows.keep_linked(db, chat_id, (message.body for message in added))


def save_answer(db: Session, chat_id: str, message: StoredMessage, discards: bool) -> None:
    """Store the answer of a run that has ended, and free its chat."""
    db.count(
        "UPDATE {p}chats SET version = version + 1, is_busy = 0, updated_at = {now} WHERE id = ?",
        [chat_id],
    )
    _replace(db, chat_id, message)
    if discards:
        _discard(db, chat_id, message)


def rewrite(db: Session, chat_id: str, message: StoredMessage) -> None:
    """Replace the content of any message, as an erasure does."""
    _replace(db, chat_id, message)
    _raise_epoch(db, chat_id)


def _raise_epoch(db: Session, chat_id: str) -> None:
    db.count("UPDATE {p}chats SET epoch = epoch + 1 WHERE id = ?", [chat_id])


def _replace(db: Session, chat_id: str, message: StoredMessage) -> None:
    """Replace the content of the message at this one's position."""
    db.count(
        """UPDATE {p}chats SET size = size + ? - (
            SELECT weight FROM {p}messages WHERE chat_id = ? AND position = ?) WHERE id = ?""",
        [message.weight, chat_id, message.position, chat_id],
    )
    db.count(
        """UPDATE {p}messages SET weight = ?, body = ?, notes = ?, request_body = ?
        WHERE chat_id = ? AND position = ?""",
        [*_content(message), chat_id, message.position],
    )
    file_rows.keep_linked(db, chat_id, [message.body])


def delete(db: Session, chat_id: str) -> None:
    """Erase all of a chat but its id, owner and times."""
    if db.count(
        """UPDATE {p}chats SET deleted = 1, title = '', title_author = NULL,
        metadata = NULL, members = NULL, size = 0,
        run_id = NULL, is_busy = 0, version = version + 1, epoch = epoch + 1 WHERE id = ?""",
        [chat_id],
    ):
        db.count("DELETE FROM {p}messages WHERE chat_id = ?", [chat_id])
        catalog_rows.forget(db, chat_id)
        run_rows.lock_all(db, chat_id)
        db.count("DELETE FROM {p}runs WHERE chat_id = ?", [chat_id])
    file_rows.drop_chat(db, chat_id)


def _load_span(db: Session, chat_id: str, span: Span, length: int) -> dict[str, Any]:
    ids = span.ids if span.before is None else [span.before]
    found = message_rows.find(db, chat_id, ids)
    if span.last is not None and span.last >= length:
        span = attrs.evolve(span, last=None)
    messages = message_rows.shown(db, chat_id, span, found)
    if len(messages) == length:
        return {"found": found, "messages": tuple(messages)}
    alternatives = message_rows.alternatives(db, chat_id, messages)
    return {
        "found": found,
        "messages": number_versions(messages, alternatives),
        "alternatives": alternatives,
        "unfinished": tuple(message_rows.unfinished(db, chat_id)) if span.for_command else (),
    }


def _create(db: Session, change: Change) -> bool:
    return bool(
        db.count(
            """INSERT INTO {p}chats (length, size, is_busy, run_id, agent, title, title_author,
                id, owner,
                version, created_at, updated_at)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 1, {now}, {now}) ON CONFLICT DO NOTHING""",
            [*_effects(change), change.chat_id, change.user_id],
        )
    )


def _advance(db: Session, change: Change) -> bool:
    return bool(
        db.count(
            """UPDATE {p}chats SET length = length + ?, size = size + ?, is_busy = is_busy + ?,
                run_id = COALESCE(?, run_id), agent = COALESCE(?, agent),
                title = CASE WHEN title = '' THEN ? ELSE title END,
                title_author = CASE WHEN title = '' THEN ? ELSE title_author END,
                version = version + 1, updated_at = {now}
            WHERE id = ? AND version = ? AND is_busy <= ? AND deleted = 0""",
            [*_effects(change), change.chat_id, change.version, int(not change.needs_idle_chat)],
        )
    )


def _effects(change: Change) -> list[object]:
    """Return what a change brings to a chat's length, size, is_busy, run_id, agent and title.

    Last comes the author of that title.
    """
    started = change.run.id if change.run and change.run.state == "running" else None
    weight = sum(message.weight for message in change.added)
    title = change.title, change.user_id if change.title else None
    return [len(change.added), weight, int(bool(started)), started, change.agent, *title]


def _content(message: StoredMessage) -> tuple[int, bytes, bytes, bytes | None]:
    return message.weight, message.body, message.notes, message.request_body or None


def _switch(db: Session, chat_id: str, switch: PathSwitch, version: int) -> None:
    _raise_epoch(db, chat_id)
    db.count(
        "UPDATE {p}messages SET hidden = ? WHERE chat_id = ? AND position >= ? AND hidden = 0",
        [version, chat_id, switch.hide_from],
    )
    query = "UPDATE {p}messages SET hidden = 0 WHERE chat_id = ? AND position IN "
    for some in in_batches(switch.shows):
        db.count(query + marks(some), [chat_id, *some])


def _discard(db: Session, chat_id: str, answer: StoredMessage) -> None:
    """Hide an answer, and show again what it replaced. The posts that followed it follow that."""
    _raise_epoch(db, chat_id)
    [(hidden, first)] = db.rows(
        """SELECT hidden, position FROM {p}messages WHERE chat_id = ? AND parent = ?
        AND hidden <> 0 ORDER BY hidden DESC LIMIT 1""",
        [chat_id, answer.parent],
    )
    replaced, keys = "WHERE chat_id = ? AND position >= ? AND hidden = ?", [chat_id, first, hidden]
    [(last,)] = db.rows("SELECT MAX(position) FROM {p}messages " + replaced, keys)
    db.count("UPDATE {p}messages SET hidden = 0 " + replaced, keys)
    db.count(
        "UPDATE {p}messages SET parent = ? WHERE chat_id = ? AND position = ?",
        [last, chat_id, answer.position + 1],
    )
    db.count(
        "UPDATE {p}messages SET hidden = ?, request_body = NULL WHERE chat_id = ? AND position = ?",
        [DISCARDED, chat_id, answer.position],
    )
