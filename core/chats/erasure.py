"""Pure functions that take a user out of stored messages."""

from collections.abc import Collection

import attrs

from ..engine.recovery import seal
from ..protocol import codec, notes
from ..protocol.messages import Message, Part, ToolPart
from .answers import expire
from .chat import StoredMessage

_DECIDED = notes.decided_by("")
_TRACES = [key.encode() for key in (notes.SUMMARY, _DECIDED, notes.snapshot(""), notes.memory(""))]


def blank(message_id: str, role: str, position: int) -> StoredMessage:
    """Return what takes the place of an erased message, so that the tree stays whole."""
    wire = {"id": message_id, "role": role, "metadata": {"erased": True}, "parts": ()}
    return attrs.evolve(StoredMessage.of(Message.from_wire(wire)), position=position)


def may_hold_others(encoded_notes: bytes) -> bool:
    """Whether `without` could change a message that has these notes. It decodes nothing."""
    return any(trace in encoded_notes for trace in _TRACES)


def without(stored: StoredMessage, user_ids: Collection[str]) -> StoredMessage:
    """Return somebody else's answer without what it holds of these users.

    It loses its summary of the chat, and their names and reasons on its approvals. If another
    framework keeps a copy of the chat in it in order to go on, it is ended for good.
    """
    before = stored.decode()
    theirs = {key for key, user in _decisions(before.notes).items() if user in user_ids}
    # The decision itself stays on record as a person's, since the answer is replayed from that.
    kept = {key: "" if key in theirs else value for key, value in before.notes.items()}
    kept.pop(notes.SUMMARY, None)
    message = attrs.evolve(without_reasons(before, user_ids), notes=kept)
    if _keeps_transcript(message):
        return stored.with_content(StoredMessage.of(seal(expire(message))))
    if kept == before.notes:
        return stored
    return stored.with_content(StoredMessage.of(message, stored.request_body))


def deciders(message: Message) -> dict[str, str]:
    """Return who approved or denied each of an answer's calls, by the call's id."""
    calls = notes.subjects(message.notes, notes.decided_by)
    return {call: message.notes[notes.decided_by(call)] for call in calls}


def without_reasons(message: Message, user_ids: Collection[str]) -> Message:
    """Return an answer without the reasons that these users gave for their decisions."""
    calls = {call for call, user in deciders(message).items() if user in user_ids}

    def cleared(part: Part) -> Part:
        if isinstance(part, ToolPart) and part.approval and part.tool_call_id in calls:
            return attrs.evolve(part, approval=attrs.evolve(part.approval, reason=None))
        return part

    return attrs.evolve(message, parts=map(cleared, message.parts))


def all_deciders(encoded_notes: bytes) -> set[str]:
    """Return who decided on the calls of the answer that has these notes, or of its sub-agents."""
    if _DECIDED.encode() not in encoded_notes:
        return set()
    return set(_decisions(codec.loads(encoded_notes)).values())


def _decisions(noted: notes.Notes) -> dict[str, str]:
    return {key: user for key, user in noted.items() if _DECIDED in key and isinstance(user, str)}


def _keeps_transcript(message: Message) -> bool:
    """Whether a framework's unfinished stage has saved its state, which holds its whole prompt."""
    noted = message.notes
    stages = {*notes.subjects(noted, notes.memory)} & {*notes.subjects(noted, notes.task)}
    is_unfinished = any(notes.result(stage) not in noted for stage in stages)
    return is_unfinished or bool(notes.subjects(noted, notes.snapshot))
