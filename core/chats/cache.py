"""Keeps the history of recent chats, so that a turn loads and converts only what is new in it.

A chat's `epoch` rises whenever a shown message before its last answer changes. So what a run has
read is true for as long as the epoch is the same, whichever nodes have written since.
"""

import time
from collections.abc import Sequence

import attrs

from ..engine.memo import Memo
from ..protocol.messages import Message
from .chat import ROOT, Change, Chat, Span, StoredMessage
from .serialization import decode_messages
from .store import Store

CHECK_INTERVAL = 5
"""Within this many seconds, a chat that any node has deleted or erased from is forgotten."""
RECENT_MESSAGES = 4
"""How many of a chat's last messages a turn loads. After one turn they overlap the cached ones."""
_LONGEST_REST = 600
_ENTRY_WEIGHT = 16 * 1024


@attrs.frozen
class Decoded:
    """The start of a chat's shown messages, both as stored and as decoded, and their memo."""

    stored: list[StoredMessage] = attrs.field(factory=list[StoredMessage])
    messages: list[Message] = attrs.field(factory=list[Message])
    memo: Memo = attrs.field(factory=Memo)
    weight: int = 0

    async def update(self, stored: list[StoredMessage]) -> "Decoded":
        """Return the same for these messages, and decode only those that this does not have."""
        known = min(len(stored), len(self.stored))
        if stored[:known] != self.stored[:known]:
            return await Decoded().update(stored)
        added, dropped = stored[known:], self.stored[known:]
        weight = self.weight + sum(m.weight for m in added) - sum(m.weight for m in dropped)
        messages = self.messages[:known]
        messages += await decode_messages(added)
        return Decoded(stored, messages, self.memo, weight)


@attrs.define
class _Entry:
    history: Decoded
    epoch: int
    version: int
    """The chat's, when its epoch was last seen."""
    weight: int
    """The chat's, with its last turn here, of which the memo holds the steps."""
    used_at: float = attrs.field(factory=time.monotonic)
    size: int = 0
    """About how much memory it takes."""


class ChatCache:
    """Holds about `limit` bytes, and forgets first the chat that has rested longest."""

    def __init__(self, store: Store, limit: int) -> None:
        self._store = store
        self._limit = limit
        self._entries: dict[str, _Entry] = {}
        self._size = 0

    async def load(self, chat_id: str, span: Span) -> Chat:
        """Like the store's `load`, but a whole chat has only the `alternatives` near its end."""
        if chat_id in self._entries and span == Span():
            end = await self._store.load(chat_id, Span(last=RECENT_MESSAGES))
            if whole := await self.complete(end):
                return whole[0]
        return await self._store.load(chat_id, span)

    async def complete(self, chat: Chat) -> tuple[Chat, Decoded] | None:
        """Given a chat's end, return the chat with all its shown messages, and the cached ones.

        Return `None` if the chat has changed since its end was loaded.
        """
        entry = self._entries.get(chat.id)
        known = entry.history if entry and entry.epoch == chat.epoch else Decoded()
        if not chat.messages or chat.messages[0].parent == ROOT:
            return chat, known
        loaded = list(chat.messages)
        since = known.stored[-1].position if known.stored else 0
        if loaded[0].position > since:
            span = Span(last=1, since=since, before=loaded[0].id)
            if (earlier := await self._store.load(chat.id, span)).version != chat.version:
                return None
            loaded[:0] = earlier.messages
        if known.stored and (loaded := _joined(known.stored, loaded)) is None:
            # A store that was restored from a backup may have come to the same epoch again.
            self._forget(chat.id)
            return await self.complete(chat)
        return attrs.evolve(chat, messages=loaded), known

    def keep(self, chat: Chat, change: Change, history: Decoded) -> None:
        """Remember the messages before a run's answer, once the change that starts it is stored."""
        self._forget(chat.id)
        if len(history.stored) >= RECENT_MESSAGES and chat.epoch is not None:
            epoch = chat.epoch + (change.switch is not None)
            self._entries[chat.id] = _Entry(history, epoch, chat.version, chat.size)
            history.memo.age()
            self.grow(chat.id, sum(message.weight for message in change.added))

    def grow(self, chat_id: str, weight: int) -> None:
        """Count new messages of this weight and what the chat's memo now holds, and make room."""
        if (entry := self._entries.get(chat_id)) is None:
            return
        entry.weight += weight
        # The messages are held as stored and as decoded, and a prompt as text and as JSON.
        size = _ENTRY_WEIGHT + entry.weight * 3 // 2 + entry.history.memo.encoded_size * 2
        self._size += size - entry.size
        entry.size = size
        if size > self._limit:
            self._forget(chat_id)
        while self._size > self._limit:
            self._forget(next(iter(self._entries)))

    async def check(self) -> None:
        """Forget the chats that have rested for long, and those whose epoch has risen."""
        now = time.monotonic()
        for chat_id in [k for k, e in self._entries.items() if now - e.used_at > _LONGEST_REST]:
            self._forget(chat_id)
        if not (entries := self._entries.copy()):
            return
        versions = await self._store.versions(entries)
        for chat_id, entry in entries.items():
            if versions.get(chat_id) != entry.version and self._entries.get(chat_id) is entry:
                chat = await self._store.load(chat_id)
                entry.version = chat.version
                if chat.epoch != entry.epoch and self._entries.get(chat_id) is entry:
                    self._forget(chat_id)

    def _forget(self, chat_id: str) -> None:
        if entry := self._entries.pop(chat_id, None):
            self._size -= entry.size


def _joined(
    first: list[StoredMessage], last: Sequence[StoredMessage]
) -> list[StoredMessage] | None:
    """Join two stretches of a path that overlap, or return `None` if they disagree."""
    overlap = sum(message.position <= first[-1].position for message in last)
    if not overlap or first[-overlap:] != last[:overlap]:
        return None
    return first + list(last[overlap:])
