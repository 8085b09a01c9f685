"""Decides what a command may do to a chat. It is pure: a chat goes in and a plan comes out.

The chat need not be whole. It is loaded from the first message that the command names.
"""

from collections.abc import Collection, Sequence
from typing import TypeVar

import attrs

from ..engine.notices import notices_in
from ..engine.recovery import can_continue, reopen
from ..engine.turn import User
from ..protocol.codec import JsonObject
from ..protocol.errors import BadRequest, Conflict, Deleted
from ..protocol.messages import Message
from .answers import apply_replies
from .authors import written_by
from .cache import RECENT_MESSAGES
from .chat import Chat, Span
from .commands import Answer, Append, Command, Continue, Edit, Post, Regenerate, repeat_key
from .imports import import_turns
from .tree import check_own, index_of


@attrs.frozen
class Repeat:
    """The command was taken before. The message with this id answers it, unless it was a post."""

    message_id: str | None


@attrs.frozen(kw_only=True)
class NewTurn:
    """Hide the last `hides` messages, add some, and write an answer that has these notices."""

    hides: int = 0
    added: Sequence[Message] = ()
    notices: Sequence[JsonObject] = ()
    answered: Message | None = None
    """The last answer, with the results that came with the new messages."""


@attrs.frozen(kw_only=True)
class NewPosts:
    """Hide the last `hides` messages and add some, with no answer."""

    hides: int = 0
    added: Sequence[Message]


@attrs.frozen
class OnHiddenPath:
    """The sender shows the path that ends at this position. The command is for that path."""

    position: int


@attrs.frozen
class Continuation:
    """Run the handler again, to go on with this last answer."""

    message: Message


@attrs.frozen
class Revision:
    """Store this as the last answer. The handler has nothing to do, or nothing yet."""

    message: Message


Plan = Repeat | NewTurn | NewPosts | Continuation | Revision
AnyPlan = TypeVar("AnyPlan", bound=Plan | OnHiddenPath)


def span_for_admission(ids: Collection[str]) -> Span:
    """Return what `admit` has to see of a chat, for a command that names these ids."""
    return Span(last=RECENT_MESSAGES, ids=ids, for_command=True)


def admit(chat: Chat, command: Command, user: User) -> Plan | OnHiddenPath:
    """Return the plan for a command, or raise the `Refusal` that it earns."""
    if chat.deleted:
        raise Deleted
    match command:
        case Append() | Edit():
            is_edit = isinstance(command, Edit)
            plan = _edit(chat, command, user) if is_edit else _append(chat, command, user)
            return plan if command.wants_answer else without_answer(plan)
        case Post(message):
            if not _unseen(chat, [message]):
                return Repeat(None)
            return NewPosts(added=[written_by(user, message)])
        case Regenerate(message_id):
            if (live := chat.live_run) and live.message_id and live.key == repeat_key(command):
                return Repeat(live.message_id)
            return _new_turn(chat, user, index_of(chat, message_id) + 1)
        case Answer(message_id, replies):
            paused, is_live = _last_answer(chat, message_id), chat.live_run is not None
            message, goes_on = apply_replies(paused, replies, user.id, is_live=is_live)
            return Continuation(message) if goes_on else Revision(message)
        case Continue(message_id):
            return _continue(chat, _last_answer(chat, message_id))


def without_answer(plan: AnyPlan) -> AnyPlan | NewPosts:
    """Return a plan that adds the same messages, as posts."""
    return NewPosts(hides=plan.hides, added=plan.added) if isinstance(plan, NewTurn) else plan


def is_unchanged(chat: Chat, message: Message) -> bool:
    """Whether the chat shows a message with this id, role and content."""
    stored = chat.messages[index_of(chat, message.id)].decode()
    if stored.metadata.__class__ is dict and stored.metadata.get("imported"):
        (message,), _ = import_turns([message])
    return (stored.role, stored.parts) == (message.role, message.parts)


