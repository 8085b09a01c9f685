"""The little that the store needs from a SQL connection."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Protocol, TypeVar

import attrs

T = TypeVar("T")
Row = Sequence[Any]
_BATCH = 256
_ANY_LENGTH = 16
_BATCH_BYTES = 16 * 1024 * 1024


@attrs.frozen(cache_hash=True)
class Dialect:
    """What stands for each mark in a statement."""

    name: Literal["sqlite", "postgres"]
    p: str
    """The prefix of every table's and index's name."""
    now: str
    """The database's clock, in milliseconds since 1970."""
    lock: str
    """What makes a SELECT lock its rows, if a transaction does not lock everything."""
    skip_locked: str
    """The same, passing over the rows that are locked already."""
    text: str
    """A type for strings that sorts by bytes."""
    blob: str
    clustered: str
    """What follows a narrow table's columns, to keep its rows in its primary key."""
    parameter: str
    tables: str
    """A SELECT of the `name` of each table in the place where new ones are made."""


class Connection(Protocol):
    """A DB-API connection with the `execute` shortcut."""

    def execute(self, statement: Any, parameters: Any, /) -> Any: ...


@attrs.frozen
class Session:
    """Runs statements in an open transaction."""

    connection: Connection
    dialect: Dialect

    def rows(self, statement: str, parameters: Row = ()) -> list[Any]:
        """Return the rows that a statement selects."""
        return self.connection.execute(_render(statement, self.dialect), parameters).fetchall()

    def count(self, statement: str, parameters: Row = ()) -> int:
        """Return how many rows a statement changed."""
        return self.connection.execute(_render(statement, self.dialect), parameters).rowcount

    def lock(self, statement: str, parameters: Row) -> None:
        """Run a SELECT that is there only for its locks."""
        if self.dialect.lock:
            self.rows(statement, parameters)


@functools.lru_cache(maxsize=512)
def _render(statement: str, dialect: Dialect) -> str:
    return statement.format(**attrs.asdict(dialect)).replace("?", dialect.parameter)


def in_batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Cut a list so that no statement has too many parameters.

    Each length makes another statement to prepare and keep, so long pieces come in few lengths.
    """
    start = 0
    while left := min(len(items) - start, _BATCH):
        size = left if left < _ANY_LENGTH else 1 << (left.bit_length() - 1)
        yield items[start : start + size]
        start += size


def marks(values: Row) -> str:
    """Return `(?, ?, ...)` for these values."""
    return f"({', '.join('?' * len(values))})"


def select_in(db: Session, statement: str, keys: Row) -> Iterator[Any]:
    """Return the rows of a SELECT whose `{list}` stands for these keys."""
    for batch in in_batches(keys):
        yield from db.rows(statement.replace("{list}", marks(batch)), batch)


def insert(db: Session, target: str, rows: Sequence[Row]) -> int:
    """Insert rows, many to a statement, skipping those whose key is taken. Return how many."""
    count = 0
    for batch in (part for some in in_batches(rows) for part in _by_size(some)):
        values = ", ".join([marks(batch[0])] * len(batch))
        statement = f"INSERT INTO {target} VALUES {values} ON CONFLICT DO NOTHING"
        count += db.count(statement, [value for row in batch for value in row])
    return count


def _by_size(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Cut rows further, so that no statement runs into its deadline for being large."""
    start = size = 0
    for end, row in enumerate(rows, 1):
        size += sum(len(value) for value in row if isinstance(value, bytes))
        if size >= _BATCH_BYTES or end == len(rows):
            yield rows[start:end]
            start, size = end, 0
