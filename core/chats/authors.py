"""Marks a message with its author, in a way that no client can forge."""

import attrs

from ..engine.turn import User
from ..protocol.codec import Json, JsonObject
from ..protocol.messages import Message
from .chat import as_object

SERVER_KEYS = frozenset({"author", "version", "notices", "errorCode"})
"""The keys of a message's metadata that only the server sets."""


def without_server_keys(metadata: Json) -> JsonObject:
    """Return what a client may say in a message's metadata."""
    return {key: value for key, value in as_object(metadata).items() if key not in SERVER_KEYS}


def written_by(user: User, message: Message) -> Message:
    """Return the message as this user's. One in the user's own role says so in its metadata."""
    if message.role != "user":
        return attrs.evolve(message, author=user.id)
    metadata = as_object(message.metadata) | {"author": {"id": user.id, "name": user.name}}
    return attrs.evolve(message, author=user.id, metadata=metadata)
