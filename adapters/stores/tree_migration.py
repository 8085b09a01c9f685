"""Turns the messages of schema 1, which were a list with some hidden, into a tree.

Schema 1 did not record what a hidden message followed. A repeated id shows an edit, and an answer
that follows an answer is taken for a regeneration of that one.
"""

from collections.abc import Iterator, Sequence

from ...core.chats.authors import SERVER_KEYS, without_server_keys
from ...core.chats.chat import ROOT, as_object, weight_of
from ...core.protocol import codec
from .session import Row, Session

_CHATS_AT_ONCE = 500


def plant_trees(db: Session) -> None:
    """Give each message its parent, weight and author, and each chat its size."""
    for chat_id in _chat_ids(db):
        query = "SELECT position, id, role, hidden FROM {p}messages WHERE chat_id = ? ORDER BY 1"
        rows = db.rows(query, [chat_id])
        parents = _parents(rows)
        hidden = _hidden_marks(rows, parents)
        size = sum(_rewrite(db, chat_id, n, parents[n], hidden.get(n, 0)) for n, *_ in rows)
        # A later mark is the chat's version, so that has to be above the marks given here.
        query = "UPDATE {p}chats SET size = ?, version = version + length WHERE id = ?"
        db.count(query, [size, chat_id])


def _chat_ids(db: Session) -> Iterator[str]:
    query, last = "SELECT id FROM {p}chats WHERE id > ? ORDER BY id LIMIT ?", ""
    while page := db.rows(query, [last, _CHATS_AT_ONCE]):
        yield from (chat_id for (chat_id,) in page)
        (last,) = page[-1]


def _parents(rows: Sequence[Row]) -> dict[int, int]:
    parents: dict[int, int] = {}
    last_shown = ROOT
    path: list[Row] = []
    """The hidden messages that were shown after `last_shown` when the current one was stored."""
    for row in rows:
        position, message_id, role, is_hidden = row
        if not is_hidden:
            parents[position], last_shown, path = last_shown, position, []
            continue
        ids = [earlier[1] for earlier in path]
        if message_id in ids:
            del path[ids.index(message_id) :]
        elif path and role == path[-1][2] == "assistant":
            path.pop()
        parents[position] = path[-1][0] if path else last_shown
        path.append(row)
    return parents


def _hidden_marks(rows: Sequence[Row], parents: dict[int, int]) -> dict[int, int]:
    """Mark each hidden message as one of its children is, so that the two are shown together.

    That child is the newest edit or the first answer, since a later answer's parent is a guess.
    """
    marks: dict[int, int] = {}
    inherited: dict[int, int] = {}
    for position, _, role, is_hidden in reversed(rows):
        if is_hidden:
            marks[position] = inherited.get(position) or position + 1
            if role == "assistant" or parents[position] not in inherited:
                inherited[parents[position]] = marks[position]
    return marks


def _rewrite(db: Session, chat_id: str, position: int, parent: int, hidden: int) -> int:
    """Bring a message up to date, and return its weight."""
    query = "SELECT role, author, body, notes FROM {p}messages WHERE chat_id = ? AND position = ?"
    [(role, author, body, notes)] = db.rows(query, [chat_id, position])
    if role == "user":
        body = _with_author(body, author)
    weight = weight_of(body) + weight_of(notes)
    db.count(
        """UPDATE {p}messages SET parent = ?, hidden = ?, weight = ?, body = ?
        WHERE chat_id = ? AND position = ?""",
        [parent, hidden, weight, body, chat_id, position],
    )
    return weight


def _with_author(body: bytes, author: str | None) -> bytes:
    """Add the author. What the client had stored under the server's keys moves to `original`."""
    wire = codec.loads(body)
    given = as_object(wire.get("metadata"))
    wire["metadata"] = without_server_keys(given) | {"author": {"id": author, "name": None}}
    if given.keys() & SERVER_KEYS:
        wire["metadata"]["original"] = given
    return codec.dumps(wire)
