"""The tables, as a list of migrations. A released migration never changes."""

from ...core.protocol.errors import UsageError
from .session import Session

MIGRATIONS = [
    [
        """CREATE TABLE {p}chats (
            id {text} PRIMARY KEY,
            owner {text} NOT NULL,
            title {text} NOT NULL,
            version BIGINT NOT NULL,
            length BIGINT NOT NULL,
            run_id {text},
            is_busy INTEGER NOT NULL DEFAULT 0,
            deleted INTEGER NOT NULL DEFAULT 0,
            created_at BIGINT NOT NULL,
            updated_at BIGINT NOT NULL)""",
        "CREATE INDEX {p}chats_by_owner ON {p}chats (owner, updated_at, id) WHERE deleted = 0",
        """CREATE TABLE {p}messages (
            chat_id {text} NOT NULL,
            position BIGINT NOT NULL,
            id {text} NOT NULL,
            role {text} NOT NULL,
            author {text},
            hidden INTEGER NOT NULL DEFAULT 0,
            notes {blob} NOT NULL,
            body {blob} NOT NULL,
            PRIMARY KEY (chat_id, position))""",
        """CREATE TABLE {p}runs (
            id {text} PRIMARY KEY,
            chat_id {text} NOT NULL,
            message_id {text} NOT NULL,
            user_id {text} NOT NULL,
            request_key {text} NOT NULL,
            node {text} NOT NULL,
            fence BIGINT NOT NULL,
            expires_at BIGINT NOT NULL,
            stop_requested INTEGER NOT NULL DEFAULT 0,
            ended_at BIGINT)""",
        "CREATE INDEX {p}runs_by_chat ON {p}runs (chat_id)",
        """CREATE TABLE {p}journal (
            run_id {text} NOT NULL REFERENCES {p}runs (id) ON DELETE CASCADE,
            line_count BIGINT NOT NULL,
            lines {blob} NOT NULL,
            PRIMARY KEY (run_id, line_count))""",
    ],
]


def migrate(db: Session, *, create: bool) -> None:
    """Bring the tables up to date. The caller holds a lock that keeps other nodes out."""
    # CREATE TABLE IF NOT EXISTS needs the right to create even where the table exists.
    if not db.rows("SELECT 1 FROM ({tables}) t WHERE name = '{p}schema'"):
        if not create:
            raise UsageError("The database to read is not a manywire store. Nothing was changed.")
        db.count("CREATE TABLE {p}schema (version INTEGER PRIMARY KEY)")
    [(version,)] = db.rows("SELECT COALESCE(MAX(version), 0) FROM {p}schema")
    if version > len(MIGRATIONS):
        raise UsageError(
            f"The store has schema version {version}, from a newer manywire; this one knows up to "
            f"{len(MIGRATIONS)}. Upgrade manywire, or use another store. Nothing was changed."
        )
    for number, statements in enumerate(MIGRATIONS[version:], version + 1):
        for statement in statements:
            db.count(statement)
        db.count("INSERT INTO {p}schema VALUES (?)", [number])
