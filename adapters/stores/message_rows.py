"""The statements that read the table of messages. `core/chats/chat.py` describes their tree."""

from collections.abc import Collection, Sequence

from ...core.chats.chat import ROOT, Span, StoredMessage, TreeNode
from .session import Row, Session, in_batches, marks

_NODES = "SELECT id, author, position, parent, hidden FROM {p}messages WHERE chat_id = ?"
_MESSAGES = """SELECT id, role, author, weight, position, parent, is_post,
    body, notes, COALESCE(request_body, CAST('' AS {blob})) FROM {p}messages WHERE chat_id = ?"""
_PAST_THE_END = 2**62


def shown(db: Session, chat_id: str, span: Span, found: dict[str, TreeNode]) -> list[StoredMessage]:
    """Read the shown messages in a span. `found` is what `find` has for the span's ids."""
    start, end = 0, _PAST_THE_END
    if span.before is not None:
        if (following := found.get(span.before)) is None or following.hidden:
            return []
        end = following.position
    if span.last is not None:
        [(nth_last,)] = db.rows(
            """SELECT COALESCE(MIN(position), 0) FROM (SELECT position FROM {p}messages
            WHERE chat_id = ? AND position < ? AND hidden = 0 ORDER BY position DESC LIMIT ?) t""",
            [chat_id, end, span.last],
        )
        named = (node.position for node in found.values() if not node.hidden)
        start = min(nth_last, end if span.since is None else span.since, *named)
    return _read(db, "position >= ? AND position < ? AND hidden = 0", [chat_id, start, end])


def at(db: Session, chat_id: str, positions: Sequence[int]) -> list[StoredMessage]:
    """Read the messages at these rising positions."""
    batches = in_batches(positions)
    return [
        m for some in batches for m in _read(db, f"position IN {marks(some)}", [chat_id, *some])
    ]


def unfinished(db: Session, chat_id: str) -> list[StoredMessage]:
    """Read the hidden answers that still have their request's body."""
    # The inner SELECT has no order, so that it uses the index of hidden messages.
    among = """position IN (SELECT position FROM {p}messages
        WHERE chat_id = ? AND hidden <> 0 AND request_body IS NOT NULL)"""
    return _read(db, among, [chat_id, chat_id])


def find(db: Session, chat_id: str, ids: Collection[str]) -> dict[str, TreeNode]:
    """Return, for each of these ids that the chat has, the shown message or else the newest."""
    nodes = [
        node
        for some in in_batches([*ids])
        for node in _nodes(db, f"id IN {marks(some)}", [chat_id, *some])
    ]
    return {node.id: node for node in sorted(nodes, key=lambda n: (not n.hidden, n.position))}


def outline(db: Session, chat_id: str, since: int) -> list[TreeNode]:
    """List the messages from a position on."""
    return _nodes(db, "position >= ? ORDER BY position", [chat_id, since])


def siblings(db: Session, chat_id: str, message_id: str) -> list[TreeNode]:
    """List the messages that have the same parent as this one."""
    if (node := find(db, chat_id, [message_id]).get(message_id)) is None:
        return []
    hidden = _nodes(db, "parent = ? AND hidden <> 0", [chat_id, node.parent])
    # The index on parents has only hidden messages. A shown child is the next shown message.
    query = "position > ? AND hidden = 0 ORDER BY position LIMIT 1"
    following = [n for n in _nodes(db, query, [chat_id, node.parent]) if n.parent == node.parent]
    return sorted([*hidden, *following], key=lambda node: node.position)


def alternatives(
    db: Session, chat_id: str, messages: Sequence[StoredMessage]
) -> dict[int, list[int]]:
    """Return the positions of the hidden versions among these messages, by their parents."""
    first, last = (messages[0].parent, messages[-1].position) if messages else (ROOT, ROOT)
    # SQLite uses the index of hidden messages only if a statement repeats its `hidden <> 0`.
    query = """SELECT parent, position FROM {p}messages WHERE chat_id = ? AND hidden <> 0
        AND hidden > 0 AND parent >= ? AND parent <= ? ORDER BY parent, position"""
    by_parent: dict[int, list[int]] = {}
    for parent, position in db.rows(query, [chat_id, first, last]):
        by_parent.setdefault(parent, []).append(position)
    return by_parent


def _nodes(db: Session, condition: str, parameters: Row) -> list[TreeNode]:
    return [TreeNode(*row) for row in db.rows(f"{_NODES} AND {condition}", parameters)]


def _read(db: Session, condition: str, parameters: Row) -> list[StoredMessage]:
    query = f"{_MESSAGES} AND {condition} ORDER BY position"
    return [_message(row) for row in db.rows(query, parameters)]


def _message(row: Row) -> StoredMessage:
    message_id, role, author, weight, position, parent, is_post, body, notes, request_body = row
    return StoredMessage(
        message_id, role, author, body, notes, request_body, weight, position, parent, bool(is_post)
    )
