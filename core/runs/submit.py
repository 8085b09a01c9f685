"""Takes a request to the store: as a run that starts at once, or as one that waits its turn."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress

import anyio
import attrs

from ..chats.access import ChatInfo
from ..chats.admission import NewPosts, NewTurn, Plan, Repeat, span_for_admission, without_answer
from ..chats.attachments import Attachments, Preview
from ..chats.changes import prepare_posts, title_of
from ..chats.chat import Change, Chat
from ..chats.commands import (
    Answer,
    Append,
    Command,
    Edit,
    SendRequest,
    encode_command,
    is_repeat,
    new_messages,
    repeat_key,
)
from ..chats.planning import plan_command
from ..chats.send_hooks import SendInfo
from ..engine.log import to_refusal
from ..engine.turn import User
from ..engine.writer import StreamWriter
from ..protocol import codec
from ..protocol.chunks import Chunk
from ..protocol.errors import BadRequest, Conflict, Refusal, TooMany, Unavailable
from ..protocol.ordered_ids import new_ordered_id
from . import inbox
from .flusher import Flusher
from .locks import Ticket
from .node import DEFAULT_AGENT, Node, shutting_down
from .open_chat import OpenChat
from .record import InboxEntry, Lease, RunRecord
from .replies import no_answer, retell_from
from .screening import screen
from .subscription import Subscription
from .worker import Worker

_INBOX_ENTRIES: dict[str, InboxEntry] = {"interrupt": "stop", "steer": "steer"}


class Submission:
    """One request to add to a chat. It is carried out whether or not its sender stays."""

    def __init__(
        self,
        node: Node,
        worker: Worker,
        flusher: Flusher,
        open_chat: OpenChat,
        user: User,
        writer: StreamWriter | None,
    ) -> None:
        self.run_id = new_ordered_id()
        """The run that answers the request."""
        self._node = node
        self._worker = worker
        self._flusher = flusher
        self._open_chat = open_chat
        self._user = user
        self._writers = [] if writer is None else [writer]
        self._is_background = writer is None
        self._subscription: Subscription | None = None
        self._subscribed = ExitStack()
        self._answered = anyio.Event()
        self._refusal: Refusal | None = None
        self._wants_answer: bool | None = None
        """What the app's hooks have said, once they have been asked."""
        self._chat = ChatInfo(open_chat.id, user.id)

    async def accepted(self) -> None:
        """Return once the command is stored, or raise its `Refusal`.

        A command that has to wait may still be refused in its turn. The writer gets that refusal.
        """
        await self._answered.wait()
        if self._refusal:
            raise _bare_copy(self._refusal)

    def detach(self) -> None:
        """Write no more to the sender."""
        self._unsubscribe()
        self._writers = []

    def abandon(self) -> None:
        """Detach, and stop the run if nobody else is watching it and the user may stop it."""
        self.detach()
        self._node.spawn(self._stop_if_unwatched, self._open_chat.lock.ticket())

    async def submit(self, request: SendRequest, ticket: Ticket, due_at: int = 0) -> None:
        """Store the command, when the requests that came before it have been handled."""
        try:
            async with ticket:
                while not await self._try(request, due_at):
                    pass
        except Exception as error:
            self._unsubscribe()
            self._refusal = _bare_copy(to_refusal(error))
        finally:
            self._answered.set()

    async def _try(self, request: SendRequest, due_at: int) -> bool:
        """Return False if the command is not done yet, as when the chat has changed meanwhile."""
        node, open_chat, user = self._node, self._open_chat, self._user
        if node.is_closing:
            raise shutting_down()
        span = span_for_admission(request.message_ids())
        chat = await self._worker.load(open_chat, user, "write", span)
        self._chat = chat.info if chat.owner else self._chat
        named_agent = request.agent and _agent_for(node, chat, request.agent)
        # Until `before_send` has taken the command, none of its files may be stored.
        is_preview = self._wants_answer is None and "before_send" in node.options
        files = (Preview if is_preview else Attachments)(node.files, chat.id, user)
        command = await request.command_for(chat, files)
        chat, plan = await plan_command(node.store, chat, command, user)
        if self._join_earlier(chat, command, plan):
            return True
        if self._wants_answer is None:
            self._wants_answer = await self._screen(request, command)
        if isinstance(files, Preview) and files.has_new_files:
            return False
        if isinstance(command, Append | Edit) and not self._wants_answer:
            command, plan = attrs.evolve(command, wants_answer=False), without_answer(plan)
        if isinstance(plan, NewPosts) and not (plan.hides or chat.unsaved_switch):
            return await self._post(chat, plan, named_agent)
        run = RunRecord(
            id=self.run_id,
            chat_id=chat.id,
            agent=named_agent or _agent_for(node, chat, None),
            user_id=user.id,
            user_name=user.name,
            user_has_data=user.data is not None,
            key=repeat_key(command),
            is_answer=isinstance(command, Answer),
            is_background=self._is_background,
            due_at=due_at,
        )
        self._subscribe(run.id, reads=False)
        ahead = [other for other in chat.queue if _goes_before(other, command)]
        if due_at or ahead or chat.live_run or chat.id in self._worker.executions:
            return await self._enqueue(request, chat, run, command, plan, len(ahead))
        node.quotas.check_memory(user, chat.size)
        return await self._worker.carry_out(open_chat, chat, run, plan, user, request.packed_body)

    def _join_earlier(self, chat: Chat, command: Command, plan: Plan) -> bool:
        """If the command is a repeat, follow the run that it started or replay its answer."""
        live = self._open_chat.live_run(chat)
        if not isinstance(plan, Repeat):
            key = repeat_key(command)
            alike = (run for run in chat.queue if run.key == key and not run.is_answer)
            if earlier := next((run for run in alike if is_repeat(command, run.command)), None):
                self._subscribe(earlier.id, reads=True)
            return earlier is not None
        if live and plan.message_id and live.message_id == plan.message_id:
            self._subscribe(live.id, reads=True, is_repeat=True)
        else:
            self._reply(retell_from(chat, plan.message_id))
        return True

    async def _screen(self, request: SendRequest, command: Command) -> bool:
        send = SendInfo(
            user=self._user,
            chat=self._chat,
            agent=request.agent or self._chat.agent or self._node.default_agent,
            command=command,
            messages=new_messages(command),
            body=request.body,
        )
        return await screen(self._node, send, is_background=self._is_background)

    async def _post(self, chat: Chat, plan: NewPosts, agent: str | None) -> bool:
        change = attrs.evolve(await prepare_posts(chat, plan, self._user.id), agent=agent)
        self._node.quotas.check_growth(chat, change)
        if is_stored := await self._open_chat.commit(change):
            self._reply(no_answer())
        return is_stored

    def _reply(self, chunks: Sequence[Chunk]) -> None:
        self._subscribe(self.run_id, reads=False)
        if self._subscription:
            self._subscription.reply(chunks)

    async def _enqueue(
        self,
        request: SendRequest,
        chat: Chat,
        run: RunRecord,
        command: Command,
        plan: Plan,
        ahead: int,
    ) -> bool:
        node, open_chat, user = self._node, self._open_chat, self._user
        entries = {} if run.due_at else self._check_queue(request, chat, plan, ahead)
        encoded, body = encode_command(command), codec.dumps(request.packed_body)
        if isinstance(command, Append):
            waiting = sum(len(other.command) + len(other.body) for other in chat.queue)
            node.quotas.check_chat_size(chat.size + waiting + len(encoded))
        is_reserved = not node.can_rebuild(user)
        queued = attrs.evolve(run, command=encoded, body=body, is_reserved=is_reserved)
        title = title_of(plan.added) if isinstance(plan, NewTurn) else ""
        change = attrs.evolve(Change.of_run(chat, queued), title=title, inbox=entries)
        if not await node.store.commit(change):
            return False
        if is_reserved:
            self._flusher.reserve(Lease(chat.id, run.id, 0), user)
        inbox.deliver(open_chat, entries)
        open_chat.read_journal(run.id)
        if not chat.live_run and not run.due_at:
            self._worker.wake(chat.id)
        return True

    def _check_queue(
        self, request: SendRequest, chat: Chat, plan: Plan, ahead: int
    ) -> dict[str, InboxEntry]:
        """Raise a `Refusal` unless the command may wait. Return what it tells its user's runs."""
        limits, user_id = self._node.limits, self._user.id
        when_busy = request.when_busy or self._node.options.get("on_busy", "interrupt")
        live = self._open_chat.live_run(chat)
        entries: dict[str, InboxEntry] = {}
        if live and when_busy == "refuse" and isinstance(plan, NewTurn):
            raise Conflict("The chat is busy with another answer.")
        if isinstance(plan, NewTurn) and (entry := _INBOX_ENTRIES.get(when_busy)):
            own_live = [live.id] if live and live.user_id == user_id else []
            entries = dict.fromkeys([*own_live, *inbox.waiting_messages_of(chat, user_id)], entry)
        if not live and all(run.state == "blocked" for run in chat.queue):
            # The limit is waived: this command is next, or it unblocks the queue by ending a pause.
            return entries
        # A message that takes the place of its user's run has room even if nothing may queue.
        if ahead >= (max(limits.queued_sends, 1) if entries else limits.queued_sends):
            raise TooMany(f"The chat is past {limits.describe('queued_sends')}.")
        return entries

    def _subscribe(self, run_id: str, *, reads: bool, is_repeat: bool = False) -> None:
        self._unsubscribe()
        self.run_id = run_id
        if self._writers:
            subscribing = self._open_chat.subscribe(run_id, reads=reads)
            self._subscription = self._subscribed.enter_context(subscribing)
            self._subscription.add(self._writers, "reader" if is_repeat else "sender")

    def _unsubscribe(self) -> None:
        if self._subscription:
            self._subscription.remove(self._writers)
            self._subscription = None
            self._subscribed.close()

    async def _stop_if_unwatched(self, ticket: Ticket) -> None:
        node, open_chat = self._node, self._open_chat
        async with ticket:
            local = open_chat.local_run
            if self._refusal is None:
                with suppress(Refusal):
                    await node.require(self._user, "stop", self._chat)
                    # The viewers of a run on another node are not all known here.
                    is_known = (local and local.run.id == self.run_id) or await self._is_waiting()
                    if is_known and not open_chat.is_watched(self.run_id):
                        await inbox.post(node.store, open_chat, {self.run_id: "stop"})

    async def _is_waiting(self) -> bool:
        chat = await self._node.store.load(self._open_chat.id)
        return any(run.id == self.run_id for run in chat.queue)


