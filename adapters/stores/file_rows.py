"""The statements on the tables of files, their pieces and their trash.

A writer locks a chat's row before its files' rows, so a file cannot join a chat that is deleted.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from ...core.chats.file_store import LEAST_WEIGHT, StoredFile, Trashed
from ...core.protocol import codec
from ...core.protocol.file_parts import file_ids_in
from ...core.protocol.messages import new_id
from .session import Row, Session, in_batches, insert, marks

TABLES = [
    """CREATE TABLE {p}files (
        id {text} PRIMARY KEY,
        chat_id {text} NOT NULL,
        user_id {text} NOT NULL,
        filename {text} NOT NULL,
        content_id {text} NOT NULL,
        is_external INTEGER NOT NULL,
        media_type {text} NOT NULL,
        size BIGINT NOT NULL,
        digest {text},
        created_at BIGINT NOT NULL,
        expires_at BIGINT)""",
    "CREATE INDEX {p}files_by_chat ON {p}files (chat_id, digest)",
    "CREATE INDEX {p}files_by_user ON {p}files (user_id, size)",
    "CREATE INDEX {p}files_by_content ON {p}files (content_id)",
    "CREATE INDEX {p}unsent_files ON {p}files (expires_at) WHERE expires_at IS NOT NULL",
    """CREATE TABLE {p}file_pieces (
        content_id {text} NOT NULL,
        start BIGINT NOT NULL,
        data {blob} NOT NULL,
        PRIMARY KEY (content_id, start))""",
    """CREATE TABLE {p}file_trash (
        id {text} PRIMARY KEY,
        content_id {text} NOT NULL,
        is_external INTEGER NOT NULL)""",
]

PIECE_SIZE = 256 * 1024
_PIECES_AT_ONCE = 8
_COLUMNS = "id, chat_id, user_id, filename, content_id, is_external, media_type, size, digest"
_EXPIRY = "{now} + CAST(? AS BIGINT)"


def select(db: Session, condition: str, parameters: Row, lock: str = "") -> list[StoredFile]:
    """Return the records that meet a condition, oldest first unless they are to be locked."""
    order = "id" if lock else "created_at, id"
    query = f"SELECT {_COLUMNS} FROM {{p}}files WHERE {condition} ORDER BY {order} {lock}"
    return [_read(row) for row in db.rows(query, parameters)]


def add(db: Session, file: StoredFile, lifetime: float | None) -> None:
    """Insert a record, unless its id is taken."""
    values = [
        *(file.id, file.chat_id, file.user_id, _encode_name(file), file.content_id),
        *(int(file.is_external), file.media_type, file.size, file.digest),
    ]
    db.count(
        f"""INSERT INTO {{p}}files ({_COLUMNS}, created_at, expires_at)
        VALUES ({marks(values)[1:-1]}, {{now}}, {_EXPIRY}) ON CONFLICT DO NOTHING""",
        [*values, _milliseconds(lifetime)],
    )


def reserve(db: Session, file: StoredFile, lifetime: float, is_new: bool) -> int | None:
    """Record a file that is being written, and return its user's total."""
    if is_new:
        drop(db, "id = ? AND digest IS NULL", [file.id])
        add(db, file, lifetime)
    elif not db.count(
        f"UPDATE {{p}}files SET size = ?, expires_at = {_EXPIRY} WHERE id = ? AND content_id = ?",
        [file.size, _milliseconds(lifetime), file.id, file.content_id],
    ):
        return None
    query = "SELECT SUM(size), COUNT(*) FROM {p}files WHERE user_id = ?"
    [(size, count)] = db.rows(query, [file.user_id])
    return int(size or 0) + count * LEAST_WEIGHT


def finish(
    db: Session, file: StoredFile, lifetime: float | None, keeps_id: bool
) -> StoredFile | None:
    """Make a reserved file whole. See `FileStore.finish_file`."""
    chats = db.rows("SELECT deleted FROM {p}chats WHERE id = ? {lock}", [file.chat_id])
    if (chats and chats[0][0]) or not _drop_reservation(db, file):
        return None
    if equals := select(db, "chat_id = ? AND digest = ?", [file.chat_id, file.digest], "{lock}"):
        trash(db, [file])
        if not keeps_id and (earlier := reuse(db, file, lifetime)):
            return earlier
        content = {"content_id": equals[0].content_id, "is_external": equals[0].is_external}
        file = attrs.evolve(file, **content)
    add(db, file, lifetime)
    return file


def discard(db: Session, file: StoredFile) -> None:
    """Drop a file that was not finished, and put its content in the trash."""
    _drop_reservation(db, file)
    trash(db, [file])


