"""A SQL store's record of model calls. Nothing in it refers to another table."""

import operator
from collections.abc import Sequence

from ...core.chats.usage_log import CallReport, UsageLog
from ...core.protocol.usage import COUNTS, ModelCall
from .session import Row, Session, in_batches, marks
from .transactions import Transactions

_TEXTS = ("id", "user", "chat_id", "message_id", "agent", "model", "purpose")
_FIELDS = (*_TEXTS, *COUNTS, "estimated")
_SELECTED = ", ".join("user_id" if name == "user" else name for name in _FIELDS)
COLUMNS = f"{_SELECTED}, revision"

TABLES = [
    """CREATE TABLE {p}model_calls (
        id {text} PRIMARY KEY,
        user_id {text} NOT NULL,
        chat_id {text} NOT NULL,
        message_id {text},
        agent {text} NOT NULL,
        model {text} NOT NULL,
        purpose {text} NOT NULL,
        input_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL,
        cache_write_tokens BIGINT NOT NULL,
        reasoning_tokens BIGINT NOT NULL,
        estimated INTEGER NOT NULL,
        revision BIGINT NOT NULL) {clustered}""",
    "CREATE INDEX {p}model_calls_by_user ON {p}model_calls (user_id, id)",
]

_REVISED = ", ".join(f"{n} = excluded.{n}" for n in ("model", *COUNTS, "estimated", "revision"))
_ROWS_AT_ONCE = 2000
_texts_of = operator.attrgetter(*_TEXTS)
_counts_of = operator.attrgetter(*COUNTS)


def save(db: Session, reports: Sequence[CallReport]) -> None:
    """Store reports. Writers do this last and in the order of the ids, which rules out deadlock."""
    for batch in in_batches(sorted(map(_row, reports))):
        db.count(
            f"""INSERT INTO {{p}}model_calls AS c ({COLUMNS})
            VALUES {", ".join([marks(batch[0])] * len(batch))}
            ON CONFLICT (id) DO UPDATE SET {_REVISED} WHERE excluded.revision > c.revision""",
            [value for row in batch for value in row],
        )


class SqlUsage(Transactions, UsageLog):
    """Changes many rows in short transactions, so that no other writer waits long."""

    async def model_calls(
        self, user_id: str | None, after: str, before: str, limit: int
    ) -> list[ModelCall]:
        users = [] if user_id is None else [user_id]
        query = f"""SELECT {_SELECTED} FROM {{p}}model_calls
            WHERE {"user_id = ? AND" * len(users)} id > ? AND id < ?
            AND input_tokens + output_tokens > 0 ORDER BY id LIMIT ?"""
        parameters = [*users, after, before, limit]
        rows = await self.read(lambda db: db.rows(query, parameters))
        return [_call(row) for row in rows]

    async def reassign_calls(self, user_id: str, new_user_id: str) -> None:
        update = "UPDATE {p}model_calls SET user_id = ?"
        await self._in_turns(update, "user_id = ?", [new_user_id, user_id])

    async def drop_calls(self, before: str) -> int:
        return await self._in_turns("DELETE FROM {p}model_calls", "id < ?", [before])

    async def _in_turns(self, change: str, condition: str, parameters: Row) -> int:
        statement = f"""{change} WHERE id IN (
            SELECT id FROM {{p}}model_calls WHERE {condition} ORDER BY id LIMIT ? {{lock}})"""
        total = 0
        while count := await self.write(
            lambda db: db.count(statement, [*parameters, _ROWS_AT_ONCE])
        ):
            total += count
        return total


def _row(report: CallReport) -> tuple[object, ...]:
    call = report.call
    texts = (text and _storable(text) for text in _texts_of(call))
    return *texts, *_counts_of(call), int(call.estimated), report.revision


def _storable(text: str) -> str:
    """Escape what a text column refuses, since that would fail a write which many runs share."""
    return text if text.isprintable() else text.encode(errors="replace").decode().replace("\0", "?")


def _call(row: Row) -> ModelCall:
    fields = dict(zip(_FIELDS, row, strict=True))
    return ModelCall(estimated=bool(fields.pop("estimated")), **fields)
