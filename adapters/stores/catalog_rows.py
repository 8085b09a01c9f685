"""The statements on what surrounds a chat's messages: its title, metadata, members and feedback."""

from collections.abc import Sequence

from ...core.chats.catalog import ChatSummary, Feedback, NewChat, Rating
from ...core.protocol import codec
from ...core.protocol.codec import JsonObject
from . import indexing, message_rows
from .search import label
from .session import Row, Session, in_batches, insert, marks

_SUMMARIES = """SELECT id, owner, agent, title, is_named, created_at, updated_at, is_busy,
    metadata, members FROM {p}chats WHERE deleted = 0 AND id IN """
_OF_MESSAGE = "FROM {p}messages m WHERE m.chat_id = f.chat_id AND m.position = f.position"
_FEEDBACK = f"""SELECT chat_id, position, user_id, rating, updated_at,
    (SELECT id {_OF_MESSAGE}), (SELECT hidden {_OF_MESSAGE}), (SELECT
        (SELECT COUNT(*) FROM {{p}}messages v WHERE v.chat_id = m.chat_id AND v.parent = m.parent
            AND v.hidden <> 0 AND v.hidden > 0 AND v.position < m.position)
        + (SELECT COUNT(*) FROM (SELECT parent FROM {{p}}messages v WHERE v.chat_id = m.chat_id
            AND v.position > m.parent AND v.position < m.position AND v.hidden = 0
            ORDER BY v.position LIMIT 1) s WHERE s.parent = m.parent)
        {_OF_MESSAGE}), comment
    FROM {{p}}feedback f"""


def summaries(db: Session, chat_ids: Sequence[str]) -> list[ChatSummary]:
    """Return the summaries of those of these chats that exist, in the order of the ids."""
    found = {
        row[0]: _summary(row)
        for some in in_batches(chat_ids)
        for row in db.rows(_SUMMARIES + marks(some), some)
    }
    return [found[chat_id] for chat_id in chat_ids if chat_id in found]


def create(db: Session, chat: NewChat) -> bool:
    """Add the row of a chat that is about to get these messages, unless its id is taken."""
    members = list(dict.fromkeys(chat.members))
    if not db.count(
        """INSERT INTO {p}chats (id, owner, agent, title, is_named, title_author, metadata, members,
            length, size, version, created_at, updated_at)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1,
            COALESCE(CAST(? AS BIGINT), {now}), COALESCE(CAST(? AS BIGINT), {now}))
        ON CONFLICT DO NOTHING""",
        [
            *(chat.id, chat.owner, chat.agent, chat.title, int(chat.is_named), chat.title_author),
            *(_encoded(chat.metadata), _encoded(members)),
            *(len(chat.messages), sum(message.weight for message in chat.messages)),
            *(chat.created_at, chat.updated_at),
        ],
    ):
        return False
    _add_labels(db, chat.id, chat.metadata)
    _list_members(db, chat.id, members)
    return True


def rename(db: Session, chat_id: str, title: str, user_id: str) -> bool:
    """Set a title that nothing but another renaming replaces."""
    query = """UPDATE {p}chats SET title = ?, title_author = ?, is_named = 1
        WHERE id = ? AND deleted = 0"""
    return bool(db.count(query, [title, user_id, chat_id]))


def suggest_title(db: Session, chat_id: str, title: str, message_id: str, user_id: str) -> None:
    """Set a generated title, if the chat has no better one and still has the user's message."""
    query = "SELECT 1 FROM {p}chats WHERE id = ? AND is_named = 0 {lock}"
    source = "SELECT 1 FROM {p}messages WHERE chat_id = ? AND id = ? AND author = ? LIMIT 1"
    if db.rows(query, [chat_id]) and db.rows(source, [chat_id, message_id, user_id]):
        rename(db, chat_id, title, user_id)


def set_metadata(db: Session, chat_id: str, metadata: JsonObject) -> bool:
    """Replace a chat's metadata."""
    query = "UPDATE {p}chats SET metadata = ?, version = version + 1 WHERE id = ? AND deleted = 0"
    if not db.count(query, [_encoded(metadata), chat_id]):
        return False
    db.count("DELETE FROM {p}labels WHERE chat_id = ?", [chat_id])
    _add_labels(db, chat_id, metadata)
    return True


