"""Pure functions that take a user out of stored messages."""

from collections.abc import Callable, Collection

import attrs

from ..engine.recovery import seal
from ..protocol import codec, notes
from ..protocol.messages import Message, Part, ToolPart
from .answers import expire
from .chat import StoredMessage

_REPLIES = notes.decided_by(""), notes.answered_by("")
_TRACES = [key.encode() for key in (*_REPLIES, notes.SUMMARY, notes.snapshot(""), notes.memory(""))]


def blank(message_id: str, role: str, position: int) -> StoredMessage:
    """Return what takes the place of an erased message, so that the tree stays whole."""
    wire = {"id": message_id, "role": role, "metadata": {"erased": True}, "parts": ()}
    return attrs.evolve(StoredMessage.of(Message.from_wire(wire)), position=position)


def may_hold_others(encoded_notes: bytes) -> bool:
    """Whether `without` could change a message that has these notes. It decodes nothing."""
    return any(trace in encoded_notes for trace in _TRACES)


def without(stored: StoredMessage, user_ids: Collection[str]) -> StoredMessage:
    """Return somebody else's answer without what it holds of these users.

    It loses its summary of the chat, their names, and what they wrote in reply to its calls. It is
    ended for good if they replied, since its request's body then has their keys too, or if another
    framework keeps a copy of the chat in it in order to go on.
    """
    before = stored.decode()
    theirs = {key for key, user in _replies(before.notes).items() if user in user_ids}
    # The decision itself stays on record as a person's, since the answer is replayed from that.
    kept = {key: "" if key in theirs else value for key, value in before.notes.items()}
    kept.pop(notes.SUMMARY, None)
    message = attrs.evolve(without_replies(before, user_ids), notes=kept)
    if theirs or _keeps_transcript(message):
        return stored.with_content(StoredMessage.of(seal(expire(message))))
    if kept == before.notes:
        return stored
    return stored.with_content(StoredMessage.of(message, stored.request_body))


def replies_of(message: Message, kind: Callable[[str], str], user_id: str) -> list[ToolPart]:
    """Return the calls of an answer whose note of this kind names the user."""
    calls = message.tool_calls
    return [call for call in calls if message.notes.get(kind(call.tool_call_id)) == user_id]


def without_replies(message: Message, user_ids: Collection[str]) -> Message:
    """Return an answer without the reasons and the tool results that these users gave."""

    def cleared(part: Part) -> Part:
        if not isinstance(part, ToolPart):
            return part
        if part.approval and message.notes.get(notes.decided_by(part.tool_call_id)) in user_ids:
            part = attrs.evolve(part, approval=attrs.evolve(part.approval, reason=None))
        if message.notes.get(notes.answered_by(part.tool_call_id)) in user_ids:
            part = attrs.evolve(part, state="output-available", output=None, error_text=None)
        return part

    return attrs.evolve(message, parts=map(cleared, message.parts))


def repliers(encoded_notes: bytes) -> set[str]:
    """Return who replied to the calls of the answer that has these notes, or of its sub-agents."""
    if not any(kind.encode() in encoded_notes for kind in _REPLIES):
        return set()
    return set(_replies(codec.loads(encoded_notes)).values())


def _replies(noted: notes.Notes) -> dict[str, str]:
    named = ((key, user) for key, user in noted.items() if isinstance(user, str))
    return {key: user for key, user in named if any(kind in key for kind in _REPLIES)}


def _keeps_transcript(message: Message) -> bool:
    """Whether a framework's unfinished stage has saved its state, which holds its whole prompt."""
    noted = message.notes
    stages = {*notes.subjects(noted, notes.memory)} & {*notes.subjects(noted, notes.task)}
    is_unfinished = any(notes.result(stage) not in noted for stage in stages)
    return is_unfinished or bool(notes.subjects(noted, notes.snapshot))
