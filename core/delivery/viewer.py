"""The buffered writer: the way from a synchronous `write` to a connection that may be slow."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import anyio

from ..engine.metrics import REFUSALS
from ..protocol import codec
from ..protocol.chunks import Chunk, Delta, Ending
from ..protocol.content import Data
from ..protocol.errors import Refusal
from ..protocol.file_parts import may_hold_files, with_base
from ..protocol.raw import RawChunk, freeze, freeze_transient
from .backlog import Backlog, Item, too_slow
from .encoder import SLICE, Encoder, JSONEncoder, Payload
from .outbox import Outbox

_SHORT_DELTA = SLICE // 8
"""A delta of fewer characters fits in a slice, however many of them JSON escapes."""


class Viewer:
    """A `StreamWriter` that keeps one stream's chunks until its `Outbox` can send them.

    A reader that keeps up gets each chunk at once, with no timer. One that does not gets its
    backlog compacted. `encoder` makes the bytes, which by default are each chunk's bare JSON.
    """

    def __init__(self, outbox: Outbox, encoder: Encoder | None = None) -> None:
        self.ended = False
        """Whether it takes no more chunks."""
        self.done = anyio.Event()
        """Set once it has ended and all of it was sent."""
        self._outbox = outbox
        self._encoder = encoder or JSONEncoder()
        self._backlog = Backlog()
        self._refusal: Refusal | None = None
        self._sending_size = 0
        self._reported_size = 0

    def write(self, chunk: Chunk | RawChunk) -> None:
        """Queue a chunk. Raises `ChunkError` if it is malformed, and for no other reason."""
        if not isinstance(chunk, Delta):
            self.put(self._with_link_base(chunk := freeze(chunk)))
            if isinstance(chunk, Ending):
                self.on_ending()
            return
        chunk = chunk.frozen()
        if len(chunk.delta) < _SHORT_DELTA and (send_now := self._outbox.claim()):
            payloads: list[Any] = [] if self.ended else self.encode([chunk])
            # `send_now` takes only whole payloads. Anything unusual goes through the backlog.
            if not (len(payloads) == 1 and payloads[0].__class__ is bytes and send_now(payloads)):
                for payload in payloads:
                    self.put(payload)
        else:
            self.put(chunk)

    def write_transient(self, data: Data) -> None:
        """Queue data that the client shows once and does not keep."""
        self.put(self._with_link_base(freeze_transient(data)))

    def with_link_base(self, documents: Sequence[bytes]) -> Sequence[bytes]:
        """Return stored JSON with its links to files as this reader has to load them."""
        base = self._outbox.link_base
        return [with_base(json, base) for json in documents] if base else documents

    def put(self, item: Item) -> None:
        """Queue a frozen chunk, or a payload that goes out as it is."""
        outbox, backlog = self._outbox, self._backlog
        if self.ended or outbox.broken:
            return
        if not backlog.items:
            outbox.wake(self)
        limit = outbox.limits.viewer_backlog
        if not backlog.add(item, limit if backlog.size <= limit else outbox.backlog_limit()):
            self._backlog = Backlog()
            self.refuse(refusal := too_slow(outbox.limits))
            REFUSALS.record(1, refusal.code)
            self._report_size()
        elif backlog.size > SLICE:
            self._report_size()

    def on_ending(self) -> None:
        """React to an ending chunk. A writer that stays for the next run overrides this."""
        self.end()

    def refuse(self, refusal: Refusal) -> None:
        """End the stream early, and tell the reader why."""
        if not self.ended:
            self._refusal = refusal
            self.end()

    def end(self, last: Payload | None = None) -> None:
        """Take nothing more. What is queued still goes out, and then `last`."""
        if not self.ended:
            self.ended = True
            self._outbox.wake(self)
            if last is not None:
                self._backlog.add(last, float("inf"))
                self._report_size()

    def encode(self, items: list[Item]) -> list[Payload]:
        """Encode the chunks, and keep the payloads as they are."""
        payloads: list[Payload] = []
        for item in items:
            if isinstance(item, Chunk):
                payloads += self._encoder.encode(item)
            else:
                payloads.append(item)
        return payloads

    @property
    def is_drained(self) -> bool:
        """Whether nothing is queued."""
        return not self._backlog.items and self._refusal is None

    def drain(self) -> Iterable[Payload]:
        """Return the payloads for all that is queued. A long backlog is encoded lazily."""
        self._sending_size, items = self._backlog.size, self._backlog.take()
        if self._sending_size <= SLICE and self._refusal is None:
            return self.encode(items)
        refusals, self._refusal = [self._refusal] if self._refusal else [], None
        return itertools.chain(
            (payload for item in items for payload in self.encode([item])),
            (payload for refusal in refusals for payload in self._encoder.encode_refusal(refusal)),
        )

    def on_sent(self) -> None:
        """Learn from the outbox that all of the last `drain` is with the connection."""
        self._sending_size = 0
        if self._reported_size:
            self._report_size()
        if self.ended and self.is_drained:
            self.done.set()

    def _with_link_base(self, chunk: Chunk) -> Chunk:
        if (base := self._outbox.link_base) and may_hold_files(chunk.json):
            return freeze(codec.loads(with_base(chunk.json, base)))
        return chunk

    def _report_size(self) -> None:
        """Tell the outbox how much waits here, in whole slices, so that most writes need not."""
        size = (self._backlog.size + self._sending_size) // SLICE * SLICE
        if size != self._reported_size:
            change, self._reported_size = size - self._reported_size, size
            self._outbox.count_unsent(change)
