"""The bytes of a completion, streamed or whole."""

import time
from collections.abc import Sequence

from ....core.delivery.encoder import Payload
from ....core.protocol import codec
from ....core.protocol.chunks import Chunk, Delta, ReasoningDelta, Start, TextDelta
from ....core.protocol.codec import JsonObject
from ....core.protocol.errors import Refusal
from ....core.protocol.long_text import slices
from ....core.protocol.messages import new_id
from .endings import Ending
from .errors import describe

_LONGEST_DELTA = 8192
"""In characters. Clients that read with aiohttp fail on a line past 64 KiB."""
_DONE = b"data: [DONE]\n\n"
_KEYS: dict[type[Delta], str] = {TextDelta: "content", ReasoningDelta: "reasoning_content"}


class CompletionEncoder:
    """Encodes the `Start` of a run, the deltas of its `Transcript`, and its `Ending`."""

    def __init__(self, model: str) -> None:
        self._head = {"id": f"chatcmpl-{new_id()}", "created": int(time.time()), "model": model}
        self._around: dict[type[Chunk], list[bytes]] = {
            kind: self._event({key: "\0"}).split(codec.dumps("\0")) for kind, key in _KEYS.items()
        }
        """The bytes before and after a delta's text, which are the same for every token."""

    def encode(self, chunk: Chunk) -> Sequence[Payload]:
        if not isinstance(chunk, Delta):
            is_start = isinstance(chunk, Start)
            return [self._event({"role": "assistant", "content": ""})] if is_start else ()
        around = self._around[chunk.__class__]
        if len(chunk.delta) <= _LONGEST_DELTA:
            return (codec.dumps(chunk.delta).join(around),)
        return [codec.dumps(s).join(around) for s in slices(chunk.delta, size=_LONGEST_DELTA)]

    def encode_refusal(self, refusal: Refusal) -> Sequence[Payload]:
        return [b"data: %b\n\n" % codec.dumps(describe(refusal))]

    def encode_ending(self, ending: Ending, *, includes_usage: bool) -> list[bytes]:
        """Return the events that end a stream."""
        deltas: list[JsonObject] = [
            {"tool_calls": [{"index": index, **call}]} for index, call in enumerate(ending.calls)
        ]
        # The SDK cannot add up lists whose items have no index, so these come in one piece.
        deltas += [{"annotations": ending.annotations}] if ending.annotations else []
        events = [*map(self._event, deltas), self._event({}, ending.reason, **ending.extras)]
        if includes_usage:
            events.append(self._chunk(choices=[], usage=ending.usage))
        return [*events, _DONE]

    def encode_whole(self, deltas: Sequence[Delta], ending: Ending) -> bytes:
        """Return the body of a completion that is not streamed."""
        message: JsonObject = {"role": "assistant", "content": None if ending.calls else ""}
        for kind, key in _KEYS.items():
            if text := "".join(delta.delta for delta in deltas if isinstance(delta, kind)):
                message[key] = text
        message |= {"refusal": None, "annotations": ending.annotations}
        message |= {"tool_calls": ending.calls} if ending.calls else {}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": ending.reason}
        whole = {"object": "chat.completion", "choices": [choice], "usage": ending.usage}
        return codec.dumps(self._head | whole | ending.extras)

    def _event(self, delta: JsonObject, reason: str | None = None, **extras: object) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return self._chunk(choices=[choice], **extras)

    def _chunk(self, **fields: object) -> bytes:
        chunk = {**self._head, "object": "chat.completion.chunk", **fields}
        return b"data: %b\n\n" % codec.dumps(chunk)
