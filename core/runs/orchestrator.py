"""Everything that a transport, or the app itself, can ask of a chat."""

import datetime
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager

from ..agents.tools import Toolset
from ..chats.attachments import Attachments
from ..chats.authors import written_by
from ..chats.chat import Span
from ..chats.commands import Append, Post, SendRequest, read_messages
from ..chats.serialization import decode_messages
from ..engine.limits import Limits
from ..engine.turn import User
from ..engine.writer import StreamWriter
from ..protocol import codec
from ..protocol.codec import Json, JsonObject
from ..protocol.content import Data
from ..protocol.errors import Deleted, UsageError
from ..protocol.messages import Message
from ..protocol.raw import freeze_transient
from .arguments import check_chat_id, check_type
from .data_rights import DataRights
from .file_access import FileAccess
from .history import History
from .importing import Importing
from .listing import Listing
from .node import DEFAULT_AGENT, shutting_down
from .open_chat import OpenChat
from .replies import retell
from .running import Running
from .started import StartedRun
from .stopping import stop_runs
from .submit import Submission

_RESUMABLE_AFTER_END = 10


class Orchestrator(History, Listing, Importing, DataRights, FileAccess, Running):
    """This is `runtime.chats`. A method that takes a `User` checks access, or raises a `Refusal`.

    One that takes a user's id checks nothing, and neither do `create` and `import_chat`.
    On one node, the requests for a chat take effect in the order of the calls.
    """

    @property
    def limits(self) -> Limits:
        """The limits in force."""
        return self._node.limits

    @property
    def agent_names(self) -> list[str]:
        """The agents' names. The first is the one that a new chat gets unless it names another."""
        return sorted(self._node.agents, key=lambda name: name != DEFAULT_AGENT)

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

    @contextmanager
    def lend_toolsets(
        self, chat_id: str, user: User, toolsets: Sequence[Toolset]
    ) -> Generator[None]:
        """Give toolsets to each run that this node starts for a user in a chat during the block.

        Agents get them as a front end's tools, so they never replace an agent's own.
        """
        key, lent = (chat_id, user.id), self._node.lent_toolsets
        lent.setdefault(key, []).extend(toolsets := list(toolsets))
        try:
            yield
        finally:
            for toolset in toolsets:
                lent[key].remove(toolset)
            if not lent.get(key):
                lent.pop(key, None)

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
        The handler gets `body` as `ctx.body`, and `agent` picks the agent of a new chat. A
        `Message` whose id is already stored or scheduled starts nothing new.
        """
        check_chat_id(chat_id)
        check_type("message", message, str, Message)
        check_type("user", user, User)
        check_type("body", body or {}, Mapping)
        if at is not None:
            check_type("at", at, datetime.datetime)
        message = Message.user(message) if isinstance(message, str) else message
        command = Append(await read_messages([message.to_wire()]))
        copied: JsonObject = codec.plain(dict(body or {}))
        request = SendRequest(chat_id, command, body=copied, agent=agent, when_busy="queue")
        with self._registry.hold(chat_id) as open_chat:
            due_at = max(int(at.timestamp() * 1000), 1) if at else 0
            submission = self._submit(open_chat, request, user, None, due_at)
        await submission.accepted()
        return StartedRun(submission.run_id, chat_id, user, message.id, self._node, self._registry)

    async def post(
        self,
        chat_id: str,
        message: str | Message,
        *,
        user: User,
        body: Mapping[str, Json] | None = None,
    ) -> Message:
        """Add a message to a chat at once, and return it. It starts and stops nothing.

        It may be a user's or an assistant's. Posting it again changes nothing. `body` is for
        `before_send`, and is not stored.
        """
        check_chat_id(chat_id)
        check_type("message", message, str, Message)
        check_type("user", user, User)
        message = Message.user(message) if isinstance(message, str) else message
        if message.role not in ("user", "assistant"):
            raise UsageError(f"A post's role is user or assistant, not {message.role}.")
        (message,) = await read_messages([message.to_wire()])
        if not all(call.is_settled for call in message.tool_calls):
            raise UsageError("Nothing answers a post, so each of its tool calls needs a result.")
        request = SendRequest(chat_id, Post(message), body=body or {})
        with self._registry.hold(chat_id) as open_chat:
            submission = self._submit(open_chat, request, user, None)
        await submission.accepted()
        # Its files are stored by now, so this only looks their links up.
        return written_by(user, await Attachments(self._node.files, chat_id, user).take(message))

    @asynccontextmanager
    async def resume(self, chat_id: str, user: User, writer: StreamWriter) -> AsyncGenerator[bool]:
        """Replay and follow the run that is live or has just ended. Yields whether there is one."""
        with self._registry.hold(chat_id) as open_chat, ExitStack() as following:
            async with open_chat.lock.ticket():
                is_found = await self._follow(open_chat, user, writer, following)
            yield is_found

    async def stop(self, chat_id: str, user: User, *, turn: str | None = None) -> bool:
        """Stop the chat's run and wait until it is saved. Return whether there was one.

        The user's own queued messages are kept, each with an empty answer. With `turn`, the id of
        a user's message, only the answer to that is stopped, so a late stop spares what came after.
        """
        with self._registry.hold(chat_id) as open_chat:
            return await stop_runs(self._node, self._worker, open_chat, user, "stop", turn)

    async def delete(self, chat_id: str, user: User) -> None:
        """Erase a chat, ending its runs. Its id cannot be used again."""
        store = self._node.store
        with self._registry.hold(chat_id) as open_chat:
            await stop_runs(self._node, self._worker, open_chat, user, "delete")
            async with open_chat.lock.ticket():
                # The chat may have been created in the meantime, by another user.
                chat = await self._node.load_for(chat_id, user, "delete")
                await store.delete(chat_id)
                if chat.version:
                    open_chat.dismiss_viewers(Deleted())
                    open_chat.announce_change()
        await self._node.files.empty_trash()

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

    async def _follow(
        self, open_chat: OpenChat, user: User, writer: StreamWriter, following: ExitStack
    ) -> bool:
        if (local := open_chat.local_run) and not local.saved.is_set():
            await open_chat.require(user, "read")
            run = local.run
        elif self._node.is_closing and not local:
            raise shutting_down()
        else:
            chat = await self._worker.load(open_chat, user, "read")
            if not chat.live_run and chat.run and chat.run.idle_seconds <= _RESUMABLE_AFTER_END:
                chat = await self._node.store.load(open_chat.id, Span(last=1))
            if (run := open_chat.live_run(chat)) is None:
                # A client would show an answer twice if it holds that and a later post.
                answers = [m for m in chat.messages if chat.run and m.id == chat.run.message_id]
                for answer in await decode_messages(answers):
                    for chunk in retell(answer):
                        writer.write(chunk)
                return bool(answers)
        subscription = following.enter_context(open_chat.subscribe(run.id))
        following.callback(subscription.remove, [writer])
        subscription.add([writer], "reader")
        return True
