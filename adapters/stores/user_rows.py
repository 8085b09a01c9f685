"""The statements that find, read and erase all that the store has of one user."""

from collections.abc import Iterator

from ...core.chats import erasure
from ...core.chats.chat import StoredMessage
from ...core.chats.retention import UserRecords
from ...core.protocol.messages import new_id
from ...core.runs.record import Lease, RunRecord
from . import catalog_rows, chat_rows, message_rows, run_rows
from .session import Session

_ANSWERS_AT_ONCE = 200
_IS_THEIRS = """(r.user_id = ? OR (SELECT 1 FROM {p}messages m
    WHERE m.chat_id = r.chat_id AND m.id = r.message_id AND m.author = ? LIMIT 1) = 1)"""
"""Whether a run is a user's, or writes an answer of theirs, as after another user's approval."""


def chats_of(db: Session, user_id: str, limit: int, after: str) -> list[str]:
    """List the chats, deleted ones too, that have a user's listing, file, feedback or title."""
    sources = [
        "SELECT DISTINCT chat_id FROM {p}files WHERE user_id = ? AND chat_id > ?",
        "SELECT chat_id FROM {p}listings WHERE user_id = ? AND chat_id > ?",
        "SELECT DISTINCT chat_id FROM {p}feedback WHERE user_id = ? AND chat_id > ?",
        "SELECT id FROM {p}chats WHERE title_author = ? AND title_author <> owner AND id > ?",
    ]
    found = {
        chat_id
        for source in sources
        for (chat_id,) in db.rows(f"{source} ORDER BY 1 LIMIT ?", [user_id, after, limit])
    }
    return sorted(found)[:limit]


def runs_of(db: Session, user_id: str, is_alive: run_rows.IsAlive) -> list[RunRecord]:
    """List a user's runs that have not ended."""
    query = f"SELECT {run_rows.COLUMNS} FROM {{p}}runs r WHERE r.ended_at IS NULL AND {_IS_THEIRS}"
    return [run_rows.read(row, is_alive) for row in db.rows(query, [user_id, user_id])]


def records(
    db: Session, user_id: str, chat_id: str, is_alive: run_rows.IsAlive
) -> UserRecords | None:
    """Read what one chat holds of a user."""
    if not (chats := catalog_rows.summaries(db, [chat_id])):
        return None
    [(title_author,)] = db.rows("SELECT title_author FROM {p}chats WHERE id = ?", [chat_id])
    outline = message_rows.outline(db, chat_id, 0)
    positions = {node.position for node in outline if node.author == user_id}
    others = _notes_of_others(db, chat_id, user_id)
    positions.update(position for position, notes in others if user_id in erasure.repliers(notes))
    query = f"""SELECT {run_rows.COLUMNS} FROM {{p}}runs r WHERE r.chat_id = ? AND r.user_id = ?
        AND r.state IN ('queued', 'blocked') ORDER BY r.position"""
    waiting = [run_rows.read(row, is_alive) for row in db.rows(query, [chat_id, user_id])]
    return UserRecords(
        chat=chats[0],
        title_author=title_author,
        messages=message_rows.at(db, chat_id, sorted(positions)),
        hidden=positions & {node.position for node in outline if node.hidden},
        waiting=[run_rows.with_command(db, run) for run in waiting],
        feedback=catalog_rows.feedback(db, {"user_id = ?": [user_id], "chat_id = ?": [chat_id]}),
    )


def erase(db: Session, user_id: str, chat_id: str) -> bool:
    """Erase a user from one chat. If a run of theirs is live, do nothing and return False."""
    is_owner = db.rows("SELECT owner FROM {p}chats WHERE id = ? {lock}", [chat_id]) == [(user_id,)]
    run_rows.lock_all(db, chat_id)
    live = f"SELECT 1 FROM {{p}}runs r WHERE chat_id = ? AND state = 'running' AND {_IS_THEIRS}"
    if db.rows(live, [chat_id, user_id, user_id]):
        return False
    if is_owner and not _has_other_writers(db, chat_id, user_id):
        chat_rows.delete(db, chat_id)
        db.count("UPDATE {p}chats SET owner = '' WHERE id = ?", [chat_id])
    else:
        _erase_turns(db, user_id, chat_id)
        _erase_name(db, user_id, chat_id)
    db.count("DELETE FROM {p}listings WHERE user_id = ? AND chat_id = ?", [user_id, chat_id])
    return True


