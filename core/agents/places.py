"""Tells which of its calls before a pause a call of a stage is the same as.

Order alone does not tell, since parallel calls may start in another. Nor does what the stage is
asked, since that may hold the time of day. So an equal task counts first, and then the order.
"""

from collections import defaultdict, deque
from collections.abc import Mapping

from ..protocol import notes
from ..protocol.codec import Json
from ..protocol.errors import UsageError

Task = tuple[int, int]
"""Checksums of a stage's purpose and of its prompt."""


class Places:
    """The calls of one stage name in one context. A place is the label of a call's branch."""

    def __init__(self, name: str, source: str, noted: Mapping[str, Json]) -> None:
        self._name = name
        self._count = 0
        self._by_task = defaultdict[Task, deque[str]](deque)
        self._free: dict[str, int | None] = {}
        """The earlier places that no call has taken, with the purpose of each that had ended."""
        while task := noted.get(notes.task(key := f"{source}/{self._next_label}#1")):
            label = self._add()
            self._by_task[task[0], task[1]].append(label)
            has_ended = notes.result(key) in noted or notes.failure(key) in noted
            self._free[label] = task[0] if has_ended else None

    def take(self, task: Task, *, is_past_pause: bool) -> str:
        """Return a call its place. Past the pause, a result for another purpose was skipped."""
        if same := self._by_task.get(task):
            if (label := same.popleft()) not in self._free:
                raise UsageError(
                    f"After the pause, another call of {self._name} came first and was taken for "
                    "this one. Start each call in the same order, as with ctx.merge, or give "
                    "each its own agent name."
                )
        else:
            fitting = (
                label
                for label, purpose in self._free.items()
                if purpose in (None, task[0]) or not is_past_pause
            )
            label = next(fitting, None) or self._add()
        self._free.pop(label, None)
        return label

    @property
    def _next_label(self) -> str:
        return f"@{self._name}~{self._count + 1}" if self._count else f"@{self._name}"

    def _add(self) -> str:
        label = self._next_label
        self._count += 1
        return label
