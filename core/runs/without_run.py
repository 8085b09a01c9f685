"""Carries out the plans that need no handler. The caller holds the chat's lock."""

from collections.abc import Mapping, Sequence

import attrs

from ..chats.admission import NewPosts, Repeat, Revision, Switch
from ..chats.changes import prepare_posts, revise
from ..chats.chat import Change, Chat
from ..chats.serialization import weigh
from ..chats.tree import switch_path
from ..protocol.chunks import Chunk
from ..protocol.codec import Json
from ..protocol.errors import Refusal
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
    plan: Repeat | Revision | NewPosts | Switch,
    body: Mapping[str, Json],
) -> bool:
    """Do what a plan says on an idle chat. Return False if its command has to be admitted again."""
    change = Change.of_run(chat, run)
    match plan:
        case Repeat(message_id):
            reply = retell_from(chat, message_id)
        case Revision():
            message, reply = acknowledge(plan.message)
            revised = await revise(chat, message, body)
            node.quotas.check_chat_size(await weigh(revised.request_body))
            change = attrs.evolve(change, revised=revised)
        case NewPosts():
            reply, change = no_answer(), await prepare_posts(chat, plan, run.user_id)
            node.quotas.check_growth(chat, change)
        case Switch(position):
            outline = await node.store.outline(chat.id)
            change = switch_path(chat, outline, position, run.user_id, with_followers=False)
            await open_chat.commit(change)
            return False
    return await end_with_reply(open_chat, run, change, reply)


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
