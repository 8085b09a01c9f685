"""One completion, from its request to its last byte. It ends when its caller leaves."""

from collections.abc import Callable

import anyio

from ....core.engine.log import as_refusal
from ....core.engine.tasks import background
from ....core.protocol.chunks import (
    Chunk,
    Delta,
    FinishStep,
    MessageMetadata,
    Start,
    StartStep,
    TextDelta,
)
from ....core.protocol.chunks import Ending as EndingChunk
from ....core.protocol.content import Data
from ....core.protocol.errors import Refusal
from ....core.protocol.messages import Message
from ....core.protocol.replay import replay
from ....core.protocol.tool_chunks import ToolInputAvailable
from ...sse.exchange import Exchange
from .encoder import CompletionEncoder
from .endings import Ending, conclude
from .errors import RunFailed
from .requests import CompletionRequest
from .retries import Attempt
from .transcript import Transcript

_NOT_OUTPUT = Start | StartStep | FinishStep | MessageMetadata | EndingChunk


class Completion:
    """Runs the agent for one request, as the run's writer, and sends the response.

    The response waits for the run's end or, if it is streamed, for the first output or heartbeat.
    A model that fails at once therefore gets a status of its own. `on_start` is called when the
    run counts against its user's limits.
    """

    def __init__(
        self, exchange: Exchange, request: CompletionRequest, on_start: Callable[[], None]
    ) -> None:
        self._exchange = exchange
        self._request = request
        self._on_start = on_start
        self._attempt = Attempt(exchange, request)
        self._encoder = CompletionEncoder(request.agent)
        self._waiting = anyio.CancelScope()
        """The scope of the wait in `send`. It is cancelled once there is something to send."""
        self._has_started = False
        self._refusal: Refusal | None = None
        self._viewer = self._transcript = None
        if request.is_streamed:
            self._viewer = exchange.out.as_events(self._encoder)
            self._transcript = self._transcribe(self._viewer.write)

    async def send(self) -> None:
        """Run the agent and send its answer, or raise a `Refusal` if nothing was sent."""
        self._attempt.check()
        async with background() as tasks:
            tasks.start_soon(self._run)
            with self._waiting:
                await self._exchange.out.until_gone()
                return
            if self._refusal:
                raise self._refusal
            await self._exchange.out.send()

    def write(self, chunk: Chunk) -> None:
        if not isinstance(chunk, Delta):
            self._observe(chunk)
        if self._transcript:
            self._transcript.write(chunk)

    def write_transient(self, data: Data) -> None:
        pass

    def _observe(self, chunk: Chunk) -> None:
        if isinstance(chunk, ToolInputAvailable):
            self._attempt.see(chunk)
        if isinstance(chunk, Start):
            self._has_started = True
            self._on_start()
            if self._viewer:
                self._viewer.write(chunk)
                self._waiting.deadline = (
                    anyio.current_time() + self._exchange.chats.limits.heartbeat
                )
        elif self._viewer and not isinstance(chunk, _NOT_OUTPUT):
            self._waiting.cancel()

    async def _run(self) -> None:
        request, chats = self._request, self._exchange.chats
        try:
            result = await chats.run(
                request.messages,
                user=self._exchange.user,
                agent=request.agent,
                body=request.body,
                front_end=request.front_end,
                continues=request.continues,
                writer=self,
            )
            self._end(conclude(request, chats.agents[request.agent], result))
        except Exception as error:
            self._fail(as_refusal(error))
        self._waiting.cancel()

    def _end(self, ending: Ending) -> None:
        json = [TextDelta("json", ending.json_text)] if ending.json_text else []
        if self._viewer is None:
            deltas: list[Delta] = []
            transcript = self._transcribe(deltas.append)
            for chunk in replay(Message("", "assistant", ending.parts)):
                transcript.write(chunk)
            self._exchange.out.set_result([self._encoder.encode_whole([*deltas, *json], ending)])
            return
        events = self._encoder.encode_ending(ending, includes_usage=self._request.includes_usage)
        for item in (*json, *events):
            self._viewer.put(item)
        self._viewer.end()

    def _fail(self, refusal: Refusal) -> None:
        if self._has_started and not isinstance(refusal, RunFailed):
            refusal = RunFailed(str(refusal), refusal.status, refusal.code)
        if self._viewer and self._waiting.cancel_called:
            self._viewer.refuse(refusal)
        else:
            self._refusal = refusal

    def _transcribe(self, show: Callable[[Delta], None]) -> Transcript:
        """Return a transcript. It holds JSON back, since only the end shows which text that is."""
        return Transcript(show, shows_text=self._request.json_schema is None)
