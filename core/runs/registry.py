"""The chats that are in use on this node."""

from collections.abc import Generator
from contextlib import contextmanager

from .node import Node
from .open_chat import OpenChat


class ChatRegistry:
    """Keeps a chat open for as long as anything holds it, so an idle chat costs no memory."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._open: dict[str, OpenChat] = {}
        self._holders: dict[str, int] = {}

    @property
    def chats(self) -> list[OpenChat]:
        """Those that are open now."""
        return list(self._open.values())

    @contextmanager
    def hold(self, chat_id: str) -> Generator[OpenChat]:
        """Keep a chat open for the length of a block."""
        if chat_id not in self._open:
            self._open[chat_id], self._holders[chat_id] = OpenChat(self._node, chat_id), 0
        self._holders[chat_id] += 1
        try:
            yield self._open[chat_id]
        finally:
            self._holders[chat_id] -= 1
            if not self._holders[chat_id]:
                del self._holders[chat_id]
                self._open.pop(chat_id).close()
