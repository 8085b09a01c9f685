"""Decides what a request may add to a chat. It is pure: stored history in, a plan out.

Stored history is the truth. Of all that a client sends, only these are read: its trailing unseen
user messages, an edit, and its answers to the calls that the server is waiting for.
"""

import itertools
from collections.abc import Iterator, Sequence

import attrs

from ..engine.endings import close_call
from ..engine.limits import DEFAULT_LIMITS, Limits
from ..protocol.codec import JsonObject
from ..protocol.content import Data, File
from ..protocol.errors import BadRequest, ChunkError, Conflict, Deleted, TooLarge
from ..protocol.messages import Message, Part, ReasoningPart, TextPart, ToolPart
from ..protocol.reducer import Reducer
from ..protocol.replay import replay
from .answers import apply_answers, expire
from .store import Chat


@attrs.frozen
class SendRequest:
    """A send. `messages` are still JSON, since most of them are never read.

    `limits` bound how much of them may be.
    """

    chat_id: str
    messages: Sequence[JsonObject] = attrs.field(repr=False)
    regenerate: bool = False
    message_id: str | None = None
    body: JsonObject = attrs.field(factory=JsonObject, repr=False)
    limits: Limits = attrs.field(default=DEFAULT_LIMITS, repr=False)


@attrs.frozen
class Repeat:
    """The request was taken before, and this message answers it."""

    message_id: str


@attrs.frozen(kw_only=True)
class NewTurn:
    """Keep the first `keep` messages, with `revised` as the last of them, add some, and answer."""

    keep: int
    revised: Message | None = None
    added: Sequence[Message] = ()
    key: str = ""


@attrs.frozen
class Continuation:
    """The last message, with the client's answers in it. The handler runs once all are in."""

    message: Message
    runs: bool


def admit(chat: Chat, request: SendRequest, user: str) -> Repeat | NewTurn | Continuation:
    """Give the plan for a request, or raise the `Refusal` that it earns."""
    if chat.deleted:
        raise Deleted
    if not chat.messages:
        return _open_chat(request, user)
    positions = {message.id: index for index, message in enumerate(chat.messages)}
    unseen = _count_unseen(request, {*positions, *chat.hidden_ids})
    last, end = len(request.messages) - 1, len(chat.messages)
    named = positions.get(request.message_id or "")
    if unseen:
        added = _read_new(request, range(last + 1 - unseen, last + 1), user)
        if named is not None and (request.regenerate or chat.messages[named].role == "user"):
            return _new_turn(chat, user, named, added)
        return _new_turn(chat, user, end, added)

    anchor = positions.get(request.messages[last]["id"])
    if anchor is None:
        raise Conflict(
            f"messages[{last}].id: this message is not in the chat's history. Reload it."
        )
    if request.regenerate:
        key = f"regenerate:{chat.messages[anchor].id}"
        if (live := chat.live_run) and live.key == key:
            return Repeat(live.message_id)
        return _new_turn(chat, user, anchor + 1, (), key)
    if named is not None and named < anchor and chat.messages[named].role == "assistant":
        raise Conflict("messageId: the chat has moved on, so that message cannot be continued.")
    role = chat.messages[anchor].role
    if request.messages[last]["role"] != role:
        raise Conflict(f"messages[{last}].role: this id belongs to a message of the {role}.")
    if role == "user":
        return _repeat_or_edit(chat, request, user, anchor, is_edit=named == anchor)
    if anchor < end - 1:
        raise Conflict("The chat has moved on, so that message cannot be continued.")
    stored, (sent,) = chat.messages[anchor].decode(), _read(request, [last], user)
    return Continuation(*apply_answers(stored, sent, user, live=bool(chat.live_run)))


