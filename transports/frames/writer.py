"""Writes the frames that answer one request."""

from collections.abc import Sequence
from typing import ClassVar

from ...core.delivery.outbox import Outbox
from ...core.delivery.viewer import Viewer
from ...core.protocol.codec import JsonObject
from .encoder import FrameEncoder


class FrameWriter(Viewer):
    """A buffered writer with a `FrameEncoder`. It can also watch a chat, for a `join`."""

    PREFIX: ClassVar[bytes] = b""
    TERMINATOR: ClassVar[bytes]

    def __init__(self, outbox: Outbox, request_id: str = "") -> None:
        self.frames = FrameEncoder(request_id, self.TERMINATOR, self.PREFIX)
        super().__init__(outbox, self.frames)

    def on_ending(self) -> None:
        if not self.frames.is_join:
            self.end()

    def end_with_result(self, *parts: bytes) -> None:
        """End the request with a `result` frame around the parts of a JSON value."""
        self.end(self.frames.result(self.with_link_base(parts)))

    def acknowledge(self) -> None:
        """Write an `accepted` frame, which says that a send is stored."""
        self.put(self.frames.frame("accepted"))

    def show_history(self, start: int, bodies: Sequence[bytes], has_earlier: bool) -> None:
        """Write a `history` frame."""
        self.put(self.frames.history(start, self.with_link_base(bodies), has_earlier))

    def show_presence(self, joined: Sequence[JsonObject], left: Sequence[str], own: str) -> None:
        """Write a `presence` frame."""
        self.put(self.frames.frame("presence", joined=joined, left=left, self=own))
