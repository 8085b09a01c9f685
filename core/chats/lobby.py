"""The chats that are in use on this node, and what is done to them all: polling and shutdown."""

import functools
import itertools
from collections.abc import Generator
from contextlib import contextmanager, suppress

import anyio

from ..protocol.errors import Unavailable
from .node import Node, shutting_down
from .room import Room
from .sends import Send, overtake

_TICK = 0.2
_TICKS_TO_NEWS = 5
_TICKS_TO_PRESENCE = 20
_TICKS_TO_SWEEP = 100


class OpenChat:
    """A chat's room, and its sends that have not begun yet, in order."""

    def __init__(self, node: Node, chat_id: str) -> None:
        self.queue: list[Send] = []
        self.room = Room(node, chat_id, functools.partial(overtake, self.queue))
        self.holders = 0


class Lobby:
    """Keeps a chat open for as long as anything holds it, so an idle chat costs no memory."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._open: dict[str, OpenChat] = {}

    @contextmanager
    def hold(self, chat_id: str) -> Generator[OpenChat]:
        """Keep a chat open for the length of a block."""
        if (chat := self._open.get(chat_id)) is None:
            chat = self._open[chat_id] = OpenChat(self._node, chat_id)
        chat.holders += 1
        try:
            yield chat
        finally:
            chat.holders -= 1
            if not chat.holders:
                del self._open[chat_id]
                chat.room.relay.close()

    async def poll_forever(self) -> None:
        """Notice what other processes do, whether or not a bus tells of it."""
        for tick in itertools.count():
            await anyio.sleep(_TICK)
            for room in self._rooms():
                room.poll(reports=tick % _TICKS_TO_PRESENCE == 0)
            with suppress(Unavailable):
                if tick % _TICKS_TO_NEWS == 0:
                    await self._node.upkeep.finish_all()
                    await self._nudge_changed_rooms()
                if tick % _TICKS_TO_SWEEP == 0:
                    await self._node.store.sweep()

    async def close(self, grace: float) -> None:
        """Refuse new sends, give runs `grace` seconds, save the rest, and tell everyone."""
        upkeep = self._node.upkeep
        self._node.is_closing = True
        for room in self._rooms():
            room.changed.fire()
        with anyio.move_on_after(grace):
            while upkeep.runs:
                await upkeep.released.next().wait()
        while upkeep.runs or any(chat.queue for chat in self._open.values()):
            for owned in upkeep.runs.values():
                owned.run.stop("interrupted")
            with anyio.move_on_after(_TICK):
                await upkeep.released.next().wait()
        await upkeep.finish_all()
        for room in self._rooms():
            room.close(shutting_down())

    def _rooms(self) -> list[Room]:
        return [chat.room for chat in self._open.values()]

    async def _nudge_changed_rooms(self) -> None:
        if rooms := [room for room in self._rooms() if room.is_waiting_for_news]:
            versions = await self._node.store.versions([room.chat_id for room in rooms])
            for room in rooms:
                if versions.get(room.chat_id, 0) > room.version:
                    room.nudge()
