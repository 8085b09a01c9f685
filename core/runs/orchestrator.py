"""Everything that a transport, or the app itself, can ask of a chat."""

import datetime
from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

from ..chats.access import Action
from ..chats.audience import Member, Watcher
from ..chats.commands import Append, SendRequest, read_messages
from ..chats.serialization import decode_messages
from ..chats.store import Chat
from ..engine.context import User
from ..engine.limits import Limits
from ..engine.writer import StreamWriter
from ..protocol import codec
from ..protocol.codec import Json, JsonObject
from ..protocol.content import Data
from ..protocol.errors import Deleted, Forbidden, UsageError
from ..protocol.messages import Message
from ..protocol.raw import freeze_transient
from .node import DEFAULT_AGENT, shutting_down
from .open_chat import OpenChat
from .replies import retell
from .started import StartedRun
from .stopping import stop_runs
from .submit import Submission
from .supervisor import Supervisor

_RESUMABLE_AFTER_END = 10


class Orchestrator:
    """This is `runtime.chats`. Each method checks access, and raises a `Refusal` to say no.

    On one node, the requests for a chat take effect in the order of the calls.
    """

    def __init__(self, supervisor: Supervisor) -> None:
        self._node = supervisor.node
        self._supervisor = supervisor
        self._registry = supervisor.registry
        self._worker = supervisor.worker

    @property
    def limits(self) -> Limits:
        """The limits in force."""
        return self._node.limits

    @property
    def has_named_agents(self) -> bool:
        """Whether a request can choose among agents."""
        return [*self._node.agents] != [DEFAULT_AGENT]

    @property
    def is_alive(self) -> bool:
        """Whether the runtime's own tasks are running."""
        return self._supervisor.is_alive

    @contextmanager
    def send(self, request: SendRequest, user: User, writer: StreamWriter) -> Generator[Submission]:
        """Submit a request, and write its answer to `writer` for the length of the block.

        Await `accepted()` on the result. Leaving the block stops nothing.
        """
        with self._registry.hold(request.chat_id) as open_chat:
            submission = self._submit(open_chat, request, user, writer)
            del request  # It holds the client's copy of the whole chat.
            try:
                yield submission
            finally:
                submission.detach()

    async def start(
        self,
        chat_id: str,
        message: str | Message,
        *,
        user: User,
        body: Mapping[str, Json] | None = None,
        agent: str | None = None,
        at: datetime.datetime | None = None,
    ) -> StartedRun:
        """Add a user's message to a chat and have it answered, with no client. Return once stored.

        It waits behind a live run and never interrupts one. With `at`, it joins the chat then.
        """
        _check_type("chat_id", chat_id, str)
        _check_type("message", message, str, Message)
        _check_type("user", user, User)
        _check_type("body", body or {}, Mapping)
        if at is not None:
            _check_type("at", at, datetime.datetime)
        if not (0 < len(chat_id) <= 256 and chat_id.isprintable()):
            raise UsageError("A chat's id is 1 to 256 characters, with no control characters.")
        message = Message.user(message) if isinstance(message, str) else message
        command = Append(await read_messages([message.to_wire()]))
        copied: JsonObject = codec.plain(dict(body or {}))
        request = SendRequest(chat_id, command, body=copied, agent=agent, when_busy="queue")
        with self._registry.hold(chat_id) as open_chat:
            due_at = max(int(at.timestamp() * 1000), 1) if at else 0
            submission = self._submit(open_chat, request, user, None, due_at)
        await submission.accepted()
        return StartedRun(submission.run_id, chat_id, user, message.id, self._node, self._registry)

    @asynccontextmanager
    async def resume(self, chat_id: str, user: User, writer: StreamWriter) -> AsyncGenerator[bool]:
        """Replay and follow the run that is live or has just ended. Yields whether there is one."""
        with self._registry.hold(chat_id) as open_chat, ExitStack() as following:
            async with open_chat.lock.ticket():
                is_found = await self._follow(open_chat, user, writer, following)
            yield is_found

    @asynccontextmanager
    async def join(
        self, chat_id: str, user: User, watcher: Watcher, name: str | None = None
    ) -> AsyncGenerator[None]:
        """Show a watcher the chat's history, who is present, and every run, during the block."""
        member = Member(watcher, user, user.name or name or user.id)
        with self._registry.hold(chat_id) as open_chat:
            watch = open_chat.watch
            try:
                async with open_chat.lock.ticket():
                    open_chat.relay.listen(lines=True)
                    chat = await self._read(open_chat, user)
                    if self._node.is_closing:
                        raise shutting_down()
                    await watch.join(member, chat)
                del chat
                yield
            finally:
                watch.audience.remove(member)

    async def stop(self, chat_id: str, user: User) -> bool:
        """Stop the chat's run and wait until it is saved. Return whether there was one.

        The user's own queued messages are kept, each with an empty answer.
        """
        with self._registry.hold(chat_id) as open_chat:
            return await stop_runs(self._node, self._worker, open_chat, user, "stop")

    async def history(self, chat_id: str, user: User) -> list[bytes]:
        """Return the JSON of each of the chat's UI messages, without the answer being written."""
        with self._registry.hold(chat_id) as open_chat:
            async with open_chat.lock.ticket():
                chat = await self._read(open_chat, user)
                unfinished = (live := open_chat.live_run(chat)) and live.message_id
        return [message.body for message in chat.messages if message.id != unfinished]

    async def list_chats(self, user: User, limit: int, cursor: str | None) -> JsonObject:
        """Return a page of the chats that the user created, newest first, and the next cursor."""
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
        """Erase a chat, ending its runs. Its id cannot be used again."""
        store = self._node.store
        with self._registry.hold(chat_id) as open_chat:
            await stop_runs(self._node, self._worker, open_chat, user, "delete")
            async with open_chat.lock.ticket():
                # The chat may have been created in the meantime, by another user.
                chat = await store.load(chat_id, messages=False)
                await self._node.require(user, "delete", chat_id, chat.owner)
                await store.delete(chat_id)
                if chat.version:
                    open_chat.dismiss_viewers(Deleted())
                    open_chat.announce_change()

    def broadcast(self, chat_id: str, data: Data) -> None:
        """Show transient data to all who have joined a chat, on any node."""
        data = freeze_transient(data)
        with self._registry.hold(chat_id) as open_chat:
            open_chat.watch.audience.broadcast(data)
            open_chat.relay.send("broadcast", lines=[data.json])

    async def readiness(self) -> dict[str, bool]:
        """Say whether the node takes sends, its store takes writes, and its bus answers."""
        node = self._node
        is_accepting = self.is_alive and not node.is_closing
        checks = {"accepting": is_accepting, "store": await self._supervisor.store_works()}
        return checks | ({"bus": node.bus.is_connected} if node.bus else {})

    async def shut_down(self, grace: float | None = None, *, hand_over: bool = True) -> None:
        """Refuse new sends, give the runs `grace` seconds, and tell every viewer.

        Durable runs are left for another node or the next start, unless `hand_over` is False. The
        others are saved as interrupted.
        """
        grace = self.limits.shutdown_grace if grace is None else grace
        await self._supervisor.shut_down(grace, hand_over=hand_over)

    def _submit(
        self,
        open_chat: OpenChat,
        request: SendRequest,
        user: User,
        writer: StreamWriter | None,
        due_at: int = 0,
    ) -> Submission:
        node, flusher = self._node, self._supervisor.flusher
        if node.is_closing:
            raise shutting_down()
        node.quotas.check_runs(user)
        submission = Submission(node, self._worker, flusher, open_chat, user, writer)
        # These are taken now and given up by the task, since the sender may leave before it starts.
        held, ticket = ExitStack(), open_chat.lock.ticket()
        held.enter_context(self._registry.hold(open_chat.id))
        held.enter_context(node.quotas.hold(user.id))
        held.enter_context(self._worker.busy)

        async def submit() -> None:
            with held:
                await submission.submit(request, ticket, due_at)

        node.spawn(submit)
        return submission

    async def _may_read(self, user: User, chat_id: str) -> bool:
        with suppress(Forbidden):
            await self._node.require(user, "read", chat_id, user.id)
            return True
        return False

    async def _load_for(
        self, open_chat: OpenChat, user: User, action: Action, *, messages: bool
    ) -> Chat:
        chat = await self._worker.load(open_chat, messages=messages)
        await self._node.require(user, action, chat.id, chat.owner)
        return chat

    async def _read(self, open_chat: OpenChat, user: User) -> Chat:
        if (chat := await self._load_for(open_chat, user, "read", messages=True)).deleted:
            raise Deleted
        return chat

    async def _follow(
        self, open_chat: OpenChat, user: User, writer: StreamWriter, following: ExitStack
    ) -> bool:
        if (local := open_chat.local_run) and not local.saved.is_set():
            await self._node.require(user, "read", open_chat.id, local.owner)
            run = local.run
        elif self._node.is_closing and not local:
            raise shutting_down()
        else:
            chat = await self._load_for(open_chat, user, "read", messages=False)
            if not chat.live_run and chat.run and chat.run.idle_seconds <= _RESUMABLE_AFTER_END:
                chat = await self._node.store.load(open_chat.id)
            if (run := open_chat.live_run(chat)) is None:
                for last in await decode_messages(chat.messages[-1:]):
                    for chunk in retell(last):
                        writer.write(chunk)
                return bool(chat.messages)
        subscription = following.enter_context(open_chat.subscribe(run.id))
        following.callback(subscription.remove, [writer])
        subscription.add([writer], "reader")
        return True


def _check_type(name: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or a ".join(kind.__name__ for kind in kinds)
        raise UsageError(f"{name} is a {wanted}, not {type(value).__name__}.")
