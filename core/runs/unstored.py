"""A run that has no stored chat. It lives on this node alone, and nobody can come back to it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress

import anyio
import attrs

from ..chats.store import Store
from ..engine.context import Handler
from ..engine.endings import Outcome
from ..engine.hooks import Hooks, RunResult
from ..engine.limits import Limits
from ..engine.metrics import FirstToken
from ..engine.questions import ASK_USER
from ..engine.recorder import Recorder
from ..engine.run import Run, first_draft
from ..engine.turn import Turn
from ..engine.writer import StreamWriter
from ..protocol.chunks import Chunk, Delta, Ending, MessageMetadata
from ..protocol.content import Data
from ..protocol.errors import TooMany, Unavailable
from ..protocol.messages import Message
from ..protocol.ordered_ids import new_ordered_id
from ..protocol.reducer import Reducer
from ..protocol.tool_chunks import ToolApprovalResponse, ToolOutputError
from ..protocol.usage import Usage
from .ledger import RunAccount
from .node import Node

_NO_APPROVAL = "This client has no way to ask for approval."
_NO_ANSWER = "This client cannot answer that call. Go on without it."


@attrs.define
class _UsageRecorder(Recorder):
    """Stores a run's model calls before its ending, and nothing else."""

    _store: Store
    _account: RunAccount

    async def save(self, message: Message, last_chunks: Sequence[Chunk]) -> None:
        # The answer stands even if the store is out. The flusher then stores the calls later.
        with suppress(Unavailable):
            await self._account.unsaved().save(self._store)


class UnstoredRun:
    """Executes a handler into one stream, and declines each pause that the caller cannot answer.

    The handler then runs again over its checkpoints, as after any pause. The run ends as `paused`
    only to wait for tools that the turn's front end has declared.
    """

    def __init__(
        self,
        node: Node,
        handler: Handler,
        turn: Turn,
        writer: StreamWriter | None,
        *,
        hooks: Hooks,
        limits: Limits,
        account: RunAccount,
    ) -> None:
        self.held = ExitStack()
        """What the run holds until its ending, such as its place in the quotas."""
        self._node = node
        self._handler = handler
        self._turn = turn
        self._writer = writer
        self._hooks = hooks
        self._limits = limits
        self._account = account
        self._usage = Usage()
        self._engine: Run | None = None
        self._stopped_as: Outcome | None = None
        self._result: RunResult | None = None
        self._ended = anyio.Event()
        self.held.callback(self._ended.set)
        self._pauses = 0
        self._next: Run | None = self._new_engine(turn)
        """The handler's next pass, if it has one."""
        self._first_token = FirstToken(self._next.name)

    async def result(self) -> RunResult:
        """Wait for the ending. Cancelling this stops the run."""
        try:
            await self._ended.wait()
        finally:
            self._writer = None
            self.stop()
        assert self._result, "nothing suspends this run"
        return self._result

    def stop(self, outcome: Outcome = "stopped") -> None:
        """End the run, unless it has ended."""
        self._stopped_as = self._stopped_as or outcome
        for engine in filter(None, (self._engine, self._next)):
            engine.stop(outcome)

    async def execute(self) -> None:
        """Run to the end. Give this a task of the node's, since a tool may outlast its run."""
        run_id = new_ordered_id()
        with self.held:
            while engine := self._next:
                self._engine, self._next = engine, None
                start = engine.start
                try:
                    self.write(MessageMetadata(start.message_metadata) if self._pauses else start)
                except Exception as error:
                    engine.stop("failed", error)
                await engine.execute(run_id)
        self._engine = None

    def write(self, chunk: Chunk) -> None:
        if not isinstance(chunk, Delta):
            self._first_token.see(chunk)
            if isinstance(chunk, Ending):
                self._end_pass(chunk)
                return
        if self._writer is not None:
            self._writer.write(chunk)

    def write_transient(self, data: Data) -> None:
        if self._writer is not None:
            self._writer.write_transient(data)

    def _new_engine(self, turn: Turn) -> Run:
        return Run(
            self._handler,
            turn,
            first_draft(turn, self._hooks),
            self,
            hooks=self._hooks,
            limits=self._limits,
            resources=self._node.resources,
            recorder=_UsageRecorder(self._node.store, self._account),
            account=self._account,
        )

    def _end_pass(self, ending: Ending) -> None:
        """Decline what cannot be answered. Then prepare another pass, or pass the ending on."""
        result = self._engine and self._engine.result
        assert result
        self._usage += result.usage
        reducer = Reducer(result.message)
        chunks = [chunk.frozen() for chunk in self._declines(result)]
        for chunk in chunks:
            reducer.apply(chunk)
        message = reducer.message
        if chunks and not reducer.waiting:
            self._go_on(attrs.evolve(self._turn, continues=message))
        else:
            chunks.append(ending)
            self._result = attrs.evolve(
                result, message=message, messages=[*self._turn.messages, message], usage=self._usage
            )
            self.held.close()
        for chunk in chunks:
            if self._writer is not None:
                self._writer.write(chunk)

    def _go_on(self, turn: Turn) -> None:
        self._pauses += 1
        self._next = engine = self._new_engine(turn)
        if self._stopped_as:
            engine.stop(self._stopped_as)
        elif self._pauses > self._limits.declined_pauses:
            limit = self._limits.describe("declined_pauses")
            engine.stop("failed", TooMany(f"The agent's requests to the user are past {limit}."))

    def _declines(self, result: RunResult) -> Iterator[Chunk]:
        declared = {tool.name for tool in self._turn.front_end.tools} - {ASK_USER}
        for call in result.message.tool_calls:
            if call.is_waiting and call.approval:
                yield ToolApprovalResponse(call.approval.id, False, _NO_APPROVAL)
            elif call.is_waiting and call.tool_name not in declared:
                yield ToolOutputError(call.tool_call_id, _NO_ANSWER, dynamic=call.dynamic or None)
