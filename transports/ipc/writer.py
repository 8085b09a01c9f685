"""Frames as lines."""

from ..frames.writer import FrameWriter


class IPCWriter(FrameWriter):
    """Writes UTF-8 lines. Its outbox's payloads are to be sent one after another."""

    TERMINATOR = b"\n"
