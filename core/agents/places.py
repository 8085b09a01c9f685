"""Tells which of its calls before a pause a call of a stage is the same as.

Order alone does not tell, since parallel calls may start in another. Nor does what the stage is
asked, since that may hold the time of day. So an equal task counts first, and then the order.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Mapping

from ..protocol import notes
from ..protocol.codec import Json
from ..protocol.errors import UsageError


class Places:
    """The calls of one stage name in one context. A place is the label of a call's branch."""

    def __init__(self, name: str, source: str, noted: Mapping[str, Json]) -> None:
        self._name = name
        self._labels = (f"@{name}~{n}" if n > 1 else f"@{name}" for n in itertools.count(1))
        self._by_task = defaultdict[int, deque[str]](deque)
        self._free: dict[str, bool] = {}
        """The earlier places that no call has taken, and whether each had ended."""
        for label in self._labels:
            key = f"{source}/{label}#1"
            if (task := noted.get(notes.task(key))) is None:
                self._labels = itertools.chain([label], self._labels)
                break
            self._by_task[task].append(label)
            self._free[label] = notes.result(key) in noted or notes.failure(key) in noted

    def take(self, task: int, *, is_past_pause: bool) -> str:
        """Give a call its place. Past the pause, another task's result is not handed out."""
        if same := self._by_task.get(task):
            if (label := same.popleft()) not in self._free:
                raise UsageError(
                    f"After the pause, another call of {self._name} came first and was taken for "
                    "this one. Start each call in the same order, as with ctx.merge, or give "
                    "each its own agent name."
                )
        else:
            fitting = (
                label for label, ended in self._free.items() if not (ended and is_past_pause)
            )
            label = next(fitting, None) or next(self._labels)
        self._free.pop(label, None)
        return label
