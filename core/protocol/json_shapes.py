"""Reads decoded JSON whose shape nobody has checked."""

from .codec import Json, JsonObject


def as_dict(value: Json) -> JsonObject:
    """Return the value if it is an object, and otherwise an empty one."""
    return value if value.__class__ is dict else {}


def as_list(value: Json) -> list[Json]:
    """Return the value if it is an array, and otherwise an empty one."""
    return value if value.__class__ is list else []