def reuse(db: Session, file: StoredFile, lifetime: float | None) -> StoredFile | None:
    """Renew and return the oldest record with this chat, user, name and digest."""
    condition = "chat_id = ? AND digest = ? AND user_id = ? AND filename = ?"
    found = select(db, condition, [file.chat_id, file.digest, file.user_id, _encode_name(file)])
    return next((earlier for earlier in found if renew(db, earlier.id, lifetime)), None)


def renew(db: Session, file_id: str, lifetime: float | None) -> bool:
    """Set the lifetime of a file that has one, and return whether the file exists."""
    return bool(
        db.count(
            f"""UPDATE {{p}}files SET expires_at = CASE WHEN expires_at IS NOT NULL
            THEN {_EXPIRY} END WHERE id = ? AND digest IS NOT NULL""",
            [_milliseconds(lifetime), file_id],
        )
    )


def keep_linked(db: Session, chat_id: str, documents: Iterable[bytes]) -> None:
    """Keep for good the chat's files that these messages or commands link to."""
    linked = sorted({file_id for json in documents for file_id in file_ids_in(json)})
    for batch in in_batches(linked):
        db.count(
            f"""UPDATE {{p}}files SET expires_at = NULL WHERE id IN {marks(batch)}
            AND chat_id = ? AND expires_at IS NOT NULL AND digest IS NOT NULL""",
            [*batch, chat_id],
        )


def drop(db: Session, condition: str, parameters: Row) -> None:
    """Drop the records that meet a condition, and put their contents in the trash."""
    files = select(db, condition, parameters, "{lock}")
    trash(db, files)
    for batch in in_batches([file.id for file in files]):
        db.count(f"DELETE FROM {{p}}files WHERE id IN {marks(batch)}", batch)


def drop_chat(db: Session, chat_id: str) -> None:
    """Drop a chat's files. One that is being written is left for its writer to discard."""
    drop(db, "chat_id = ? AND digest IS NOT NULL", [chat_id])


def trash(db: Session, files: Sequence[StoredFile]) -> None:
    """Put the contents of these files in the trash."""
    rows = [(new_id(), file.content_id, int(file.is_external)) for file in files]
    insert(db, "{p}file_trash (id, content_id, is_external)", rows)


def list_trash(db: Session, limit: int, external: bool) -> list[Trashed]:
    """List some of the trash."""
    query = """SELECT id, content_id,
        (SELECT COUNT(*) FROM {p}files f WHERE f.content_id = t.content_id)
        FROM {p}file_trash t WHERE is_external = ? LIMIT ?"""
    rows = db.rows(query, [int(external), limit])
    return [Trashed(item, content, external, bool(users)) for item, content, users in rows]


def write_pieces(db: Session, content_id: str, start: int, data: bytes) -> None:
    """Add bytes to a content that is kept in the store."""
    offsets = range(0, len(data), PIECE_SIZE)
    rows = [(content_id, start + at, data[at : at + PIECE_SIZE]) for at in offsets]
    insert(db, "{p}file_pieces (content_id, start, data)", rows)


def read_pieces(db: Session, content_id: str, start: int, most: int) -> bytes:
    """Return up to `most` bytes of a content from `start` on."""
    first = start - start % PIECE_SIZE
    end = min(start + most, first + _PIECES_AT_ONCE * PIECE_SIZE)
    query = """SELECT data FROM {p}file_pieces
        WHERE content_id = ? AND start >= ? AND start < ? ORDER BY start"""
    pieces = [data for (data,) in db.rows(query, [content_id, first, end])]
    return b"".join(pieces)[start - first : end - first]


def remove_pieces(db: Session, content_ids: Sequence[str]) -> bool:
    """Delete a few pieces of these contents, and return whether there may be more."""
    query = f"""DELETE FROM {{p}}file_pieces WHERE (content_id, start) IN (
        SELECT content_id, start FROM {{p}}file_pieces WHERE content_id IN {marks(content_ids)}
        ORDER BY content_id, start LIMIT ? {{lock}})"""
    return db.count(query, [*content_ids, _PIECES_AT_ONCE]) > 0


def _drop_reservation(db: Session, file: StoredFile) -> bool:
    """Delete the record of a file that is being written, and return whether there was one."""
    query = "DELETE FROM {p}files WHERE id = ? AND content_id = ? AND digest IS NULL"
    return bool(db.count(query, [file.id, file.content_id]))


def _read(row: Row) -> StoredFile:
    fields: dict[str, Any] = dict(zip(_COLUMNS.split(", "), row, strict=True))
    fields.update(filename=codec.loads(fields["filename"]), is_external=bool(fields["is_external"]))
    return StoredFile(**fields)


def _encode_name(file: StoredFile) -> str:
    """Return the name as JSON, since a text column takes neither a NUL nor a lone surrogate."""
    return codec.dumps(file.filename).decode()


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(min(seconds, 2**40) * 1000)
