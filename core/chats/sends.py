"""Takes a send from its arrival, through its chat's queue, to the end of its run."""

import functools
import time
from contextlib import suppress

import anyio
import attrs

from ..engine.context import User
from ..engine.log import as_refusal
from ..engine.run import Run
from ..engine.writer import StreamWriter
from ..protocol.chunks import Chunk, Finish, FinishStep, MessageMetadata, Start, StartStep
from ..protocol.content import Data
from ..protocol.errors import Conflict, Refusal, TooMany
from ..protocol.messages import Message, StepStartPart
from ..runs.feed import Feed, refuse, retell
from ..runs.journal import Journal
from .admission import Continuation, NewTurn, Repeat, SendRequest, admit
from .changes import history_after, prepare
from .node import Node, shutting_down
from .relay import Stop
from .room import Room
from .store import Change, Chat, Lease, RunInfo, StoredMessage
from .upkeep import OwnedRun


class Send:
    """One request to add to a chat. It goes on whether or not its sender stays.

    It is in `queue`, the chat's pending sends, from now until its run begins or it is refused.
    """

    def __init__(
        self, node: Node, room: Room, queue: "list[Send]", user: User, writer: StreamWriter
    ) -> None:
        queue.append(self)
        self.user = user
        self.answered = anyio.Event()
        """Set once its run has begun, or it is queued or refused."""
        self.stop_at_once = False
        """Set when a stop overtakes the send. Its message is kept, with an empty answer."""
        self.arrived = time.time()
        self.waits_for: str | None = None
        """The id of the run that it last found in its way."""
        self._node = node
        self._room = room
        self._writer: StreamWriter | None = writer
        self._queue = queue
        self._refusal: Refusal | None = None
        self._abandoned = False
        self._run_id: str | None = None

    async def accepted(self) -> None:
        """Return once the run has begun or the send is queued, or raise its `Refusal`.

        A later refusal goes to the writer.
        """
        await self.answered.wait()
        if self._refusal:
            raise self._refusal

    def detach(self) -> None:
        """Write no more to the sender."""
        if self._writer:
            self._room.detach(self._writer)
            self._writer = None

    def abandon(self) -> None:
        """Detach, and stop the run if nobody else is watching it and the user may stop it."""
        self._abandoned = True
        self.detach()
        self._node.tasks.start_soon(self._stop_if_alone)

    async def serve(self, request: SendRequest) -> None:
        """Do all that the request leads to."""
        owned = None
        try:
            owned = await self._wait_for_turn(request)
        except Exception as error:
            refusal = as_refusal(error)
            if not self.answered.is_set():
                self._refusal = refusal
            elif self._writer:
                refuse(self._writer, refusal)
        finally:
            self._queue.remove(self)
            self.answered.set()
            self._room.changed.fire()
        del request  # It holds the client's copy of the whole chat.
        if owned:
            try:
                await owned.run.execute(owned.journal.lease.run_id)
            finally:
                if owned.run.result:
                    owned.journal.end(owned.run.result.message)

    async def _stop_if_alone(self) -> None:
        room = self._room
        if owned := self._node.upkeep.runs.get(self._run_id or ""):
            with suppress(Refusal):
                await self._node.require(self.user, "stop", room.chat_id, room.owner)
                if not room.is_watched:
                    owned.run.stop()

    async def _wait_for_turn(self, request: SendRequest) -> OwnedRun | None:
        node, room = self._node, self._room
        while True:
            async with room.lock:
                if node.is_closing:
                    raise shutting_down()
                changed = room.changed.next()
                chat = await room.sync_for(self.user, "write")
                plan = admit(chat, request, self.user.id)
                live = room.feed.run if room.feed else chat.live_run
                if isinstance(plan, Repeat):
                    return self._repeat(chat, plan)
                if live and live.id in node.upkeep.unfinished:
                    await node.upkeep.finish(live.id)
                    continue
                if live is None and self._queue[0] is self:
                    with suppress(_Stale), anyio.CancelScope(shield=True):
                        return await self._begin(chat, plan, request)
                    continue
                await self._stand_in_line(live, plan)
            await room.until_changed(changed, chat)

    async def _stand_in_line(self, live: RunInfo | None, plan: NewTurn | Continuation) -> None:
        limits, on_busy = self._node.limits, self._node.options.get("on_busy", "interrupt")
        if on_busy == "refuse":
            raise Conflict("The chat is busy with another answer.")
        is_own = live is not None and live.user == self.user.id
        interrupts = is_own and on_busy == "interrupt" and isinstance(plan, NewTurn)
        places = max(limits.queued_sends, 1) if interrupts else limits.queued_sends
        if not self.answered.is_set() and self._queue.index(self) >= places:
            raise TooMany(f"The chat is past {limits.describe('queued_sends')}.")
        if live:
            self.waits_for = live.id
            if interrupts:
                await self._room.request_stop(live)
            self.answered.set()

    def _repeat(self, chat: Chat, plan: Repeat) -> None:
        if self._writer is None:
            return
        feed = self._room.follow(chat)
        if feed and feed.run.message_id == plan.message_id:
            self._run_id = feed.run.id
            feed.attach([self._writer])
            self._room.report_presence()
        else:
            answer = next(message for message in chat.messages if message.id == plan.message_id)
            self._reply(retell(answer.decode()))

    def _reply(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            if self._writer:
                self._writer.write(chunk)

    async def _begin(
        self, chat: Chat, plan: NewTurn | Continuation, request: SendRequest
    ) -> OwnedRun | None:
        if isinstance(plan, Continuation) and not plan.runs:
            return await self._acknowledge(chat, plan.message)
        node, room = self._node, self._room
        turn, base, change = prepare(chat, plan, request, self.user, node.options)
        assert change.run
        await room.recheck_members(chat.owner or self.user.id)
        await self._commit(change)
        room.owner = chat.owner or self.user.id
        self._run_id = change.run.id

        publish = functools.partial(_publish, room, change.run.id) if node.bus else None
        journal = Journal(node.store, Lease(chat.id, change.run.id, room.version), publish)
        feed = room.open_feed(change.run)
        run = Run(
            node.handler,
            turn,
            base,
            _Tee(journal, feed),
            hooks=node.options,
            limits=node.limits,
            resources=node.resources,
            recorder=journal,
        )
        feed.catch_up = run.replay
        feed.attach([self._writer] if self._writer else [], [run.start])
        feed.attach(room.show(history_after(chat, change)))
        owned = OwnedRun(run, journal, lambda: room.is_watched)
        node.upkeep.add(owned)
        if self.stop_at_once:
            run.stop()
        elif self._abandoned:
            await self._stop_if_alone()
        if node.is_closing:
            run.stop("interrupted")
        return owned

    async def _commit(self, change: Change) -> None:
        self._room.relay.listen(lines=False)
        if not await self._node.store.commit(change):
            raise _Stale
        self._room.version = change.version + 1
        self._room.relay.send("changed")

    async def _acknowledge(self, chat: Chat, message: Message) -> None:
        """Store answers that do not yet, or no longer, give the handler anything to do."""
        is_paused = any(call.is_waiting for call in message.tool_calls)
        # An empty step keeps the client from resubmitting. In a pause it has to be able to.
        brake = [] if is_paused else [StartStep(), FinishStep(), MessageMetadata({})]
        if brake:
            message = attrs.evolve(message, parts=[*message.parts, StepStartPart()])
        revised = StoredMessage.of(message)
        await self._commit(
            Change(chat_id=chat.id, version=chat.version, owner=self.user.id, revised=revised)
        )
        self._room.show([*chat.messages[:-1], revised])
        self._reply([Start(message.id), *brake, Finish("tool-calls" if is_paused else "stop")])


def overtake(queue: list[Send], stop: Stop) -> None:
    """Apply a stop from another node to the sends that wait here.

    The run's id keeps a late message or a wrong clock from stopping a later turn.
    """
    for send in queue:
        if (send.waits_for, send.user.id) == (stop.run_id, stop.user) and send.arrived < stop.time:
            send.stop_at_once = True


class _Stale(Exception):
    """Another process changed the chat first."""


class _Tee:
    """Writes to the journal and the feed."""

    def __init__(self, journal: Journal, feed: Feed) -> None:
        self._journal = journal
        self._feed = feed

    def write(self, chunk: Chunk) -> None:
        self._journal.write(chunk)
        self._feed.write(chunk)

    def write_transient(self, data: Data) -> None:
        self._journal.write_transient(data)
        self._feed.write_transient(data)


def _publish(room: Room, run_id: str, position: int, lines: list[bytes]) -> None:
    room.relay.send("lines", run_id, position, lines=lines)
