"""A run while it executes on this node, under one lease.

It joins the engine's `Run` to the journal and the subscription, and leaves in one of three ways:
the run ends and is saved, it is handed over, or its lease is lost to another node.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import anyio
import attrs

from ..chats.serialization import encode_message
from ..chats.store import Finished, Verdict
from ..engine.endings import Outcome
from ..engine.log import report
from ..engine.metrics import FirstToken
from ..engine.recorder import Recorder, Superseded
from ..engine.recovery import can_continue, is_durable
from ..engine.run import Run
from ..protocol.chunks import Chunk, Delta, Ending
from ..protocol.codec import Json
from ..protocol.content import Data
from ..protocol.errors import Refusal, Restarted, Unavailable
from ..protocol.messages import Message, ReasoningPart, StepStartPart, TextPart
from .flusher import Flusher
from .jobs import Job
from .journal import Journal
from .node import Node
from .open_chat import OpenChat
from .record import Lease
from .run_files import RunFiles

_DATABASE_RESTART = 5
"""A database server restarts or fails over within this many seconds. Answers outlast that."""
_RETRY_PAUSE = 0.2
_TIME_FOR_ENDING = 0.005


class Execution(Recorder):
    """The engine's writer and recorder for one run. Making one starts the run.

    `on_done` is called last, and is told whether the chat has more for a worker to do.
    """

    def __init__(
        self,
        node: Node,
        open_chat: OpenChat,
        flusher: Flusher,
        job: Job,
        on_done: Callable[["Execution", bool], None],
    ) -> None:
        self.run, self.chat = job.run, job.chat
        self.can_move = is_durable(job.handler) and node.can_rebuild(job.turn.user)
        """Whether another node could go on with it."""
        self.last_watched = anyio.current_time()
        self.outcome: Outcome | None = None
        """How the run ended, if it ended on this node."""
        self.answer_weight = 0
        """The weight of the answer, once the run has ended."""
        self.saved = anyio.Event()
        """Set once the store has its answer, or will not get it soon."""
        publish = functools.partial(_publish, open_chat, job.lease) if node.bus else None
        self.journal = Journal(
            job.lease, job.stored_base, publish, flusher.publish_soon, only_ends=job.base.only_ends
        )
        self._node = node
        self._open_chat = open_chat
        self._flusher = flusher
        self._on_done = on_done
        self._stored_answer = attrs.evolve(job.stored_base, body=b"", notes=b"")
        self._is_regeneration = bool(job.stored_base.version) and not job.turn.is_continuation
        self._finished: Finished | None = None
        self._account = node.ledger.account(job.turn, job.base.message.id, job.run.agent)
        engine = Run(
            job.handler,
            job.turn,
            job.base.message,
            self,
            hooks=node.options,
            limits=node.limits,
            resources=node.resources,
            recorder=self,
            storage=RunFiles(node.files, job.turn.chat_id, job.turn.user),
            account=self._account,
        )
        self._engine: Run | None = engine
        """`None` once the run has left this node."""
        self._first_token = FirstToken(engine.name, is_resumed=job.turn.is_resumed)
        self._hosting = ExitStack()
        self._hosting.enter_context(node.quotas.hold(job.run.user_id, job.chat_size))
        self._subscription = self._hosting.enter_context(open_chat.hosting(self))
        flusher.add(self)
        node.spawn(self._execute, engine)
        open_chat.relay.send("changed")
        self._subscription.begin(job.base, job.lease.fence, engine.replay)

    def receive(self, entry: Verdict) -> None:
        """Act on an inbox entry, or on the loss of the lease."""
        if self._engine is None:
            return
        if entry == "stop":
            self._engine.stop()
        elif entry == "steer":
            self._engine.steer()
        elif self._engine.suspend():
            self._leave_to_successor()

    def fail(self, refusal: Refusal) -> None:
        """End the run as failed."""
        if self._engine:
            self._engine.stop("failed", refusal)

    def interrupt(self) -> None:
        """End the run as interrupted."""
        if self._engine:
            self._engine.stop("interrupted")

    def hand_over(self, *, finishes_step: bool) -> None:
        """Let another node go on with the run, from now or from the end of its step."""
        if self._engine and finishes_step:
            self._engine.wind_down()
        elif self._engine and self._engine.suspend():
            self._node.spawn(self._release)

    def write(self, chunk: Chunk) -> None:
        self.journal.write(chunk)
        self._subscription.write(chunk)
        if not isinstance(chunk, Delta):
            self._first_token.see(chunk)
            if isinstance(chunk, Ending):
                self._end()

    def write_transient(self, data: Data) -> None:
        self.journal.write_transient(data)
        self._subscription.write(data)

    def note(self, key: str, value: Json) -> None:
        self.journal.note(key, value)

    def drop_note(self, key: str) -> None:
        self.journal.note(key)

    async def commit(self) -> None:
        await self._flusher.commit(self)

    async def save(self, message: Message, last_chunks: Sequence[Chunk]) -> None:
        patience = _DATABASE_RESTART if self._node.store.is_shared else 0
        deadline = anyio.current_time() + patience
        while not self._finished:
            try:
                await self._finish(message, last_chunks)
            except Unavailable:
                if anyio.current_time() >= deadline:
                    raise
                await anyio.sleep(_RETRY_PAUSE)
        if self._finished == "lost":
            self._leave_to_successor()
            raise Superseded

    async def _finish(self, message: Message, last_chunks: Sequence[Chunk] = ()) -> None:
        request_body = self._stored_answer.request_body if can_continue(message) else b""
        stored = self._stored_answer.with_content(await encode_message(message, request_body))
        self.answer_weight = stored.weight
        entries, pauses = self.journal.last_entries(last_chunks), _is_paused(message)
        lease, discards = self.journal.lease, self._is_regeneration and _came_to_nothing(message)
        store, calls = self._node.store, self._account.unsaved()
        self._finished = await store.finish(lease, stored, entries, pauses, discards, calls.reports)
        calls.confirm()
        self._flusher.remove(self)
        self.saved.set()

    async def _execute(self, engine: Run) -> None:
        try:
            if self.journal.lease.fence > 1:
                # The attempt is stored first, so that it counts even if the process crashes.
                await self._checkpoint()
            await engine.execute(self.run.id)
        finally:
            # This does nothing if the run has ended. Otherwise it was suspended or never began.
            await self._release()
        # Freeing a long chat's messages takes milliseconds, so the ending is sent before that.
        await anyio.sleep(_TIME_FOR_ENDING)

    async def _checkpoint(self) -> None:
        journal = self.journal
        verdicts = await self._node.store.checkpoint([journal.lease], journal.unconfirmed())
        if verdict := verdicts.get(self.run.id):
            self.receive(verdict)

    def _end(self) -> None:
        self.journal.cut()
        result = self._engine and self._engine.result
        self.outcome = result and result.outcome
        self._leave()
        if self._finished:
            self._done(has_more=self._finished == "queued")
        elif result:
            self._node.spawn(self._save_later, result.message)

    async def _save_later(self, message: Message) -> None:
        """Save an answer that ended while the store was failing."""
        has_reported = False
        while not self._finished:
            is_last_try = self._node.is_closing
            try:
                await self._finish(message)
            except Exception as error:
                if not (has_reported or isinstance(error, Unavailable)):
                    has_reported = bool(report("saving a run failed", error, run=self.run.id))
                if is_last_try:
                    break
                await anyio.sleep(_RETRY_PAUSE)
        self._done(has_more=self._finished != "idle")

    async def _release(self) -> None:
        """Store the rest of the journal and give the lease up. Viewers are then told to resume."""
        if self._engine is None:
            return
        self._engine = None
        try:
            await self._checkpoint()
            await self._node.store.release([self.journal.lease])
        finally:
            self._subscription.reply(Restarted())
            self._leave()
            self._done(has_more=True)

    def _leave_to_successor(self) -> None:
        self._leave()
        self._done(has_more=False)

    def _leave(self) -> None:
        self._engine = None
        self._flusher.remove(self)
        self._hosting.close()
        self.saved.set()

    def _done(self, *, has_more: bool) -> None:
        self._open_chat.announce_change()
        self._on_done(self, has_more)


def _is_paused(message: Message) -> bool:
    return message.metadata.get("outcome") == "paused"


def _came_to_nothing(message: Message) -> bool:
    return message.metadata.get("outcome") in ("failed", "interrupted") and all(
        isinstance(part, StepStartPart)
        or (isinstance(part, TextPart | ReasoningPart) and not part.text.strip())
        for part in message.parts
    )


def _publish(open_chat: OpenChat, lease: Lease, start: int, lines: list[bytes]) -> None:
    open_chat.relay.send("lines", lease.run_id, lease.fence, start, lines=lines)
