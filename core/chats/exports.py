"""Turns what a chat holds of one user into JSON, leaving out what others wrote."""

from ..engine.pacing import in_turns
from ..protocol import notes
from ..protocol.codec import JsonObject
from ..protocol.messages import Message
from ..protocol.usage import ModelCall
from .chat import ROOT, StoredMessage
from .commands import Answer, Append, Edit, decode_command
from .erasure import repliers, replies_of, without_replies
from .retention import UserRecords
from .serialization import decode_messages


async def export_chat(chat_id: str, records: UserRecords | None, user_id: str) -> JsonObject:
    """Return a user's part of a chat. With no `records`, it has only the chat's id."""
    exported: JsonObject = {"id": chat_id, "isOwner": False}
    exported |= dict.fromkeys(["title", "agent", "metadata", "createdAt", "updatedAt"])
    exported |= {"messages": [], "queued": [], "decisions": [], "results": [], "feedback": []}
    if records is None:
        return exported
    chat, is_owner = records.chat, records.chat.owner == user_id
    exported.update(
        isOwner=is_owner, agent=chat.agent, createdAt=chat.created_at, updatedAt=chat.updated_at
    )
    if (records.title_author or chat.owner) == user_id:
        exported["title"] = chat.title
    if is_owner:
        exported["metadata"] = chat.metadata
    decoded = await decode_messages(records.messages)
    async for stored, message in in_turns(zip(records.messages, decoded, strict=True)):
        exported["decisions"] += _decisions(message, user_id)
        exported["results"] += _results(message, user_id)
        if stored.author == user_id:
            wire = without_replies(message, repliers(stored.notes) - {user_id}).to_wire()
            exported["messages"].append(wire | _place(stored, records))
    for run in records.waiting:
        if isinstance(command := decode_command(run.command), Append | Edit):
            exported["queued"] += [message.to_wire() for message in command.messages]
        elif isinstance(command, Answer):
            exported["queued"] += [reply.to_wire() for reply in command.replies]
    exported["feedback"] = [item.to_wire() for item in records.feedback]
    return exported


def export_call(call: ModelCall) -> JsonObject:
    """Return a model call, without the user and the chat that it is listed under."""
    return {
        "id": call.id,
        "startedAt": int(call.started_at.timestamp() * 1000),
        "messageId": call.message_id,
        "agent": call.agent,
        "model": call.model,
        "purpose": call.purpose,
        "estimated": call.estimated,
        **call.to_wire(),
    }


def _place(stored: StoredMessage, records: UserRecords) -> JsonObject:
    return {
        "position": stored.position,
        "parent": None if stored.parent == ROOT else stored.parent,
        "hidden": stored.position in records.hidden,
    }


def _decisions(message: Message, user_id: str) -> list[JsonObject]:
    return [
        {
            "messageId": message.id,
            "tool": call.tool_name,
            "approved": call.approval.approved,
            "reason": call.approval.reason,
        }
        for call in replies_of(message, notes.decided_by, user_id)
        if call.approval
    ]


def _results(message: Message, user_id: str) -> list[JsonObject]:
    calls = replies_of(message, notes.answered_by, user_id)
    return [
        {
            "messageId": message.id,
            "tool": call.tool_name,
            "output": call.output if call.error_text is None else call.error_text,
        }
        for call in calls
    ]
