"""Carries out the plans that need no handler. The caller holds the chat's lock."""

from collections.abc import Mapping, Sequence

import attrs

from ..chats.admission import NewPosts, Repeat, Revision, admit
from ..chats.changes import prepare_posts, revise
from ..chats.chat import Change, Chat
from ..chats.commands import Append
from ..chats.serialization import weigh
from ..engine.turn import User
from ..protocol.chunks import Chunk
from ..protocol.codec import Json
from ..protocol.errors import Conflict, Refusal
from .lines import reply_line
from .node import Node
from .open_chat import OpenChat
from .record import JournalEntry, RunRecord
from .replies import acknowledge, no_answer, retell_from


async def carry_out_without_run(
    node: Node,
    open_chat: OpenChat,
    chat: Chat,
    run: RunRecord,
    plan: Repeat | Revision | NewPosts,
    body: Mapping[str, Json],
) -> bool:
    """Do what a plan says on an idle chat. Return False if the chat has changed meanwhile."""
    change = Change.of_run(chat, run)
    match plan:
        case Repeat(message_id):
            reply = retell_from(chat, message_id)
        case Revision():
            message, reply = acknowledge(plan.message)
            revised = await revise(chat, message, body)
            node.quotas.check_chat_size(await weigh(revised.request_body))
            change = attrs.evolve(change, revised=[revised])
        case NewPosts():
            reply, change = no_answer(), await prepare_posts(chat, plan, run.user_id)
            node.quotas.check_growth(chat, change)
    return await end_with_reply(open_chat, run, change, reply)


async def post_unanswered(
    open_chat: OpenChat, chat: Chat, run: RunRecord, append: Append, user: User
) -> None:
    """Keep queued messages whose path was hidden while they waited. Their sender is told."""
    plan = admit(chat, attrs.evolve(append, previous_id=None, wants_answer=False), user)
    assert isinstance(plan, NewPosts)
    refusal = Conflict(
        "The chat moved to another version while your message waited. It was added with no "
        "answer. Reload the chat."
    )
    await end_with_reply(open_chat, run, await prepare_posts(chat, plan, user.id), refusal)


async def end_with_reply(
    open_chat: OpenChat, run: RunRecord, change: Change, reply: Refusal | Sequence[Chunk]
) -> bool:
    """End a run that has nothing to execute. Its sender, on any node, gets `reply`."""
    ended = attrs.evolve(run, state="ended", is_reserved=False, command=b"", body=b"")
    journal = [JournalEntry(run.id, 0, 1, [reply_line(reply)])]
    if is_done := await open_chat.commit(attrs.evolve(change, run=ended, journal=journal)):
        with open_chat.subscribe(run.id, reads=False) as subscription:
            subscription.reply(reply)
    return is_done
