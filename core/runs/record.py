"""A run as the store keeps it, from the moment that it is submitted until shortly after its end.

    submit ──► queued ◄──► blocked
       │         │
       └─────► running ◄──► orphaned
                 │
               ended

A run is `blocked` if it was queued when the run before it paused. It is `orphaned` if its node has
died or handed it over. A queued command that leads to no execution goes straight to `ended`.
"""

from collections.abc import Sequence
from typing import Literal

import attrs

RunState = Literal["queued", "blocked", "running", "orphaned", "ended"]
InboxEntry = Literal["stop", "steer"]


@attrs.frozen(kw_only=True)
class RunRecord:
    """One submitted command and the state of its execution."""

    id: str
    chat_id: str
    agent: str
    user_id: str
    user_name: str | None = None
    user_has_data: bool = False
    """Whether the user had `data`, which is never stored."""
    key: str = ""
    """Equal for a request and its repeat."""
    is_answer: bool = False
    """Whether it answers a pause. Such a run goes before the others and is never blocked."""
    is_background: bool = False
    """Whether the server started it, so that it is not expected to have a viewer."""
    due_at: int = 0
    """The time before which it does not start, in milliseconds since 1970."""
    command: bytes = attrs.field(default=b"", repr=False)
    body: bytes = attrs.field(default=b"", repr=False)
    """The command and the request's body as JSON. They are kept only while the run waits."""

    state: RunState = "queued"
    message_id: str | None = None
    """The answer that it writes, once it has started."""
    is_reserved: bool = False
    """Whether a living node has reserved this waiting run, because only that node has its user."""
    inbox: InboxEntry | None = None
    idle_seconds: float = attrs.field(default=0, eq=False)
    """The time since it ended, or since its node last renewed its lease."""


@attrs.frozen
class Lease:
    """The right to write for a run.

    The fence is 0 while the run waits and 1 when it starts, and rises each time that it is taken
    over. The store refuses a write with an old fence.
    """

    chat_id: str
    run_id: str
    fence: int


@attrs.frozen
class JournalEntry:
    """Some lines that a run wrote under one fence. `end` counts the lines up to and with these.

    Private lines hold notes. They are counted apart, reach no viewer, and are erased when the run
    ends.
    """

    run_id: str
    fence: int
    end: int
    lines: Sequence[bytes]
    is_private: bool = False

    @property
    def start(self) -> int:
        """How many lines came before these."""
        return self.end - len(self.lines)
