"""The tables, as a list of migrations. A released migration never changes."""

from collections.abc import Callable

from ...core.protocol.errors import UsageError
from . import file_rows, sql_usage
from .catalog_schema import add_catalog
from .file_migration import move_files_out
from .session import Session
from .tree_migration import plant_trees

Step = str | Callable[[Session], None]

_HAS_SCHEMA = "SELECT 1 FROM ({tables}) t WHERE name = '{p}schema'"
_VERSION = "SELECT COALESCE(MAX(version), 0) FROM {p}schema"

MIGRATIONS: list[list[Step]] = [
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
    [
        "ALTER TABLE {p}chats ADD COLUMN agent {text}",
        # The check refuses a deletion by a node of version 1, which would leave the chat's files.
        """ALTER TABLE {p}chats ADD COLUMN size BIGINT NOT NULL DEFAULT 0
            CHECK (deleted = 0 OR size = 0)""",
        "ALTER TABLE {p}chats ADD COLUMN epoch BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE {p}chats ADD COLUMN metadata {blob}",
        "ALTER TABLE {p}chats ADD COLUMN members {blob}",
        "ALTER TABLE {p}messages ADD COLUMN parent BIGINT NOT NULL DEFAULT -1",
        "ALTER TABLE {p}messages ADD COLUMN is_post INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE {p}messages ADD COLUMN weight BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE {p}messages ADD COLUMN request_body {blob}",
        # This locks the runs before the journal, in the order of a node that is still writing them.
        "DROP INDEX {p}runs_by_chat",
        "CREATE TABLE {p}old_runs AS SELECT * FROM {p}runs WHERE ended_at IS NULL",
        """CREATE TABLE {p}old_journal AS
            SELECT j.*, r.fence FROM {p}journal j JOIN {p}old_runs r ON r.id = j.run_id""",
        "DROP TABLE {p}journal",
        "DROP TABLE {p}runs",
        """CREATE TABLE {p}runs (
            id {text} PRIMARY KEY,
            chat_id {text} NOT NULL,
            position BIGINT NOT NULL,
            state {text} NOT NULL,
            agent {text} NOT NULL,
            user_id {text} NOT NULL,
            user_name {blob},
            user_has_data INTEGER NOT NULL,
            request_key {text} NOT NULL,
            is_answer INTEGER NOT NULL,
            is_background INTEGER NOT NULL DEFAULT 0,
            due_at BIGINT NOT NULL,
            message_id {text},
            node {text} NOT NULL,
            fence BIGINT NOT NULL,
            renewed_at BIGINT NOT NULL,
            inbox {text},
            ended_at BIGINT,
            command {blob},
            body {blob})""",
        "CREATE INDEX {p}runs_by_chat ON {p}runs (chat_id)",
        "CREATE INDEX {p}open_runs ON {p}runs (state, due_at) WHERE ended_at IS NULL",
        """CREATE TABLE {p}journal (
            run_id {text} NOT NULL REFERENCES {p}runs (id) ON DELETE CASCADE,
            is_notes INTEGER NOT NULL,
            fence BIGINT NOT NULL,
            line_count BIGINT NOT NULL,
            lines {blob} NOT NULL,
            PRIMARY KEY (run_id, is_notes, fence, line_count))""",
        # Version 1 did not commit a tool call before it ran, so its runs must not go on. With a
        # lease that was last renewed in 1970, they end as interrupted. The raised fence keeps a
        # node that is still running from ending them.
        """INSERT INTO {p}runs (id, chat_id, position, state, agent, user_id, user_has_data,
            request_key, is_answer, due_at, message_id, node, fence, renewed_at)
            SELECT id, chat_id, 0, 'running', '', user_id, 0,
            request_key, 0, 0, message_id, '', fence + 1, 0 FROM {p}old_runs""",
        """INSERT INTO {p}journal (run_id, is_notes, fence, line_count, lines)
            SELECT run_id, 0, fence, line_count, lines FROM {p}old_journal""",
        "DROP TABLE {p}old_journal",
        "DROP TABLE {p}old_runs",
        "CREATE TABLE {p}secret (id INTEGER PRIMARY KEY, value {blob} NOT NULL)",
        *file_rows.TABLES,
        move_files_out,
        plant_trees,
        "CREATE INDEX {p}messages_by_id ON {p}messages (chat_id, id)",
        """CREATE INDEX {p}hidden_messages ON {p}messages (chat_id, parent, position)
            WHERE hidden <> 0""",
        add_catalog,
        *sql_usage.TABLES,
    ],
]


def is_current(db: Session) -> bool:
    """Whether the database holds a store that needs no migration."""
    return bool(db.rows(_HAS_SCHEMA)) and db.rows(_VERSION) == [(len(MIGRATIONS),)]


def check_is_store(db: Session) -> None:
    """Raise `UsageError` unless the database has manywire's tables."""
    if not db.rows(_HAS_SCHEMA):
        raise UsageError("The database to read is not a manywire store. Nothing was changed.")


def migrate(db: Session, *, create: bool) -> None:
    """Bring the tables up to date. The caller holds a lock that keeps other nodes out."""
    # CREATE TABLE IF NOT EXISTS needs the right to create even where the table exists.
    if not create:
        check_is_store(db)
    elif not db.rows(_HAS_SCHEMA):
        db.count("CREATE TABLE {p}schema (version INTEGER PRIMARY KEY)")
    [(version,)] = db.rows(_VERSION)
    if version > len(MIGRATIONS):
        raise UsageError(
            f"The store has schema version {version}, from a newer manywire; this one knows up to "
            f"{len(MIGRATIONS)}. Upgrade manywire, or use another store. Nothing was changed."
        )
    for number, steps in enumerate(MIGRATIONS[version:], version + 1):
        for step in steps:
            if isinstance(step, str):
                db.count(step)
            else:
                step(db)
        db.count("INSERT INTO {p}schema VALUES (?)", [number])
