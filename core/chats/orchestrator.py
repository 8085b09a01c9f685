"""Everything that a transport can ask of a chat."""

import itertools
from collections.abc import AsyncGenerator, Awaitable, Generator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

import anyio
import attrs

from ..engine.context import Handler, User
from ..engine.limits import Limits
from ..engine.log import report
from ..engine.resources import open_resources
from ..engine.tasks import background
from ..engine.writer import StreamWriter
from ..protocol.codec import JsonObject
from ..protocol.content import Data
from ..protocol.errors import Deleted, Forbidden, Unavailable, UsageError
from ..protocol.raw import fix_transient
from .access import Action
from .admission import SendRequest
from .audience import Member, Watcher
from .bus import Bus
from .feed import retell
from .node import ChatOptions, Node, shutting_down
from .room import Room
from .sends import Send
from .store import Chat, Store
from .upkeep import Upkeep

_RESUMABLE_AFTER_END = 10
_STOP_TIMEOUT = 15
_TICK = 0.2


@attrs.define
class _Open:
    room: Room
    users: int = 0
    queue: list[Send] = attrs.field(factory=list[Send])


class Orchestrator:
    """Owns the runs of one process. Each method checks access, and raises a `Refusal` to say no."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._open: dict[str, _Open] = {}
        self._sends = 0

    @property
    def limits(self) -> Limits:
        """The limits in force."""
        return self._node.limits

    @contextmanager
    def send(self, request: SendRequest, user: User, writer: StreamWriter) -> Generator[Send]:
        """Submit a request, and write its answer to `writer` for the length of the block.

        Await `accepted()` on the result. Leaving the block stops nothing.
        """
        if self._sends >= self.limits.runs:
            raise Unavailable(f"The server is at {self.limits.describe('runs')}. Try again soon.")
        entry = self._enter(request.chat_id)
        send = Send(self._node, entry.room, user, writer)
        entry.queue.append(send)
        self._sends += 1
        self._node.tasks.start_soon(self._serve, entry, send.serve(request, entry.queue))
        del request
        with self._room(entry.room.chat_id):
            try:
                yield send
            finally:
                send.detach()

    @asynccontextmanager
    async def resume(self, chat_id: str, user: User, writer: StreamWriter) -> AsyncGenerator[bool]:
        """Replay and follow the run that is live or has just ended. Gives whether there is one."""
        with self._room(chat_id) as room:
            try:
                yield await self._attach(room, user, writer)
            finally:
                room.detach(writer)

    @asynccontextmanager
    async def join(
        self, chat_id: str, user: User, watcher: Watcher, name: str | None = None
    ) -> AsyncGenerator[None]:
        """Show a watcher the chat's history, who is present, and every run, during the block."""
        member = Member(watcher, user, user.name or name or user.id)
        with self._room(chat_id) as room:
            try:
                await self._seat(room, member)
                yield
            finally:
                room.leave(member)

    async def stop(self, chat_id: str, user: User) -> bool:
        """Stop the chat's run and wait until it is saved. Gives whether there was one."""
        with self._room(chat_id) as room:
            overtaken = [send for send in self._open[chat_id].queue if send.user == user]
            for send in overtaken:
                send.stop_at_once = True
            return await self._stop(room, user, "stop") or bool(overtaken)

    async def history(self, chat_id: str, user: User) -> bytes:
        """Give the chat as a JSON array of UI messages, without the answer being written."""
        with self._room(chat_id) as room:
            async with room.lock:
                messages = room.history(await self._read(room, user))
        return b"[%b]" % b",".join(message.body for message in messages)

    async def list_chats(self, user: User, limit: int, cursor: str | None) -> JsonObject:
        """Give a page of the chats that the user created, newest first, and the next cursor."""
        time, _, chat_id = (cursor or "").partition(":")
        after = (int(time), chat_id) if cursor else None
        found = await self._node.store.list_chats(user.id, limit + 1, after)
        chats = found[:limit]
        following = f"{chats[-1].updated_at}:{chats[-1].id}" if len(found) > limit else None
        return {
            "chats": [c for c in chats if await self._may_read(user, c.id)],
            "cursor": following,
        }

    async def delete(self, chat_id: str, user: User) -> None:
        """Erase a chat, ending its run. Its id cannot be used again."""
        with self._room(chat_id) as room:
            await self._stop(room, user, "delete")
            async with room.lock:
                # Whoever owns it now, since the chat may have been created in the meantime.
                chat = await self._node.store.load(chat_id, messages=False)
                await self._node.require(user, "delete", chat_id, chat.owner)
                await self._node.store.delete(chat_id)
                room.relay.send("changed")
                room.changed.fire()
                await room.sync()

    def broadcast(self, chat_id: str, data: Data) -> None:
        """Show transient data to all who have joined a chat, on any node."""
        data = fix_transient(data)
        with self._room(chat_id) as room:
            room.broadcast(data)
            room.relay.send("broadcast", lines=[data.json])

    async def readiness(self) -> dict[str, bool]:
        """Say whether the node is taking sends, and whether its store and bus answer."""
        checks = {"accepting": not self._node.is_closing, "store": False}
        with suppress(Unavailable):
            await self._node.store.versions([""])
            checks["store"] = True
        return checks | ({"bus": self._node.bus.is_connected} if self._node.bus else {})

    async def shut_down(self, grace: float | None = None) -> None:
        """Refuse new sends, let runs finish for a short time, save the rest, and tell everyone."""
        node, runs = self._node, self._node.upkeep.runs
        node.is_closing = True
        for entry in self._open.values():
            entry.room.changed.fire()
        with anyio.move_on_after(self.limits.shutdown_grace if grace is None else grace):
            while runs:
                await node.upkeep.released.next().wait()
        while runs or any(entry.queue for entry in self._open.values()):
            for owned in runs.values():
                owned.run.stop("interrupted")
            with anyio.move_on_after(_TICK):
                await node.upkeep.released.next().wait()
        await node.upkeep.finish_all()
        for entry in list(self._open.values()):
            entry.room.close(shutting_down())

    async def poll_forever(self) -> None:
        """Notice what other processes do, whether or not a bus tells of it."""
        for tick in itertools.count():
            await anyio.sleep(_TICK)
            for entry in self._open.values():
                entry.room.poll(reports=tick % 20 == 0)
            with suppress(Unavailable):
                if tick % 5 == 0:
                    await self._node.upkeep.finish_all()
                    await self._nudge_changed_rooms()
                if tick % 100 == 0:
                    await self._node.store.sweep()

    async def _nudge_changed_rooms(self) -> None:
        rooms = [entry.room for entry in self._open.values() if entry.room.is_waiting_for_news]
        if rooms:
            versions = await self._node.store.versions([room.chat_id for room in rooms])
            for room in rooms:
                if versions.get(room.chat_id, 0) > room.version:
                    room.nudge()

    def _enter(self, chat_id: str) -> _Open:
        if (entry := self._open.get(chat_id)) is None:
            entry = self._open[chat_id] = _Open(Room(self._node, chat_id))
        entry.users += 1
        return entry

    def _leave(self, entry: _Open) -> None:
        entry.users -= 1
        if not entry.users:
            del self._open[entry.room.chat_id]
            entry.room.relay.close()

    @contextmanager
    def _room(self, chat_id: str) -> Generator[Room]:
        entry = self._enter(chat_id)
        try:
            yield entry.room
        finally:
            self._leave(entry)

    async def _serve(self, entry: _Open, serving: Awaitable[None]) -> None:
        try:
            await serving
        except Exception as error:
            report("run broke", error, chat=entry.room.chat_id)
        finally:
            self._sends -= 1
            self._leave(entry)

    async def _may_read(self, user: User, chat_id: str) -> bool:
        with suppress(Forbidden):
            await self._node.require(user, "read", chat_id, user.id)
            return True
        return False

    async def _read(self, room: Room, user: User) -> Chat:
        chat = await room.sync_for(user, "read")
        if chat.deleted:
            raise Deleted
        return chat

    async def _attach(self, room: Room, user: User, writer: StreamWriter) -> bool:
        async with room.lock:
            if not (feed := await room.own_feed_for(user, "read")):
                try:
                    chat = await self._read(room, user)
                except Deleted:
                    return False
                if not (feed := room.follow(chat)):
                    return _replay_recent(chat, writer)
            feed.attach([writer])
            room.report_presence()
            return True

    async def _seat(self, room: Room, member: Member) -> None:
        async with room.lock:
            room.relay.listen(lines=True)
            chat = await self._read(room, member.user)
            if self._node.is_closing:
                raise shutting_down()
            room.audience.show(room.history(chat), [member])
            room.audience.add(member)
            if feed := room.follow(chat):
                feed.attach([member.watcher])

    async def _stop(self, room: Room, user: User, action: Action) -> bool:
        async with room.lock:
            feed = await room.own_feed_for(user, action)
            if not (feed := feed or room.follow(await room.sync_for(user, action))):
                return False
            await room.request_stop(feed.run)
        with anyio.move_on_after(_STOP_TIMEOUT):
            await feed.ended.wait()
            return True
        raise Unavailable("The run was told to stop, but has not been saved yet.")


