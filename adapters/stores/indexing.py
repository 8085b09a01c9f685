"""Puts titles and messages into the search index, in batches and after their turns.

A write only notes its message in `unindexed`, under a random stamp. The indexer works through
those rows a moment later, and a search first does those of its own user. Passages are added only
while their row has the stamp that the text was read under, so rewritten or deleted text stays out.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from typing import NamedTuple

import anyio
import anyio.lowlevel

from ...core.engine.limits import MIB
from ...core.engine.log import report
from ...core.engine.pacing import load_json
from ...core.protocol import codec
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import Unavailable
from .session import Row, Session, insert, marks
from .terms import passages
from .transactions import Transactions

_DELAY = 1
"""For how many seconds writes are gathered. An index takes a batch far faster than its rows."""
_ROWS_AT_ONCE = 256
_WEIGHT_AT_ONCE = MIB // 4
_TERMS_PER_COMMIT = 128 * 1024
_OF_MESSAGE = "FROM {p}messages m WHERE m.chat_id = u.chat_id AND m.position = u.position"


class _Due(NamedTuple):
    chat_id: str
    position: int
    stamp: str
    weight: int


class _Passage(NamedTuple):
    stamp: str
    chat_id: str
    position: int
    number: int
    terms: str


class Indexer:
    """Keeps one store's search index up to date. Any number may work on one database."""

    def __init__(self, store: Transactions) -> None:
        self._store = store
        self._is_due = anyio.Event()
        self._large = anyio.Lock()
        """Held for a large message, so that a rush of searches holds one such text in memory."""

    def wake(self) -> None:
        """Schedule indexing, after a write."""
        self._is_due.set()

    async def serve(self) -> None:
        """Index what is due after each write, for ever."""
        while True:
            await self._is_due.wait()
            await anyio.sleep(_DELAY)
            self._is_due = anyio.Event()
            try:
                with suppress(Unavailable):  # The store has logged its outage.
                    await self.catch_up()
            except Exception as error:
                report("indexing failed", error)

    async def catch_up(self, user_id: str | None = None) -> None:
        """Index all that was committed before the call, or what of it is in a user's chats."""
        batch: list[_Due] = []
        while batch := await self._store.read(lambda db, last=batch: _next(db, last, user_id)):
            async with self._large if batch[0].weight > _WEIGHT_AT_ONCE else nullcontext():
                while not await self._index(batch):
                    pass

    async def _index(self, batch: Sequence[_Due]) -> bool:
        """Index a batch. Return False if some rows were locked or changed, and may still be due."""
        if not (contents := await self._store.read(lambda db: _contents(db, batch))):
            return True
        rows: list[_Passage] = []
        unsaved = 0
        decoded = [(*row, body and await load_json(body)) for *row, body in contents]
        for passage in _passages(decoded):
            rows.append(passage)
            if (unsaved := unsaved + len(passage.terms)) > _TERMS_PER_COMMIT:
                held = await self._store.write(lambda db, rows=rows: _add(db, batch, rows))
                if len(held) < len(contents):
                    return False
                rows, unsaved = [], 0
            elif passage.number:
                await anyio.lowlevel.checkpoint()
        done = await self._store.write(lambda db: _add_last(db, batch, rows))
        return len(done) == len(contents)


def index_all(db: Session) -> None:
    """Index all that is due within one transaction, as a migration does."""
    batch: list[_Due] = []
    while batch := _next(db, batch, None):
        rows: list[_Passage] = []
        decoded = [(*row, body and codec.loads(body)) for *row, body in _contents(db, batch)]
        for passage in _passages(decoded):
            rows.append(passage)
            if passage.number:  # Write as we go, or PostgreSQL ends the transaction as idle.
                _add(db, batch, rows)
                rows = []
        _add_last(db, batch, rows)


def forget(db: Session, chat_id: str) -> None:
    """Take a chat out of the index."""
    db.count("DELETE FROM {p}unindexed WHERE chat_id = ?", [chat_id])
    db.count("DELETE FROM {p}passages WHERE chat_id = ?", [chat_id])


def _next(db: Session, previous: Sequence[_Due], user_id: str | None) -> list[_Due]:
    """Return the rows after the previous batch: many small messages, or one large one."""
    after = previous[-1][:2] if previous else ("", -2)
    is_listed = "(SELECT 1 FROM {p}listings l WHERE l.chat_id = u.chat_id AND l.user_id = ?) = 1"
    condition, users = ("TRUE", []) if user_id is None else (is_listed, [user_id])
    query = f"""SELECT chat_id, position, stamp, COALESCE((SELECT weight {_OF_MESSAGE}), 0)
        FROM {{p}}unindexed u WHERE (chat_id, position) > (?, ?) AND {condition}
        ORDER BY chat_id, position LIMIT ?"""
    batch: list[_Due] = []
    weight = 0
    for due in map(_Due._make, db.rows(query, [*after, *users, _ROWS_AT_ONCE])):
        if (weight := weight + due.weight) > _WEIGHT_AT_ONCE and batch:
            break
        batch.append(due)
    return batch


def _still_due(batch: Sequence[_Due]) -> tuple[str, Row]:
    """Return a condition on `unindexed` that these rows meet until they are done or restamped."""
    stamps = [due.stamp for due in batch]
    between = "(chat_id, position) >= (?, ?) AND (chat_id, position) <= (?, ?)"
    return f"{between} AND stamp IN {marks(stamps)}", [*batch[0][:2], *batch[-1][:2], *stamps]


def _contents(db: Session, batch: Sequence[_Due]) -> list[Row]:
    condition, parameters = _still_due(batch)
    query = f"""SELECT stamp, chat_id, position,
        (SELECT title FROM {{p}}chats c WHERE c.id = u.chat_id AND u.position = -1),
        (SELECT body {_OF_MESSAGE})
        FROM {{p}}unindexed u WHERE {condition}"""
    return db.rows(query, parameters)


def _passages(contents: Sequence[Row]) -> Iterator[_Passage]:
    for stamp, chat_id, position, title, body in contents:
        for number, terms in enumerate(passages(_text_of(body) if body else title or "")):
            yield _Passage(stamp, chat_id, position, number, terms)


def _text_of(body: JsonObject) -> str:
    """Return what is searched of a message: its text, and the names of its files."""
    fields = {"text": "text", "file": "filename"}
    parts = (part for part in body["parts"] if part["type"] in fields)
    return "\n".join(part.get(fields[part["type"]]) or "" for part in parts)


def _add(db: Session, batch: Sequence[_Due], rows: Sequence[_Passage]) -> list[_Due]:
    """Add the passages of the messages that are still due, and return those messages.

    It passes over locked rows, so it cannot be in a deadlock with a writer of several messages.
    """
    condition, parameters = _still_due(batch)
    query = f"SELECT stamp FROM {{p}}unindexed WHERE {condition} {{skip_locked}}"
    held = {stamp for (stamp,) in db.rows(query, parameters)}
    kept = [row[1:] for row in rows if row.stamp in held]
    insert(db, "{p}passages (chat_id, position, number, terms)", kept)
    return [due for due in batch if due.stamp in held]


def _add_last(db: Session, batch: Sequence[_Due], rows: Sequence[_Passage]) -> list[_Due]:
    """Do as `_add`, and mark those messages as indexed."""
    if done := _add(db, batch, rows):
        condition, parameters = _still_due(done)
        db.count(f"DELETE FROM {{p}}unindexed WHERE {condition}", parameters)
    return done