def _repeat_or_edit(
    chat: Chat, request: SendRequest, user: str, anchor: int, *, is_edit: bool
) -> Repeat | NewTurn:
    last, later = len(request.messages) - 1, chat.messages[anchor + 1 :]
    (sent,) = _read(request, [last], user)
    is_same = sent.parts == chat.messages[anchor].decode().parts
    # With its text unchanged, an edit still takes back the turns that follow.
    if is_same and not (is_edit and any(message.role == "user" for message in later[1:])):
        answer = next((message for message in later if message.role == "assistant"), None)
        return Repeat(answer.id) if answer else _new_turn(chat, user, len(chat.messages), ())
    if not is_edit:
        raise Conflict(
            f"messages[{last}].id: this id was sent before with other content. "
            "To edit the message, name it in messageId."
        )
    return _new_turn(chat, user, anchor, _read_new(request, [last], user))


def _count_unseen(request: SendRequest, seen: set[str]) -> int:
    trailing = itertools.takewhile(
        lambda message: message["role"] == "user" and message["id"] not in seen,
        reversed(request.messages),
    )
    return len(list(trailing))


def _new_turn(chat: Chat, user: str, keep: int, added: Sequence[Message], key: str = "") -> NewTurn:
    if any(message.author != user for message in chat.messages[keep:]):
        raise Conflict("This would hide another user's turn.")
    revised = None
    if keep == len(chat.messages) and chat.messages[-1].role == "assistant":
        revised = expire(chat.messages[-1].decode())
    return NewTurn(keep=keep, revised=revised, added=added, key=key)


def _open_chat(request: SendRequest, user: str) -> NewTurn:
    last = len(request.messages) - 1
    if request.messages[last]["role"] != "user":
        raise Conflict(f"messages[{last}]: the server never wrote this, so it cannot continue it.")
    return NewTurn(keep=0, added=_read_new(request, range(last + 1), user))


def _read_new(request: SendRequest, indexes: Sequence[int], user: str) -> list[Message]:
    messages: dict[str, Message] = {}
    for index, message in zip(indexes, _read(request, indexes, user), strict=True):
        if message.id in messages:
            raise BadRequest(f"messages[{index}].id: two messages have this id")
        if message.role == "user":
            _check_user_parts(message, index, is_last=index == indexes[-1])
        messages[message.id] = message if message.role == "user" else _settled(message, index)
    return list(messages.values())


def _read(request: SendRequest, indexes: Sequence[int], user: str) -> Iterator[Message]:
    limits = request.limits
    if sum(len(request.messages[index]["parts"]) or 1 for index in indexes) > limits.request_parts:
        raise TooLarge(f"The new messages are past {limits.describe('request_parts')}.")
    for index in indexes:
        try:
            yield Message.from_wire(request.messages[index], user)
        except ChunkError as error:
            raise BadRequest(f"messages[{index}].{error}") from None


def _check_user_parts(message: Message, index: int, *, is_last: bool) -> None:
    for position, part in enumerate(message.parts):
        if not isinstance(part, TextPart | File | Data):
            where = f"messages[{index}].parts[{position}].type"
            raise BadRequest(f"{where}: a user's message takes text, file and data parts")
    if is_last and all(isinstance(p, TextPart) and not p.text.strip() for p in message.parts):
        raise BadRequest(f"messages[{index}].parts: the message is empty")


def _settled(message: Message, index: int) -> Message:
    """Close what a client's own copy of an earlier answer has open, so that no tool runs for it."""
    try:
        message = attrs.evolve(message, parts=[_closed(part) for part in message.parts])
        # A repeat of the message before it would replay it.
        for chunk in replay(message):
            chunk.frozen()
    except ChunkError as error:
        raise BadRequest(f"messages[{index}]: {error}") from None
    return message


def _closed(part: Part) -> Part:
    if isinstance(part, TextPart | ReasoningPart) and part.state == "streaming":
        return attrs.evolve(part, state="done")
    if isinstance(part, ToolPart) and not part.is_settled:
        # One at a time, since another server's calls may share an id.
        reducer = Reducer(Message("", "assistant", [part]))
        reducer.apply(close_call(part))
        return reducer.message.parts[0]
    return part
