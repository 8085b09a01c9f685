"""Hands one run's chunks to everyone who is attached to it."""

from collections.abc import Callable, Iterable

import anyio
from anyio.abc import TaskGroup

from ..chats.store import RunInfo
from ..delivery.viewer import Viewer
from ..engine.endings import ending_for
from ..engine.log import report
from ..engine.writer import StreamWriter
from ..protocol.chunks import Chunk, Delta, Ending, Error, Finish, join_deltas
from ..protocol.codec import JsonObject
from ..protocol.content import Data
from ..protocol.errors import ChunkError, Refusal
from ..protocol.messages import Message
from ..protocol.replay import replay

_CROWD = 32
_PAUSE_PER_VIEWER = 50e-6
_LONGEST_PAUSE = 0.045


def refuse(writer: StreamWriter, refusal: Refusal) -> None:
    """End a writer's stream early, as its transport does it."""
    if isinstance(writer, Viewer):
        writer.refuse(refusal)
    else:
        writer.write(Error(str(refusal)))


def retell(message: Message) -> list[Chunk]:
    """Give the whole stream of an answer that has ended."""
    metadata: JsonObject = message.metadata if message.metadata.__class__ is dict else {}
    try:
        ending = ending_for(metadata).frozen()
    except (KeyError, ChunkError):
        # An answer that came with a new chat has whatever metadata its client gave it.
        ending = Finish()
    return [*replay(message), ending]


class Feed:
    """A `StreamWriter` that fans out. A late viewer gets `catch_up()` first.

    A send costs about the same for one delta as for several. So for a crowd the deltas are joined
    here, once for all, over a pause that grows with it.
    """

    def __init__(self, run: RunInfo, tasks: TaskGroup, on_end: Callable[[], None]) -> None:
        self.run = run
        self.viewers: list[StreamWriter] = []
        self.catch_up: Callable[[], Iterable[Chunk]] = tuple
        self.ended = anyio.Event()
        self._tasks = tasks
        self._on_end = on_end
        self._held: list[Chunk] = []

    def attach(self, writers: Iterable[StreamWriter], first: Iterable[Chunk] | None = None) -> None:
        """Send these writers `first`, or else a replay, and then the live chunks."""
        self._release()
        if writers := list(writers):
            self.viewers = self.viewers + writers
            for chunk in self.catch_up() if first is None else first:
                self._fan_out(chunk.frozen(), writers)

    def detach(self, writer: StreamWriter) -> None:
        """Send it no more."""
        self.viewers = [viewer for viewer in self.viewers if viewer is not writer]

    def write(self, chunk: Chunk) -> None:
        if isinstance(chunk, Delta):
            if self._held:
                self._held.append(chunk)
            elif len(self.viewers) < _CROWD:
                self._fan_out(chunk, self.viewers)
            else:
                self._held = [chunk]
                self._tasks.start_soon(self._release_later)
            return
        self._release()
        self._fan_out(chunk, self.viewers)
        if isinstance(chunk, Ending):
            self._end()

    def write_transient(self, data: Data) -> None:
        self.write(data)

    def cut(self, refusal: Refusal) -> None:
        """End for every viewer without the run's own ending."""
        for viewer in self.viewers:
            refuse(viewer, refusal)
        self._end()

    def _end(self) -> None:
        self.viewers = []
        self.ended.set()
        self._on_end()

    def _fan_out(self, chunk: Chunk, viewers: list[StreamWriter]) -> None:
        transient = chunk if isinstance(chunk, Data) and chunk.transient else None
        for viewer in viewers:
            try:
                if transient:
                    viewer.write_transient(transient)
                else:
                    viewer.write(chunk)
            except Exception as error:
                report("writer failed", error)
                self.detach(viewer)

    def _release(self) -> None:
        if self._held:
            held, self._held = self._held, []
            for chunk in join_deltas(held):
                self._fan_out(chunk, self.viewers)

    async def _release_later(self) -> None:
        await anyio.sleep(min(len(self.viewers) * _PAUSE_PER_VIEWER, _LONGEST_PAUSE))
        self._release()
