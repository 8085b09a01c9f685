"""Hands one run's chunks to many writers. A writer that raises is dropped and harms no other."""

from collections.abc import Iterable

import anyio

from ..delivery.viewer import Viewer
from ..engine.log import report
from ..engine.writer import StreamWriter
from ..protocol.chunks import (
    Chunk,
    Delta,
    Error,
    FinishStep,
    ReasoningEnd,
    ReasoningStart,
    StartStep,
    TextEnd,
    TextStart,
    join_deltas,
)
from ..protocol.content import Data
from ..protocol.errors import Refusal
from .node import Node

_CROWD = 32
_GROUPS = 3
_PAUSE_PER_VIEWER = 50e-6
_LONGEST_PAUSE = 0.042
_MAY_WAIT = (Delta, StartStep, FinishStep, TextStart, TextEnd, ReasoningStart, ReasoningEnd)


class _Group:
    """Some of a crowd's viewers, and the chunks that wait for them."""

    def __init__(self, viewers: list[StreamWriter]) -> None:
        self.viewers = viewers
        self.held: list[Chunk] = []


class Feed:
    """Fans chunks out.

    A send costs about the same for one chunk as for several. So a crowd's deltas, and the marks
    around them, wait for a pause that grows with it, and are joined. The crowd is served in groups
    that take turns, so that the last viewer does not wait for the sends to all the others.
    """

    def __init__(self, node: Node) -> None:
        self.viewers: list[StreamWriter] = []
        self._node = node
        self._groups: list[_Group] = []
        """Empty while no chunk waits."""

    def attach(self, writers: list[StreamWriter], first: Iterable[Chunk]) -> None:
        """Send these writers `first`, and from then on every chunk."""
        if writers:
            self._release_all()
            self.viewers = self.viewers + writers
            for chunk in first:
                if failed := _send(chunk.frozen(), writers):
                    writers = [writer for writer in writers if id(writer) not in failed]
                    self._drop(failed)

    def detach(self, writers: Iterable[StreamWriter]) -> None:
        """Send these writers no more."""
        self._drop({id(writer) for writer in writers})

    def write(self, chunk: Chunk) -> None:
        """Send a chunk to every viewer."""
        if self._groups or len(self.viewers) >= _CROWD:
            if isinstance(chunk, _MAY_WAIT):
                self._hold(chunk)
                return
            self._release_all()
        if failed := _send(chunk, self.viewers):
            self._drop(failed)

    def _drop(self, ids: set[int]) -> None:
        for owner in (self, *self._groups):
            owner.viewers = [viewer for viewer in owner.viewers if id(viewer) not in ids]

    def _hold(self, chunk: Chunk) -> None:
        pause = min(len(self.viewers) * _PAUSE_PER_VIEWER, _LONGEST_PAUSE)
        if is_first := not self._groups:
            self._groups = [_Group(self.viewers[start::_GROUPS]) for start in range(_GROUPS)]
        for turn, group in enumerate(self._groups, 1):
            if not group.held:
                seconds = pause * turn / _GROUPS if is_first else pause
                self._node.spawn(self._release_at, anyio.current_time() + seconds, group)
            group.held.append(chunk)

    async def _release_at(self, time: float, group: _Group) -> None:
        await anyio.sleep_until(time)
        self._release(group)

    def _release_all(self) -> None:
        for group in self._groups:
            self._release(group)

    def _release(self, group: _Group) -> None:
        held, group.held = group.held, []
        for chunk in join_deltas(held):
            if failed := _send(chunk, group.viewers):
                self._drop(failed)
        if not any(other.held for other in self._groups):
            self._groups = []


def refuse(writer: StreamWriter, refusal: Refusal) -> None:
    """End a writer's stream early, as its transport does it."""
    try:
        if isinstance(writer, Viewer):
            writer.refuse(refusal)
        else:
            writer.write(Error(str(refusal)))
    except Exception as error:
        report("writer failed", error)


def _send(chunk: Chunk, writers: list[StreamWriter]) -> set[int] | None:
    """Write a chunk to each writer, and return the identities of those that raised."""
    transient = chunk if isinstance(chunk, Data) and chunk.transient else None
    failed = None
    for writer in writers:
        try:
            if transient:
                writer.write_transient(transient)
            else:
                writer.write(chunk)
        except Exception as error:
            report("writer failed", error)
            refuse(writer, Refusal("This stream broke. Resume to go on."))
            failed = (failed or set[int]()) | {id(writer)}
    return failed
