"""Finds out from a client's copy of a chat whether it shows the path that the server does."""

from collections.abc import Sequence

from ....core.chats.chat import Chat
from ....core.chats.tree import index_of
from ....core.protocol.codec import JsonObject
from ....core.protocol.errors import Conflict


def last_known_id(chat: Chat, wires: Sequence[JsonObject]) -> str | None:
    """Return the id of the last stored message in a client's copy.

    If that one is hidden, the chat can move to its path. If it is shown but the copy is of no path
    that the chat has, this raises `Conflict`.
    """
    known = [wire for wire in wires if wire["id"] in chat.found]
    if not known:
        return None
    last_id = known[-1]["id"]
    if not chat.found[last_id].hidden and (
        any(_is_other_version(chat, wire) for wire in known) or _has_dropped_turns(chat, last_id)
    ):
        raise Conflict("This tab shows another version of the chat. Reload it, and send again.")
    return last_id


def _is_other_version(chat: Chat, wire: JsonObject) -> bool:
    """Whether the chat hides this message, or shows an edit of it that has kept its id."""
    if chat.found[wire["id"]].hidden:
        return True
    stored = chat.messages[index_of(chat, wire["id"])]
    if not (stored.version and stored.role == "user" and wire["parts"]):
        return False
    return _texts(wire) != _texts(stored.decode().to_wire())


def _has_dropped_turns(chat: Chat, last_id: str) -> bool:
    """Whether the copy ends at a question that later turns follow.

    `regenerate()` cuts the copy back to the question before it asks, also if it is then refused.
    """
    last, *later = chat.messages[index_of(chat, last_id) :]
    answers = [message for message in later if message.role == "assistant" and not message.is_post]
    return last.role == "user" and not last.is_post and len(answers) > 1


def _texts(wire: JsonObject) -> list[object]:
    return [part.get("text") for part in wire["parts"] if part.__class__ is dict and "text" in part]
