"""The tables of schema 2 for lists, search and feedback, and the triggers that keep them true.

- `listings` has a row for each user of a chat, with the chat's time, so that one index orders a
  user's list. The time of a deleted chat is NULL.
- `labels` has a digest of each key and value in a chat's metadata.
- `unindexed` names the messages whose text waits for `indexing.py`, which fills `passages`.
  Position -1 is the title.

Triggers do this within the statement that writes a chat, so that a turn needs no more round trips.
"""

from . import indexing
from .search import VECTOR
from .session import Session

_TABLES = [
    "ALTER TABLE {p}chats ADD COLUMN title_author {text}",
    "ALTER TABLE {p}chats ADD COLUMN is_named INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE {p}runs ADD COLUMN saw_erasure INTEGER NOT NULL DEFAULT 0",
    "DROP INDEX {p}chats_by_owner",
    """CREATE INDEX {p}foreign_titles ON {p}chats (title_author)
        WHERE title_author <> owner""",
    """CREATE TABLE {p}listings (
        chat_id {text} NOT NULL,
        user_id {text} NOT NULL,
        updated_at BIGINT,
        is_only_member INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (user_id, chat_id)) {clustered}""",
    "CREATE INDEX {p}listings_by_chat ON {p}listings (chat_id)",
    "CREATE INDEX {p}listings_by_time ON {p}listings (user_id, updated_at, chat_id)",
    """CREATE TABLE {p}labels (
        chat_id {text} NOT NULL,
        digest {text} NOT NULL,
        PRIMARY KEY (chat_id, digest)) {clustered}""",
    "CREATE INDEX {p}labels_by_digest ON {p}labels (digest)",
    """CREATE TABLE {p}feedback (
        chat_id {text} NOT NULL,
        position BIGINT NOT NULL,
        user_id {text} NOT NULL,
        rating {text},
        updated_at BIGINT NOT NULL,
        comment {blob} NOT NULL,
        PRIMARY KEY (chat_id, position, user_id))""",
    "CREATE INDEX {p}feedback_by_user ON {p}feedback (user_id, chat_id)",
    """CREATE TABLE {p}unindexed (
        chat_id {text} NOT NULL,
        position BIGINT NOT NULL,
        stamp {text} NOT NULL,
        PRIMARY KEY (chat_id, position)) {clustered}""",
]
_PASSAGE = """chat_id {text} NOT NULL,
    position BIGINT NOT NULL,
    number INTEGER NOT NULL,
    terms {text} NOT NULL"""
_TEXT_INDEX = {
    "sqlite": [
        f"""CREATE TABLE {{p}}passages (
            id INTEGER PRIMARY KEY, {_PASSAGE}, UNIQUE (chat_id, position, number))""",
        """CREATE VIRTUAL TABLE {p}search USING fts5(terms, content = {p}passages,
            content_rowid = id, tokenize = ascii, detail = none, columnsize = 0)""",
        """CREATE TRIGGER {p}passage_added AFTER INSERT ON {p}passages BEGIN
            INSERT INTO {p}search (rowid, terms) VALUES (NEW.id, NEW.terms); END""",
        """CREATE TRIGGER {p}passage_deleted AFTER DELETE ON {p}passages BEGIN
            INSERT INTO {p}search ({p}search, rowid, terms) VALUES ('delete', OLD.id, OLD.terms);
            END""",
    ],
    "postgres": [
        f"CREATE TABLE {{p}}passages ({_PASSAGE}, PRIMARY KEY (chat_id, position, number))",
        # Every search reads GIN's list of pending entries whole, so that is kept short.
        f"""CREATE INDEX {{p}}search ON {{p}}passages USING gin ({VECTOR})
            WITH (gin_pending_list_limit = 512)""",
    ],
}
_STAMP = "CAST(random() AS TEXT)"
_EXISTING_CHATS = [
    "UPDATE {p}chats SET title_author = owner WHERE title <> ''",
    """INSERT INTO {p}listings (chat_id, user_id, updated_at)
        SELECT c.id, u.user_id, CASE WHEN c.deleted = 0 THEN c.updated_at END
        FROM (SELECT id, owner AS user_id FROM {p}chats
            UNION SELECT chat_id, author FROM {p}messages WHERE author IS NOT NULL
            UNION SELECT chat_id, user_id FROM {p}runs) u JOIN {p}chats c ON c.id = u.id""",
    f"INSERT INTO {{p}}unindexed SELECT id, -1, {_STAMP} FROM {{p}}chats WHERE title <> ''",
    f"INSERT INTO {{p}}unindexed SELECT chat_id, position, {_STAMP} FROM {{p}}messages",
]
_LISTED_TIME = "CASE WHEN NEW.deleted = 0 THEN NEW.updated_at END"


