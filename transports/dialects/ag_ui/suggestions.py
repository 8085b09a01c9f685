"""CopilotKit's suggestions: a run that has to call the page's tool, and stores no chat."""

from typing import TYPE_CHECKING, Self

import attrs

from ....core.engine.front_end import FrontEnd
from ....core.engine.pacing import in_turns
from ....core.engine.tasks import background
from ....core.protocol.codec import JsonObject
from ....core.protocol.errors import BadRequest
from ....core.protocol.messages import Message, TextPart, new_id
from ....core.runs.replies import retell
from ...sse.exchange import Exchange
from .client_copy import ClientCopy
from .encoder import AGUIEncoder
from .events import encode_events

if TYPE_CHECKING:
    from .inputs import RunInput


@attrs.frozen
class SuggestionRequest:
    """The text of the page's chat, whose last message asks for suggestions."""

    _messages: list[Message]
    _body: JsonObject
    _front_end: FrontEnd
    _encoder: AGUIEncoder

    @classmethod
    async def read(cls, request: "RunInput") -> Self:
        """Read the texts of a request. Its calls and files are not trusted, and are left out."""
        messages: list[Message] = []
        async for index, wire in in_turns(enumerate(request.messages)):
            if wire["role"] in ("user", "assistant") and not wire.get("subagentRunId"):
                texts = [TextPart(p["text"]) for p in request.parts(index) if p.get("text")]
                messages += [Message(new_id(), wire["role"], texts)] if texts else []
        if not messages or messages[-1].role != "user":
            raise BadRequest("messages: the last one has to be a user's text.")
        front_end = attrs.evolve(request.front_end, requires_call=True)
        encoder = AGUIEncoder(ClientCopy((), ()), request.thread_id, request.run_id)
        return cls(messages, request.body, front_end, encoder)

    async def answer(self, exchange: Exchange) -> None:
        """Run the agent and send its whole answer. The run stops if the page leaves."""
        result = None
        async with background() as tasks:

            async def cancel_when_gone() -> None:
                await exchange.out.until_gone()
                tasks.cancel_scope.cancel()

            tasks.start_soon(cancel_when_gone)
            result = await exchange.chats.run(
                self._messages,
                user=exchange.user,
                agent=exchange.request.path_params["agent"],
                body=self._body,
                front_end=self._front_end,
            )
        if result:
            await self._send(exchange, result.message)

    async def _send(self, exchange: Exchange, answer: Message) -> None:
        encoder = self._encoder
        events = encode_events([encoder.started])
        events += (payload for chunk in retell(answer) for payload in encoder.encode(chunk))
        writer = exchange.out.as_events(encoder)
        for payload in (*events, *encode_events([encoder.ending or {}])):
            writer.put(payload)
        writer.end()
        await exchange.out.send()
