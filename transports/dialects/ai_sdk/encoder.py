"""The UI message stream as server-sent events."""

from collections.abc import Sequence

import attrs

from ....core.delivery.encoder import SLICE, Payload
from ....core.protocol.chunks import Chunk, Delta, Ending, Error
from ....core.protocol.errors import Refusal
from ....core.protocol.tool_chunks import Decision, SettledInput

STREAM_HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}

_DONE = b"data: [DONE]\n\n"


class UIMessageEncoder:
    """Makes each chunk one `data:` event, and follows the ending with `[DONE]`."""

    def encode(self, chunk: Chunk) -> Sequence[Payload]:
        json = chunk.json
        event = b"data: %b\n\n" % json if len(json) <= SLICE else (b"data: ", json, b"\n\n")
        if isinstance(chunk, Delta):
            return (event,)
        if isinstance(chunk, Decision):
            return ()  # Version 6 of the client rejects this chunk.
        if isinstance(chunk, SettledInput) and not chunk.provider_executed:
            # The mark keeps the client from calling `onToolCall`.
            return self.encode(attrs.evolve(chunk, provider_executed=True))
        return (event, _DONE) if isinstance(chunk, Ending) else (event,)

    def encode_refusal(self, refusal: Refusal) -> Sequence[Payload]:
        return self.encode(Error(str(refusal)))
