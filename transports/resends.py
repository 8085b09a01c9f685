"""Passes over the messages that a send repeats from the one before it.

The stock client sends its whole chat with every request, and the server reads only the end. So it
marks a place shortly before the end of each send that it accepts. If a later send has the same
bytes at the start of its messages and before that place, all between them is left undecoded.
"""

import itertools
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

import attrs

from ..core.engine.limits import MIB
from ..core.protocol import codec
from ..core.protocol.codec import Json, JsonObject
from ..core.protocol.errors import JSONError, Refusal
from ..core.protocol.messages import new_id

Raw = bytes | bytearray
Decode = Callable[[Raw], Awaitable[JsonObject]]

LOOKED_UP = 8
"""How many messages before the new ones a send is read for."""

_KEPT = LOOKED_UP + 4
"""How many messages follow a new mark."""
_SHORTEST_SEND = 32 * 1024
_COMPARED = 2048
"""How many bytes each of a mark's hashes covers."""
_MOST_MARKS = 10_000
_MOST_GUESSES = 4
_MESSAGES = re.compile(rb'"messages": ?\[')
_FILLER: JsonObject = {"id": new_id(), "role": "assistant", "parts": []}


class Resent(list[JsonObject]):
    """A send's messages. The first `skipped` are fillers, so the others keep their indexes."""

    skipped = 0


@attrs.frozen
class Mark:
    """The start of a message in a send. It holds none of the chat's text."""

    chat_id: Json
    head: int
    """The hash of the messages' first bytes."""
    offset: int
    """Counted from the first message."""
    surroundings: int
    """The hash of the bytes before the offset."""
    skipped: int
    """How many messages come before it."""


class Resends:
    """The marks of one server's latest long sends."""

    def __init__(self) -> None:
        self._marks: dict[int, Mark] = {}

    async def decode(
        self, raw: Raw, decode: Decode, *, is_frame: bool
    ) -> tuple[JsonObject, Mark | None]:
        """Return a request, and the mark to `keep` if it is a send that is then accepted."""
        if len(raw) < _SHORTEST_SEND or not (found := _MESSAGES.search(raw, 0, MIB)):
            return await decode(raw), None
        start = found.end()
        if mark := self._marks.pop(_hash_at(raw, start), None):
            with suppress(Refusal):  # The whole request says better what is wrong with it.
                if value := await _decode_from(mark, raw, start, decode, is_frame):
                    tail = value["messages"]
                    # A new mark costs a second decoding, so the old one serves for some turns.
                    later = len(tail) > 2 * _KEPT and _find_mark(raw, start, value, mark.skipped)
                    value["messages"] = messages = Resent([_FILLER] * mark.skipped + tail)
                    messages.skipped = mark.skipped
                    return value, later or mark
        value = await decode(raw)
        return value, _find_mark(raw, start, value, 0)

    def keep(self, mark: Mark) -> None:
        """Use a mark for the chat's next send. The chat now exists, and the send was valid."""
        self._marks[mark.head] = mark
        if len(self._marks) > _MOST_MARKS:
            del self._marks[next(iter(self._marks))]


async def _decode_from(
    mark: Mark, raw: Raw, start: int, decode: Decode, is_frame: bool
) -> JsonObject | None:
    """Return the send without the messages before the mark, unless it may need one of them."""
    at = start + mark.offset
    if _hash_at(raw, at - _COMPARED) != mark.surroundings:
        return None
    value = await decode(raw[:start] + raw[at:])
    if value.get("id") != mark.chat_id or (is_frame and value.get("type") != "send"):
        return None
    if not (tail := _messages_of(value)) or not _opens_top_level_list(raw[:start]):
        return None
    new = itertools.takewhile(lambda wire: wire.get("role") == "user", reversed(tail))
    ids = [None, *(wire.get("id") for wire in tail)]
    has_named = value.get("messageId") in ids and value.get("previousMessageId") in ids
    return value if has_named and len(tail) - len(list(new)) >= LOOKED_UP else None


def _opens_top_level_list(opening: Raw) -> bool:
    """Whether these bytes end in the request's own `messages`, and not in a copy in its body."""
    with suppress(JSONError):
        return codec.loads(opening + b"]}").get("messages") == []
    return False


def _find_mark(raw: Raw, start: int, value: JsonObject, skipped: int) -> Mark | None:
    """Guess where one of the last messages begins, and check that by decoding from there."""
    if len(messages := _messages_of(value)) <= _KEPT:
        return None
    tail, least = messages[-_KEPT:], max(start, len(raw) - MIB)
    opening, wanted = b"{" + codec.dumps(next(iter(tail[0]), "")), value | {"messages": tail}
    named = codec.dumps(tail[0].get("id"))
    at = raw.rfind(named, least)
    for _ in range(_MOST_GUESSES):
        if at < 0 or (at := raw.rfind(opening, least, at)) < start + _COMPARED:
            break
        with suppress(JSONError):
            if codec.loads(raw[:start] + raw[at:]) == wanted:
                around, count = _hash_at(raw, at - _COMPARED), skipped + len(messages) - _KEPT
                return Mark(value.get("id"), _hash_at(raw, start), at - start, around, count)
    return None


def _messages_of(value: JsonObject) -> list[JsonObject]:
    messages: Json = value.get("messages")
    return messages if messages.__class__ is list and {*map(type, messages)} == {dict} else []


def _hash_at(raw: Raw, start: int) -> int:
    return hash(bytes(raw[start : start + _COMPARED]))