def _bare_copy(refusal: Refusal) -> Refusal:
    """Copy a refusal without its traceback, which would hold the request in a reference cycle."""
    copy = Exception.__new__(type(refusal), *refusal.args)
    vars(copy).update(vars(refusal))
    return copy


def _goes_before(waiting: RunRecord, command: Command) -> bool:
    """Whether a new command has to wait for this run.

    An `Answer` waits only for other answers. A run that a pause has blocked holds up only an
    `Append`, since the other commands act on the paused message or replace it.
    """
    if isinstance(command, Answer):
        return waiting.is_answer
    return waiting.state == "queued" or isinstance(command, Append)


def _agent_for(node: Node, chat: Chat, asked: str | None) -> str:
    """Return the name of the agent that answers. A chat keeps the one that it began with."""
    agents, kept = node.agents, chat.agent
    if asked is not None and asked not in agents:
        raise BadRequest(f"agent: there is no such agent. The agents are: {', '.join(agents)}.")
    if kept is None or (kept == DEFAULT_AGENT and kept not in agents):
        # The chat is new, or from before the app gave its agents names.
        return asked or node.default_agent
    if asked not in (None, kept):
        raise Conflict(f"agent: this chat belongs to {kept}. Start a new chat for another agent.")
    if kept not in agents:
        raise Unavailable(f"This server does not have the chat's agent, {kept}.")
    return kept
