"""An async client for the frames, over a WebSocket or a sidecar's pipes."""

from ...core.protocol.errors import Restarted
from .client import ChatSummary, Client
from .connection import Disconnected
from .replies import approve, deny, tool_error, tool_result
from .sidecar import SidecarExited, spawn
from .streams import Answer, History, Member, Presence, Room
from .websocket import connect

__all__ = [
    "Answer",
    "ChatSummary",
    "Client",
    "Disconnected",
    "History",
    "Member",
    "Presence",
    "Restarted",
    "Room",
    "SidecarExited",
    "approve",
    "connect",
    "deny",
    "spawn",
    "tool_error",
    "tool_result",
]
