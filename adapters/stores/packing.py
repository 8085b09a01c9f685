"""Fetches a long result from SQLite as a single row.

The sqlite3 module lets go of the GIL for every row and column, and a busy event loop keeps it for
5 ms each time. Row by row, a chat of a thousand messages then takes seconds to load.
"""

import functools
import io
from typing import Any

from ...core.protocol import codec
from .session import Row, Session

_LARGEST_PACKED = 16 * 1024
"""Larger blobs come in rows of their own, since packing copies them."""


class PackingSession(Session):
    """A `Session` for SQLite, whose aggregates keep the order of the rows that they are given."""

    def many(self, statement: str, parameters: Row, *, values: int, blobs: int = 0) -> list[Any]:
        packed, unpacked = _statements(statement, values, blobs)
        [(index, data)] = self.rows(packed, parameters)
        rows = codec.loads(index)
        if not blobs:
            return rows
        is_large = [sum(row[values:]) > _LARGEST_PACKED for row in rows]
        large = iter(self.rows(unpacked, parameters) if any(is_large) else ())
        read = io.BytesIO(data or b"").read
        for row, is_apart in zip(rows, is_large, strict=True):
            row[values:] = next(large) if is_apart else map(read, row[values:])
        return rows


@functools.lru_cache(maxsize=512)
def _statements(statement: str, values: int, blobs: int) -> tuple[str, str]:
    """Give the statement that packs the rows, and the one for the blobs that it leaves out."""
    columns = [f"c{number}" for number in range(values + blobs)]
    lengths = [f"length({column})" for column in columns[values:]]
    source = f"WITH found ({', '.join(columns)}) AS ({statement})"
    is_large = f"{' + '.join(lengths)} > {_LARGEST_PACKED}"
    index = f"json_group_array(json_array({', '.join(columns[:values] + lengths)}))"
    joined = f"group_concat({' || '.join(columns[values:])}, '') FILTER (WHERE NOT {is_large})"
    return (
        f"{source} SELECT {index}, CAST({joined if blobs else 'NULL'} AS BLOB) FROM found",
        f"{source} SELECT {', '.join(columns[values:])} FROM found WHERE {is_large}",
    )
