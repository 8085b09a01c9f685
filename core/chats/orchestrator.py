"""Everything that a transport can ask of a chat."""

import time
from collections.abc import AsyncGenerator, Awaitable, Generator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress

import anyio

from ..engine.context import Handler, User
from ..engine.limits import Limits
from ..engine.log import report
from ..engine.resources import open_resources
from ..engine.tasks import background
from ..engine.writer import StreamWriter
from ..protocol.codec import JsonObject
from ..protocol.content import Data
from ..protocol.errors import Deleted, Forbidden, Unavailable, UsageError
from ..protocol.raw import freeze_transient
from ..runs.feed import retell
from .access import Action
from .admission import SendRequest
from .audience import Member, Watcher
from .bus import Bus
from .lobby import Lobby
from .node import ChatOptions, Node, shutting_down
from .relay import Stop
from .room import Room
from .sends import Send
from .store import Chat, Store
from .upkeep import Upkeep

_RESUMABLE_AFTER_END = 10
_STOP_TIMEOUT = 15


class Orchestrator:
    """Owns the runs of one process. Each method checks access, and raises a `Refusal` to say no.

    A request for a chat takes effect after the sends that came before it have begun or are queued.
    """

    def __init__(self, node: Node, lobby: Lobby) -> None:
        self._node = node
        self._lobby = lobby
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
        if self._node.is_closing:
            raise shutting_down()
        if self._sends >= self.limits.runs:
            raise Unavailable(f"The server is at {self.limits.describe('runs')}. Try again soon.")
        with self._lobby.hold(request.chat_id) as chat:
            send = Send(self._node, chat.room, chat.queue, user, writer)
            # Taken now and given up by the task, since the sender may leave before that starts.
            place = ExitStack()
            place.enter_context(self._take_place(request.chat_id))
            self._node.tasks.start_soon(_serve, send.serve(request), place)
            del request  # It holds the client's copy of the whole chat.
            try:
                yield send
            finally:
                send.detach()

    @asynccontextmanager
    async def resume(self, chat_id: str, user: User, writer: StreamWriter) -> AsyncGenerator[bool]:
        """Replay and follow the run that is live or has just ended. Gives whether there is one."""
        async with self._visit(chat_id) as (room, _):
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
        async with self._visit(chat_id) as (room, _):
            try:
                await self._seat(room, member)
                yield
            finally:
                room.audience.remove(member)

    async def stop(self, chat_id: str, user: User) -> bool:
        """Stop the chat's run and wait until it is saved. Gives whether there was one.

        The user's own queued messages are kept, each with an empty answer.
        """
        async with self._visit(chat_id) as (room, queued):
            own = [send for send in queued if send.user.id == user.id]
            return await self._stop(room, user, "stop", own) or bool(own)

    async def history(self, chat_id: str, user: User) -> bytes:
        """Give the chat as a JSON array of UI messages, without the answer being written."""
        async with self._visit(chat_id) as (room, _), room.lock:
            messages = room.history(await self._read(room, user))
        return b"[%b]" % b",".join(message.body for message in messages)

    async def list_chats(self, user: User, limit: int, cursor: str | None) -> JsonObject:
        """Give a page of the chats that the user created, newest first, and the next cursor."""
        updated_at, _, chat_id = (cursor or "").partition(":")
        after = (int(updated_at), chat_id) if cursor else None
        found = await self._node.store.list_chats(user.id, limit + 1, after)
        chats = found[:limit]
        following = f"{chats[-1].updated_at}:{chats[-1].id}" if len(found) > limit else None
        return {
            "chats": [c for c in chats if await self._may_read(user, c.id)],
            "cursor": following,
        }

    async def delete(self, chat_id: str, user: User) -> None:
        """Erase a chat, ending its run. Its id cannot be used again."""
        async with self._visit(chat_id) as (room, queued):
            await self._stop(room, user, "delete", queued)
            async with room.lock:
                # Whoever owns it now, since the chat may have been created in the meantime.
                chat = await self._node.store.load(chat_id, messages=False)
                await self._node.require(user, "delete", chat_id, chat.owner)
                await self._node.store.delete(chat_id)
                if room.feed and room.runs_here:
                    await room.request_stop(room.feed.run)
                room.relay.send("changed")
                room.changed.fire()
                await room.sync()

    def broadcast(self, chat_id: str, data: Data) -> None:
        """Show transient data to all who have joined a chat, on any node."""
        data = freeze_transient(data)
        with self._lobby.hold(chat_id) as chat:
            chat.room.audience.broadcast(data)
            chat.room.relay.send("broadcast", lines=[data.json])

    async def readiness(self) -> dict[str, bool]:
        """Say whether the node is taking sends, and whether its store and bus answer."""
        checks = {"accepting": not self._node.is_closing, "store": False}
        with suppress(Unavailable):
            await self._node.store.versions([""])
            checks["store"] = True
        return checks | ({"bus": self._node.bus.is_connected} if self._node.bus else {})

    async def shut_down(self, grace: float | None = None) -> None:
        """Refuse new sends, let runs finish for a short time, save the rest, and tell everyone."""
        await self._lobby.close(self.limits.shutdown_grace if grace is None else grace)

    @contextmanager
    def _take_place(self, chat_id: str) -> Generator[None]:
        """Count a send against the limit, and keep its chat open."""
        self._sends += 1
        try:
            with self._lobby.hold(chat_id):
                yield
        finally:
            self._sends -= 1

    @asynccontextmanager
    async def _visit(self, chat_id: str) -> AsyncGenerator[tuple[Room, list[Send]]]:
        """Give a chat's room, and those of the earlier sends that have to wait their turn."""
        with self._lobby.hold(chat_id) as chat:
            earlier = chat.queue.copy()
            for send in earlier:
                await send.answered.wait()
            yield chat.room, [send for send in earlier if send in chat.queue]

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

    async def _stop(self, room: Room, user: User, action: Action, queued: Sequence[Send]) -> bool:
        asked = time.time()
        async with room.lock:
            feed = await room.own_feed_for(user, action)
            feed = feed or room.follow(await room.sync_for(user, action))
            for send in queued:
                send.stop_at_once = True
            if feed is None:
                return False
            room.relay.send("overtake", *Stop(feed.run.id, user.id, asked))
            await room.request_stop(feed.run)
        with anyio.move_on_after(_STOP_TIMEOUT):
            await feed.ended.wait()
            return True
        raise Unavailable("The run was told to stop, but has not been saved yet.")


async def _serve(serving: Awaitable[None], place: ExitStack) -> None:
    with place:
        try:
            await serving
        except Exception as error:
            report("run broke", error)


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
        lobby = Lobby(node)
        orchestrator = Orchestrator(node, lobby)
        for loop in (
            upkeep.flush_forever,
            upkeep.share_gil_forever,
            upkeep.publish_forever,
            lobby.poll_forever,
        ):
            tasks.start_soon(loop)
        try:
            yield orchestrator
        finally:
            with anyio.CancelScope(shield=True):
                await orchestrator.shut_down()
