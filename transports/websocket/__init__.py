"""Rooms over WebSocket, in an ASGI app or on a plain `websockets` server."""

from .writer import RoomWriter

__all__ = ["RoomWriter"]
