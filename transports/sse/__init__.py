"""The UI message stream over HTTP, as server-sent events."""

from .writer import HEADERS, SSEWriter

__all__ = ["HEADERS", "SSEWriter"]
