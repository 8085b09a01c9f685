"""Takes the metrics that are read at intervals, so that a turn does no work for them."""

import time

import anyio

from ..engine import metrics
from .node import Node
from .registry import ChatRegistry
from .worker import Worker

_INTERVAL = 1
_LAG_INTERVAL = 0.05


class Sampler:
    """Each `sample_` method is one step of a loop. Without an SDK it only waits."""

    def __init__(self, node: Node, registry: ChatRegistry, worker: Worker) -> None:
        self._node = node
        self._registry = registry
        self._worker = worker
        self._levels: dict[metrics.Level, int] = {}

    async def sample_process(self) -> None:
        """Count what this node holds, and then time the event loop for a while."""
        await _until_on()
        rooms = (chat.watch.audience for chat in self._registry.chats if chat.has_members)
        self._set(metrics.MEMBERS, sum(len(room.members) for room in rooms))
        self._set(metrics.VIEWERS, sum(each.viewer_count for each in self._node.subscriptions))
        self._set(metrics.LIVE_RUNS, self._worker.live_runs)
        for _ in range(round(_INTERVAL / _LAG_INTERVAL)):
            due = time.perf_counter() + _LAG_INTERVAL
            await anyio.sleep(_LAG_INTERVAL)
            metrics.LOOP_LAG.record(max(time.perf_counter() - due, 0))

    async def sample_queue(self) -> None:
        """Count the store's queue. While the store is out, the last count stands."""
        await _until_on()
        self._set(metrics.QUEUED_RUNS, await self._node.store.count_queued())

    def close(self) -> None:
        """Take this node's share out of each level."""
        for level in self._levels:
            self._set(level, 0)

    def _set(self, level: metrics.Level, value: int) -> None:
        level.record(value - self._levels.get(level, 0))
        self._levels[level] = value


async def _until_on() -> None:
    while not metrics.is_on():
        await anyio.sleep(_INTERVAL)
