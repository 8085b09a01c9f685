"""Decides what a command may do to a chat. It is pure: a chat goes in and a plan comes out."""

from collections.abc import Sequence

import attrs

from ..engine.recovery import can_continue, reopen
from ..protocol.codec import JsonObject
from ..protocol.errors import BadRequest, Conflict, Deleted
from ..protocol.messages import Message
from .answers import apply_replies
from .commands import Answer, Append, Command, Continue, Edit, Regenerate, repeat_key
from .imports import import_turns
from .store import Chat


@attrs.frozen
class Repeat:
    """The command was taken before, and the message with this id answers it."""

    message_id: str


@attrs.frozen(kw_only=True)
class NewTurn:
    """Keep the first `keep` messages, add some, and write an answer that has this metadata."""

    keep: int
    added: Sequence[Message] = ()
    metadata: JsonObject = attrs.field(factory=JsonObject)


@attrs.frozen
class Continuation:
    """Run the handler again, to go on with this last message."""

    message: Message


@attrs.frozen
class Revision:
    """Store this as the last message. The handler has nothing to do, or nothing yet."""

    message: Message


Plan = Repeat | NewTurn | Continuation | Revision


def admit(chat: Chat, command: Command, user_id: str) -> Plan:
    """Return the plan for a command, or raise the `Refusal` that it earns."""
    if chat.deleted:
        raise Deleted
    match command:
        case Append(messages):
            return _append(chat, messages, user_id)
        case Edit():
            return _edit(chat, command, user_id)
        case Regenerate(message_id):
            if (live := chat.live_run) and live.message_id and live.key == repeat_key(command):
                return Repeat(live.message_id)
            return _new_turn(chat, user_id, position_of(chat, message_id) + 1)
        case Answer(message_id, replies):
            paused, is_live = _last_answer(chat, message_id), chat.live_run is not None
            message, goes_on = apply_replies(paused, replies, user_id, is_live=is_live)
            return Continuation(message) if goes_on else Revision(message)
        case Continue(message_id):
            return _continue(chat, _last_answer(chat, message_id))


def position_of(chat: Chat, message_id: str) -> int:
    """Return a message's index in the chat, or raise `Conflict` if it is hidden or unknown."""
    for index in reversed(range(len(chat.messages))):
        if chat.messages[index].id == message_id:
            return index
    raise Conflict("This message is not in the chat's history. Reload it.")


def _append(chat: Chat, messages: Sequence[Message], user_id: str) -> Repeat | NewTurn:
    if not messages or messages[-1].role != "user":
        raise Conflict("The server never wrote this message, so it cannot continue it.")
    if not chat.messages:
        earlier = max((n for n, m in enumerate(messages, 1) if m.role != "user"), default=0)
        imported, metadata = import_turns(messages[:earlier])
        added = _written_by(user_id, [*imported, *messages[earlier:]])
        return NewTurn(keep=0, added=added, metadata=metadata)
    taken = {*(message.id for message in chat.messages), *chat.hidden_ids}
    for message in (message for message in messages if message.id in taken):
        if not is_unchanged(chat, message):
            raise Conflict(
                "This message's id was sent before with other content. "
                "To edit the message, name it in messageId."
            )
    if new := [message for message in messages if message.id not in taken]:
        return _new_turn(chat, user_id, len(chat.messages), new)
    return _repeat(chat, messages[-1].id, user_id)


def _edit(chat: Chat, edit: Edit, user_id: str) -> Repeat | NewTurn:
    position = position_of(chat, edit.message_id)
    # With its text unchanged, an edit still takes back the turns that follow.
    is_last_turn = all(message.role != "user" for message in chat.messages[position + 2 :])
    is_in_place = [message.id for message in edit.messages] == [edit.message_id]
    if is_last_turn and is_in_place and is_unchanged(chat, edit.messages[0]):
        return _repeat(chat, edit.message_id, user_id)
    return _new_turn(chat, user_id, position, edit.messages)


def is_unchanged(chat: Chat, message: Message) -> bool:
    """Whether the chat shows a message with this id, role and content."""
    stored = chat.messages[position_of(chat, message.id)].decode()
    if stored.metadata.__class__ is dict and stored.metadata.get("imported"):
        (message,), _ = import_turns([message])
    return (stored.role, stored.parts) == (message.role, message.parts)


def _repeat(chat: Chat, message_id: str, user_id: str) -> Repeat | NewTurn:
    later = chat.messages[position_of(chat, message_id) + 1 :]
    answer = next((message for message in later if message.role == "assistant"), None)
    return Repeat(answer.id) if answer else _new_turn(chat, user_id, len(chat.messages))


def _new_turn(chat: Chat, user_id: str, keep: int, added: Sequence[Message] = ()) -> NewTurn:
    if any(message.role != "user" for message in added):
        raise BadRequest("Only a new chat takes messages that are not a user's.")
    if any(message.author != user_id for message in chat.messages[keep:]):
        raise Conflict("This would hide another user's turn.")
    return NewTurn(keep=keep, added=_written_by(user_id, added))


def _written_by(user_id: str, messages: Sequence[Message]) -> list[Message]:
    return [attrs.evolve(message, author=user_id) for message in messages]


def _last_answer(chat: Chat, message_id: str) -> Message:
    if position_of(chat, message_id) < len(chat.messages) - 1:
        raise Conflict("The chat has moved on, so that message cannot be continued.")
    if chat.messages[-1].role != "assistant":
        raise Conflict("That message is not an answer, so it cannot be continued.")
    return chat.messages[-1].decode()


def _continue(chat: Chat, message: Message) -> Continuation:
    if chat.live_run:
        raise Conflict("That answer is still being written. Resume to follow it.")
    if any(call.is_waiting for call in message.tool_calls):
        raise Conflict("That answer waits for a decision or a tool's result. Send that instead.")
    if not can_continue(message):
        raise Conflict("That answer is complete, so there is nothing to continue.")
    return Continuation(reopen(message))
