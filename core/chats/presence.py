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


class Elsewhere:
    """The rooms on other nodes that have a member or a viewer, by their latest reports.

    They are known by room and not by node: a room that has closed may report that it is empty after
    its successor has reported a member, as when a page is reloaded.
    """

    def __init__(self) -> None:
        self._rooms: dict[str, _Report] = {}

    @property
    def is_watched(self) -> bool:
        """Whether there is such a room."""
        return bool(self._rooms)

    def members(self) -> Iterator[JsonObject]:
        """Give the members of them all."""
        return (member for room in self._rooms.values() for member in room.members)

    def hear(self, room: str, members: list[JsonObject], is_watched: bool) -> bool:
        """Take a report. Gives whether the members have changed."""
        before = self._rooms.pop(room, None)
        if is_watched:
            self._rooms[room] = _Report(members)
        return members != (before.members if before else [])

    def forget_silent(self) -> bool:
        """Drop the rooms that have stopped reporting. Gives whether there were any."""
        oldest, count = anyio.current_time() - _KEPT, len(self._rooms)
        self._rooms = {key: room for key, room in self._rooms.items() if room.heard >= oldest}
        return len(self._rooms) < count