def add_catalog(db: Session) -> None:
    """Create the tables, and list and index the chats that are there."""
    for statement in (*_TABLES, *_TEXT_INDEX[db.dialect.name], *_EXISTING_CHATS):
        db.count(statement)
    indexing.index_all(db)
    _add_triggers(db)


def _add_triggers(db: Session) -> None:
    def trigger(name: str, event: str, condition: str, *statements: str) -> None:
        head = f"CREATE TRIGGER {{p}}{name} AFTER {event} FOR EACH ROW WHEN ({condition})"
        body = "".join(f"{statement}; " for statement in statements)
        if db.dialect.name == "sqlite":
            db.count(f"{head} BEGIN {body} END")
        else:
            function = f"FUNCTION {{p}}{name}() RETURNS trigger LANGUAGE plpgsql"
            db.count(f"CREATE OR REPLACE {function} AS $$ BEGIN {body} RETURN NULL; END $$")
            db.count(f"{head} EXECUTE FUNCTION {{p}}{name}()")

    trigger(
        "chat_added",
        "INSERT ON {p}chats",
        "TRUE",
        f"INSERT INTO {{p}}listings VALUES (NEW.id, NEW.owner, {_LISTED_TIME}, 0)",
        _index_later("NEW.id", "-1"),
    )
    trigger(
        "chat_updated",
        "UPDATE OF updated_at, deleted ON {p}chats",
        "NEW.updated_at <> OLD.updated_at OR NEW.deleted <> OLD.deleted",
        f"UPDATE {{p}}listings SET updated_at = {_LISTED_TIME} WHERE chat_id = NEW.id",
    )
    trigger(
        "chat_renamed",
        "UPDATE OF title ON {p}chats",
        "NEW.title <> OLD.title",
        *_index_again("NEW.id", "-1"),
    )
    trigger(
        "message_added",
        "INSERT ON {p}messages",
        "TRUE",
        _index_later("NEW.chat_id", "NEW.position"),
        _list_for("NEW.author"),
    )
    trigger(
        "message_rewritten",
        "UPDATE OF body ON {p}messages",
        "TRUE",
        *_index_again("NEW.chat_id", "NEW.position"),
    )
    trigger("run_added", "INSERT ON {p}runs", "TRUE", _list_for("NEW.user_id"))


def _index_later(chat_id: str, position: str) -> str:
    return f"""INSERT INTO {{p}}unindexed VALUES ({chat_id}, {position}, {_STAMP})
        ON CONFLICT (chat_id, position) DO UPDATE SET stamp = excluded.stamp"""


def _index_again(chat_id: str, position: str) -> tuple[str, str]:
    # The new stamp comes first. It waits for an indexer that is adding passages of the old text.
    drop = f"DELETE FROM {{p}}passages WHERE chat_id = {chat_id} AND position = {position}"
    return _index_later(chat_id, position), drop


def _list_for(user_id: str) -> str:
    return f"""INSERT INTO {{p}}listings SELECT id, {user_id}, updated_at, 0 FROM {{p}}chats
        WHERE id = NEW.chat_id AND owner <> {user_id}
        ON CONFLICT (user_id, chat_id) DO UPDATE SET is_only_member = 0
        WHERE {{p}}listings.is_only_member = 1"""
