"""An answer's `metadata.notices`: what was left out, guessed or cut short."""

from typing import cast

from ..protocol.codec import Json, JsonObject


def notices_in(metadata: Json) -> list[JsonObject]:
    """Return the notices in a message's metadata, which a handler may have set to anything."""
    listed = metadata.get("notices") if metadata.__class__ is dict else None
    items = cast(list[Json], listed) if isinstance(listed, list) else []
    return [item for item in items if item.__class__ is dict]
