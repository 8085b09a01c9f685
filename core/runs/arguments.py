"""Checks the arguments that `runtime.chats` is given."""

import datetime
import re
from collections.abc import Mapping

from ..engine.limits import Limits
from ..protocol import codec
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import JSONError, TooLarge, UsageError

_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")
_NOT_FOR_TITLES = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, those that turn the direction of what follows, and lone surrogates."""


def check_type(name: str, value: object, *kinds: type) -> None:
    """Raise `UsageError` unless an argument has one of these types."""
    if not isinstance(value, kinds):
        wanted = " or a ".join(kind.__name__ for kind in kinds)
        raise UsageError(f"{name} is a {wanted}, not {type(value).__name__}.")


def check_chat_id(chat_id: str) -> None:
    """Raise `UsageError` unless a client could name a chat that has this id."""
    check_type("chat_id", chat_id, str)
    if not (0 < len(chat_id) <= 256 and chat_id.isprintable()):
        raise UsageError("A chat's id is 1 to 256 characters, with no control characters.")


def check_length(name: str, text: str, limits: Limits, limit: str) -> None:
    """Raise `TooLarge` if a text has more characters than this limit allows."""
    check_type(name, text, str)
    if len(text) > getattr(limits, limit):
        raise TooLarge(f"{name}: it is past {limits.describe(limit)}")


def check_user_id(name: str, user_id: str) -> None:
    """Raise `UsageError` unless this could be the id of a `User` in a store."""
    check_type(name, user_id, str)
    if not user_id or _UNSTORABLE.search(user_id):
        raise UsageError(f"{name}: a user's id is not empty, and has no NUL or lone surrogate.")


def clean_title(title: str, limits: Limits) -> str:
    """Return a title as one line, or raise `TooLarge`."""
    check_length("title", title, limits, "title_characters")
    return " ".join(_NOT_FOR_TITLES.sub(" ", title).split())


def read_metadata(metadata: Mapping[str, Json] | None, limits: Limits) -> JsonObject:
    """Return a copy of a chat's metadata as JSON would carry it."""
    if metadata is None:
        return {}
    check_type("metadata", metadata, Mapping)
    try:
        encoded, copied = codec.snapshot(dict(metadata))
    except JSONError as error:
        raise UsageError(f"metadata {error}") from None
    if len(encoded) > limits.metadata_size:
        raise TooLarge(f"metadata: it is past {limits.describe('metadata_size')}")
    return copied


def milliseconds(name: str, time: datetime.datetime | None) -> int | None:
    """Return a time as the store keeps it. One with no time zone is local."""
    if time is None:
        return None
    check_type(name, time, datetime.datetime)
    if time.timestamp() < 0:
        raise UsageError(f"{name} is before 1970.")
    return round(time.timestamp() * 1000)


def time_before(older_than: datetime.timedelta) -> datetime.datetime:
    """Return the time up to which a purge deletes."""
    check_type("older_than", older_than, datetime.timedelta)
    if older_than < datetime.timedelta(0):
        raise UsageError("older_than is negative, which would delete everything.")
    now = datetime.datetime.now(datetime.UTC)
    return now - min(older_than, datetime.timedelta(seconds=now.timestamp()))
