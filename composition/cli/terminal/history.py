"""Earlier messages for the Up key and Ctrl-R.

They are read from the store, so that a deleted chat leaves no copy of its text.
"""

from contextlib import suppress

import anyio

from ....core.protocol.errors import ManywireError
from ....transports.client import Client

_CHATS = 20
_MESSAGES_A_CHAT = 40
_TIMEOUT = 2


async def recent_messages(client: Client) -> list[str]:
    """Return what users wrote in the latest chats, oldest first, as far as that comes in time."""
    texts: list[str] = []
    with anyio.move_on_after(_TIMEOUT), suppress(ManywireError):
        chats, _ = await client.list_chats(_CHATS)
        for chat in chats:
            messages = await client.history(chat.id, limit=_MESSAGES_A_CHAT)
            texts[:0] = (m.text for m in messages if m.role == "user" and m.text)
    return texts
