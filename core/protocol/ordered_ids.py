"""Ids that sort by the time of their making, which keeps new rows on few pages of an index."""

import datetime
import secrets
import time

_DIGITS = 14


def new_ordered_id() -> str:
    """Return a new id."""
    return f"{time.time_ns() // 1000:0{_DIGITS}x}{secrets.token_hex(10)}"


def first_id_at(moment: datetime.datetime) -> str:
    """Return what sorts just before the ids made from this time on. With no zone, it is local."""
    return f"{max(round(moment.timestamp() * 1_000_000), 0):0{_DIGITS}x}"


def time_of(ordered_id: str) -> datetime.datetime:
    """Return when an id was made."""
    return datetime.datetime.fromtimestamp(int(ordered_id[:_DIGITS], 16) / 1_000_000, datetime.UTC)
