"""What nodes tell each other of who is in a chat."""

from collections.abc import Iterator

import anyio
import attrs

from ..protocol.codec import JsonObject

_KEPT = 12
"""For how many seconds a report counts. Nodes repeat theirs three times as often."""


@attrs.frozen
class _Report:
    members: list[JsonObject]
    heard: float = attrs.field(factory=anyio.current_time)


class RemotePresence:
    """The latest reports from the other nodes on which a chat has a member or a viewer.

    A node reports under a new sender id each time that it opens the chat. When a page is reloaded,
    the last report of the old opening may come after the first of the new, and must not undo it.
    """

    def __init__(self) -> None:
        self._reports: dict[str, _Report] = {}

    @property
    def is_watched(self) -> bool:
        """Whether there is such a node."""
        return bool(self._reports)

    def members(self) -> Iterator[JsonObject]:
        """Return the members of them all."""
        return (member for sent in self._reports.values() for member in sent.members)

    def hear(self, sender: str, members: list[JsonObject], is_watched: bool) -> bool:
        """Take a report. Return whether the members have changed."""
        before = self._reports.pop(sender, None)
        if is_watched:
            self._reports[sender] = _Report(members)
        return members != (before.members if before else [])

    def forget_silent(self) -> bool:
        """Drop the nodes that have stopped reporting. Return whether there were any."""
        oldest, count = anyio.current_time() - _KEPT, len(self._reports)
        self._reports = {key: sent for key, sent in self._reports.items() if sent.heard >= oldest}
        return len(self._reports) < count
