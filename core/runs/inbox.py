"""The one way to stop or steer a run, wherever it is and whether or not it has started."""

from collections.abc import Mapping

from ..chats.chat import Chat
from ..chats.store import Store
from .open_chat import OpenChat
from .record import InboxEntry


def deliver(open_chat: OpenChat, entries: Mapping[str, InboxEntry]) -> None:
    """Hand entries to the runs that can be reached at once: on this node, or over the bus."""
    if (local := open_chat.local_run) and local.run.id in entries:
        local.receive(entries[local.run.id])
    if entries:
        open_chat.relay.send("inbox", entries)


async def post(store: Store, open_chat: OpenChat, entries: Mapping[str, InboxEntry]) -> None:
    """Put entries in the inboxes of a chat's runs, by their ids.

    A run finds its stored entry when it starts, is taken over or writes its journal. An entry for
    a run on this node is stored too, since that run may be in the middle of a hand-over.
    """
    if entries:
        # They are stored first, since the end of a live run starts the next one.
        await store.post(entries)
        deliver(open_chat, entries)


def waiting_messages_of(chat: Chat, user_id: str) -> list[str]:
    """Return the ids of a user's waiting runs, apart from those that answer a pause."""
    return [run.id for run in chat.queue if run.user_id == user_id and not run.is_answer]