def set_member(db: Session, chat_id: str, user_id: str, is_member: bool) -> bool:
    """Add or remove a member. A user who has written in the chat keeps their listing."""
    query = "SELECT members FROM {p}chats WHERE id = ? AND deleted = 0 {lock}"
    if not (rows := db.rows(query, [chat_id])):
        return False
    members = dict.fromkeys(codec.loads(rows[0][0] or b"[]")) | {user_id: None}
    if is_member:
        _list_members(db, chat_id, [user_id])
    else:
        del members[user_id]
        query = "DELETE FROM {p}listings WHERE user_id = ? AND chat_id = ? AND is_only_member = 1"
        db.count(query, [user_id, chat_id])
    query = "UPDATE {p}chats SET members = ?, version = version + 1 WHERE id = ?"
    return bool(db.count(query, [_encoded([*members]), chat_id]))


def rate(
    db: Session,
    chat_id: str,
    message_id: str,
    user_id: str,
    rating: Rating | None,
    comment: str | None,
) -> bool:
    """Replace or remove a user's feedback on a message."""
    db.lock("SELECT 1 FROM {p}chats WHERE id = ? {lock}", [chat_id])
    if (message := message_rows.find(db, chat_id, [message_id]).get(message_id)) is None:
        return False
    key = [chat_id, message.position, user_id]
    db.count("DELETE FROM {p}feedback WHERE chat_id = ? AND position = ? AND user_id = ?", key)
    if rating is not None or comment is not None:
        db.count(
            """INSERT INTO {p}feedback (chat_id, position, user_id, rating, comment, updated_at)
            VALUES (?, ?, ?, ?, ?, {now})""",
            [*key, rating, codec.dumps(comment)],
        )
    return True


def feedback(db: Session, conditions: dict[str, Row], limit: int = 2**62) -> list[Feedback]:
    """List the feedback that meets these conditions, each of which comes with its parameters."""
    query = f"""{_FEEDBACK} WHERE {" AND ".join(conditions)}
        ORDER BY chat_id, position, user_id LIMIT ?"""
    parameters = [value for values in conditions.values() for value in values]
    return [_feedback(row) for row in db.rows(query, [*parameters, limit])]


def forget(db: Session, chat_id: str) -> None:
    """Drop what surrounds a deleted chat. The owner's listing stays, so that erasure finds it."""
    indexing.forget(db, chat_id)
    db.count("DELETE FROM {p}labels WHERE chat_id = ?", [chat_id])
    db.count("DELETE FROM {p}feedback WHERE chat_id = ?", [chat_id])
    db.count(
        """DELETE FROM {p}listings
        WHERE chat_id = ? AND user_id <> (SELECT owner FROM {p}chats WHERE id = ?)""",
        [chat_id, chat_id],
    )


def _add_labels(db: Session, chat_id: str, metadata: JsonObject) -> None:
    rows = [(chat_id, label(key, value)) for key, value in metadata.items()]
    insert(db, "{p}labels (chat_id, digest)", rows)


def _list_members(db: Session, chat_id: str, user_ids: Sequence[str]) -> None:
    if user_ids:
        [(updated_at,)] = db.rows("SELECT updated_at FROM {p}chats WHERE id = ?", [chat_id])
        rows = [(chat_id, user_id, updated_at, 1) for user_id in user_ids]
        insert(db, "{p}listings (chat_id, user_id, updated_at, is_only_member)", rows)


def _encoded(value: JsonObject | list[str]) -> bytes | None:
    return codec.dumps(value) if value else None


def _summary(row: Row) -> ChatSummary:
    chat_id, owner, agent, title, is_named, created_at, updated_at, is_busy, metadata, members = row
    return ChatSummary(
        id=chat_id,
        owner=owner,
        agent=agent,
        title=title,
        is_named=bool(is_named),
        metadata=codec.loads(metadata) if metadata else {},
        members=tuple(codec.loads(members)) if members else (),
        created_at=created_at,
        updated_at=updated_at,
        is_live=bool(is_busy),
    )


def _feedback(row: Row) -> Feedback:
    chat_id, position, user_id, rating, updated_at, message_id, hidden, version, comment = row
    return Feedback(
        chat_id=chat_id,
        position=position,
        message_id=message_id,
        version=version,
        is_shown=not hidden,
        user_id=user_id,
        rating=rating,
        comment=codec.loads(comment),
        updated_at=updated_at,
    )