def without_erased(db: Session, lease: Lease, answer: StoredMessage) -> StoredMessage:
    """Return a run's answer without the users who were erased from its chat while it ran."""
    if not erasure.may_hold_others(answer.notes):
        return answer
    if not db.rows("SELECT 1 FROM {p}runs WHERE id = ? AND saw_erasure = 1", [lease.run_id]):
        return answer
    repliers = erasure.repliers(answer.notes)
    return erasure.without(answer, [u for u in repliers if not _has_written(db, u, lease.chat_id)])


def _has_other_writers(db: Session, chat_id: str, user_id: str) -> bool:
    wrote = "SELECT 1 FROM {p}messages WHERE chat_id = ? AND author <> ? LIMIT 1"
    waits = "SELECT 1 FROM {p}runs WHERE chat_id = ? AND user_id <> ? AND ended_at IS NULL LIMIT 1"
    return any(db.rows(query, [chat_id, user_id]) for query in (wrote, waits))


def _erase_turns(db: Session, user_id: str, chat_id: str) -> None:
    key = [chat_id, user_id]
    # A run that ended with no answer may have replayed one of theirs into its journal.
    db.count(
        f"""DELETE FROM {{p}}runs WHERE id IN (SELECT id FROM {{p}}runs r WHERE chat_id = ?
        AND ({_IS_THEIRS} OR state = 'ended' AND message_id IS NULL))""",
        [*key, user_id],
    )
    theirs = "FROM {p}messages WHERE chat_id = ? AND author = ?"
    db.count(
        f"""DELETE FROM {{p}}feedback WHERE chat_id = ?
        AND (user_id = ? OR position IN (SELECT position {theirs}))""",
        [*key, *key],
    )
    ended: set[int] = set()
    for position, message_id, role in db.rows(f"SELECT position, id, role {theirs}", key):
        chat_rows.rewrite(db, chat_id, erasure.blank(message_id, role, position))
        ended.add(position)
    if _has_written(db, user_id, chat_id):
        ended |= _erase_from_answers(db, user_id, chat_id)
    db.count("UPDATE {p}messages SET author = NULL WHERE chat_id = ? AND author = ?", key)
    last_turn = """SELECT position FROM {p}messages WHERE chat_id = ? AND hidden = 0 AND is_post = 0
        ORDER BY position DESC LIMIT 1"""
    if any(position in ended for (position,) in db.rows(last_turn, [chat_id])):
        run_rows.unblock(db, chat_id)  # Nobody could answer the pause that they wait behind.


def _has_written(db: Session, user_id: str, chat_id: str) -> bool:
    query = "SELECT 1 FROM {p}listings WHERE user_id = ? AND chat_id = ? AND is_only_member = 0"
    return bool(db.rows(query, [user_id, chat_id]))


def _erase_from_answers(db: Session, user_id: str, chat_id: str) -> set[int]:
    """Take a user out of others' answers, and return the positions of those that this ends."""
    live = "WHERE chat_id = ? AND state = 'running'"
    db.count(f"UPDATE {{p}}runs SET saw_erasure = 1 {live}", [chat_id])
    live_ids = {row[0] for row in db.rows(f"SELECT message_id FROM {{p}}runs {live}", [chat_id])}
    ended: set[int] = set()
    for position, notes in _notes_of_others(db, chat_id, user_id):
        if erasure.may_hold_others(notes):
            [before] = message_rows.at(db, chat_id, [position])
            if (
                before.id not in live_ids
                and (after := erasure.without(before, [user_id])) != before
            ):
                chat_rows.rewrite(db, chat_id, after)
                if before.request_body and not after.request_body:
                    ended.add(position)
    return ended


def _erase_name(db: Session, user_id: str, chat_id: str) -> None:
    catalog_rows.set_member(db, chat_id, user_id, False)
    db.count(
        """UPDATE {p}chats SET title = '', title_author = NULL, is_named = 0
        WHERE id = ? AND title_author = ?""",
        [chat_id, user_id],
    )
    # A chat with no owner is open to anyone, so it gets one that nobody is.
    query = "UPDATE {p}chats SET owner = ? WHERE id = ? AND owner = ?"
    db.count(query, [f"erased-{new_id()}", chat_id, user_id])


def _notes_of_others(db: Session, chat_id: str, user_id: str) -> Iterator[tuple[int, bytes]]:
    query = """SELECT position, notes FROM {p}messages WHERE chat_id = ? AND position > ?
        AND role = 'assistant' AND author <> ? ORDER BY position LIMIT ?"""
    after = -1
    while rows := db.rows(query, [chat_id, after, user_id, _ANSWERS_AT_ONCE]):
        yield from rows
        after = rows[-1][0]