def _replay_recent(chat: Chat, writer: StreamWriter) -> bool:
    if not chat.run or chat.run.seconds_since_end > _RESUMABLE_AFTER_END:
        return False
    for chunk in retell(chat.messages[-1].decode()):
        writer.write(chunk)
    return True


@asynccontextmanager
async def open_orchestrator(
    handler: Handler, store: Store, bus: Bus | None, options: ChatOptions
) -> AsyncGenerator[Orchestrator]:
    """Serve chats for the length of a block, and shut down in order at its end."""
    if bus and not store.is_shared:
        raise UsageError(
            "A bus joins nodes that share one store. Use it with a postgresql:// store, or drop it."
        )
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(store.open())
        if bus:
            await stack.enter_async_context(bus.open())
        resources = await stack.enter_async_context(open_resources())
        tasks = await stack.enter_async_context(background())
        upkeep = Upkeep(store, options.get("stop_unwatched_after"))
        node = Node(
            handler=handler,
            store=store,
            bus=bus,
            options=options,
            tasks=tasks,
            resources=resources,
            upkeep=upkeep,
        )
        orchestrator = Orchestrator(node)
        for loop in (upkeep.flush_forever, upkeep.publish_forever, orchestrator.poll_forever):
            tasks.start_soon(loop)
        try:
            yield orchestrator
        finally:
            with anyio.CancelScope(shield=True):
                await orchestrator.shut_down()
