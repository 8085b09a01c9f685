"""Frames on standard input and output, for a desktop app's sidecar."""

from .writer import IPCWriter

__all__ = ["IPCWriter"]