def _append(chat: Chat, append: Append, user: User) -> Repeat | NewTurn | OnHiddenPath:
    messages = append.messages
    if not messages or messages[-1].role != "user":
        raise Conflict("The server never wrote this message, so it cannot continue it.")
    if not chat.version:
        earlier = max((n for n, m in enumerate(messages, 1) if m.role != "user"), default=0)
        imported, metadata = import_turns(messages[:earlier])
        added = [written_by(user, message) for message in (*imported, *messages[earlier:])]
        return NewTurn(added=added, notices=notices_in(metadata))
    if not (new := _unseen(chat, messages)):
        return _repeat(chat, messages[-1].id, user)
    previous = chat.found.get(append.previous_id or "")
    if previous and previous.hidden:
        return OnHiddenPath(previous.position)
    turn = _new_turn(chat, user, len(chat.messages), new)
    return attrs.evolve(turn, answered=_with_results(chat, append, user))


def _with_results(chat: Chat, append: Append, user: User) -> Message | None:
    last = next((message for message in reversed(chat.messages) if not message.is_post), None)
    if not (append.replies and last and last.id == append.previous_id):
        return None
    return apply_replies(last.decode(), append.replies, user.id, is_live=True)[0]


def _unseen(chat: Chat, messages: Sequence[Message]) -> list[Message]:
    """Return the messages that the chat lacks. It has to show the others as they are."""
    if not all(is_unchanged(chat, message) for message in messages if message.id in chat.found):
        raise Conflict(
            "This message's id was sent before with other content. "
            "To edit the message, name it in messageId."
        )
    return [message for message in messages if message.id not in chat.found]


def _edit(chat: Chat, edit: Edit, user: User) -> Repeat | NewTurn:
    index = index_of(chat, edit.message_id)
    # With its text unchanged, an edit still takes back the turns that follow.
    later = chat.messages[index + 1 :]
    is_last_turn = all(message.is_post or message.role != "user" for message in later)
    is_in_place = [message.id for message in edit.messages] == [edit.message_id]
    if is_last_turn and is_in_place and is_unchanged(chat, edit.messages[0]):
        return _repeat(chat, edit.message_id, user)
    return _new_turn(chat, user, index, edit.messages)


def _repeat(chat: Chat, message_id: str, user: User) -> Repeat | NewTurn:
    sent, *later = chat.messages[index_of(chat, message_id) :]
    if sent.is_post:
        return Repeat(None)
    answer = next((message for message in later if message.role == "assistant"), None)
    return Repeat(answer.id) if answer else _new_turn(chat, user, len(chat.messages))


def _new_turn(chat: Chat, user: User, keep: int, added: Sequence[Message] = ()) -> NewTurn:
    if any(message.role != "user" for message in added):
        raise BadRequest("Only a new chat takes messages that are not a user's.")
    check_own(hidden := chat.messages[keep:], user.id)
    return NewTurn(hides=len(hidden), added=[written_by(user, message) for message in added])


def _last_answer(chat: Chat, message_id: str) -> Message:
    """Return the message, if it is an answer that nothing but posts follows."""
    answer, *later = chat.messages[index_of(chat, message_id) :]
    if not all(message.is_post for message in later):
        raise Conflict("The chat has moved on, so that message cannot be continued.")
    if answer.role != "assistant" or answer.is_post:
        raise Conflict("That message is not an answer, so it cannot be continued.")
    return answer.decode()


def _continue(chat: Chat, message: Message) -> Continuation:
    if chat.live_run:
        raise Conflict("That answer is still being written. Resume to follow it.")
    if any(call.is_waiting for call in message.tool_calls):
        raise Conflict("That answer waits for a decision or a tool's result. Send that instead.")
    if not can_continue(message):
        raise Conflict("That answer is complete, so there is nothing to continue.")
    return Continuation(reopen(message))
