"""Frames as WebSocket messages."""

from ..frames.writer import FrameWriter


class RoomWriter(FrameWriter):
    """Writes to one place in a room. Each of its outbox's payloads is one text message."""

    TERMINATOR = b""
