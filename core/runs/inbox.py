"""The one way to stop or steer a run, wherever it is and whether or not it has started."""

from collections.abc import Mapping

from ..chats.store import Chat, Store
from .record import InboxEntry
from .registry import OpenChat


def deliver(open_chat: OpenChat, entries: Mapping[str, InboxEntry]) -> Mapping[str, InboxEntry]:
    """Hand entries to the runs that can be reached at once. Return those that the store must keep.

    The bus only makes this prompt. A run on another node also finds its entry at a checkpoint, and
    one that waits finds it when it starts.
    """
    others, local = dict(entries), open_chat.local_run
    if local and local.run.id in others:
        local.receive(others.pop(local.run.id))
    if others:
        open_chat.relay.send("inbox", others)
    return others


async def post(store: Store, open_chat: OpenChat, entries: Mapping[str, InboxEntry]) -> None:
    """Put entries in the inboxes of a chat's runs, by their ids."""
    if others := deliver(open_chat, entries):
        await store.post(others)


def waiting_messages_of(chat: Chat, user_id: str) -> list[str]:
    """Return the ids of a user's waiting runs, apart from those that answer a pause."""
    return [run.id for run in chat.queue if run.user_id == user_id and not run.is_answer]
