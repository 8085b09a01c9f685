"""One AG-UI response: a run's events, with a snapshot wherever events are not enough."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from ....core.chats.chat import as_object
from ....core.delivery.backlog import Item
from ....core.delivery.encoder import Payload
from ....core.delivery.viewer import Viewer
from ....core.engine.log import as_refusal
from ....core.engine.pacing import in_turns
from ....core.engine.tasks import background
from ....core.protocol import codec
from ....core.protocol.codec import Json
from ....core.protocol.messages import Message
from ....core.protocol.records import UNSET
from ....core.runs.replies import no_answer, retell
from ...sse.exchange import Exchange
from ...sse.writer import SSEWriter
from .client_copy import ClientCopy
from .encoder import AGUIEncoder
from .events import encode_events, state_snapshot
from .messages import state_in, to_ag_ui


class RunStream:
    """Sends `RUN_STARTED`, then what its writers are given, then the ending.

    When a run goes on from an earlier point than the client has seen, the writer is replaced by
    one that begins with a snapshot and follows the run from its start.
    """

    def __init__(self, exchange: Exchange, chat_id: str, run_id: str, copy: ClientCopy) -> None:
        self.encoder = AGUIEncoder(copy, chat_id, run_id)
        self.following = AsyncExitStack()
        """Holds the subscription of the current writer. The caller closes it at the end."""
        self._exchange = exchange
        self._chat_id = chat_id
        self._copy = copy
        self._response = exchange.out.as_events(self.encoder)
        self._put(encode_events([self.encoder.started]))
        self.writer = self._use(SSEWriter(exchange.out.outbox, self.encoder))

    async def show_chat(self, *, with_state: bool) -> bool:
        """Go on with a snapshot and the live answer. Return False if the chat has neither.

        `with_state` adds the state that the history has set, for a client that has none of its own.
        """
        exchange, encoder = self._exchange, self.encoder
        chats, user = exchange.chats, exchange.user
        await self.following.aclose()
        async with exchange.loading():
            history = await chats.history(self._chat_id, user)
            snapshot, answer, state = await self._snapshot(history)
            if with_state and state is not UNSET:
                snapshot += encode_events([state_snapshot(state)])
            encoder.follow(None)
            if answer:
                encoder.assume(answer)
            self.writer = writer = self._use(_PrefacedWriter(exchange, encoder, snapshot))
            resuming = chats.resume(self._chat_id, user, writer)
            if is_live := await self.following.enter_async_context(resuming):
                # The chat may have moved on between the two looks at it.
                if await chats.history(self._chat_id, user, limit=1) != history[-1:]:
                    self._copy.is_stale = True
            else:
                for chunk in retell(answer) if answer else no_answer():
                    writer.write(chunk)
        return is_live or bool(history)

    async def send(self) -> None:
        """Send until the ending is out, or the client has left."""
        async with background() as tasks:
            tasks.start_soon(self._follow_to_end)
            await self._exchange.out.send()

    async def _follow_to_end(self) -> None:
        exchange, encoder = self._exchange, self.encoder
        try:
            await self.writer.done.wait()
            while encoder.ending is None:
                await self.show_chat(with_state=False)
                await self.writer.done.wait()
            if self._copy.is_stale:
                async with exchange.loading():
                    history = await exchange.chats.history(self._chat_id, exchange.user)
                    self._put((await self._snapshot(history))[0])
        except Exception as error:
            self.writer.end()
            await self.writer.done.wait()
            encoder.fail(as_refusal(error))
        self._put(encode_events([encoder.ending or {}]))
        self._response.end()

    async def _snapshot(
        self, history: Sequence[bytes]
    ) -> tuple[list[Payload], Message | None, Json]:
        """Return the events that restate a history, its last answer, and the state that it sets."""
        roles: dict[str, str] = {}
        encoded: list[bytes] = []
        answer, state = None, UNSET
        async for document in in_turns(self._response.with_link_base(history)):
            message = Message.from_wire(codec.loads(document))
            for wire in to_ag_ui(message):
                roles[wire["id"]] = wire["role"]
                encoded.append(codec.dumps(wire))
            if message.role == "assistant" and "outcome" in as_object(message.metadata):
                answer = message
            if (found := state_in(message)) is not UNSET:
                state = found
        return self._copy.replace(roles, encoded), answer, state

    def _use(self, writer: Viewer) -> Viewer:
        self.encoder.on_cut = writer.end
        return writer

    def _put(self, payloads: Sequence[Payload]) -> None:
        for payload in payloads:
            self._response.put(payload)


class _PrefacedWriter(SSEWriter):
    """Sends a snapshot before its first chunk.

    The snapshot lacks the live answer, so it must not go out if that cannot be followed after all.
    """

    def __init__(self, exchange: Exchange, encoder: AGUIEncoder, preface: list[Payload]) -> None:
        super().__init__(exchange.out.outbox, encoder)
        self._preface = preface

    def put(self, item: Item) -> None:
        while self._preface:
            super().put(self._preface.pop(0))
        super().put(item)
