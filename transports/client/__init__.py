"""An async client for the frames, over a WebSocket or a sidecar's pipes."""

from ...core.protocol.errors import Restarted
from .answer import Answer
from .client import Client
from .connection import Disconnected
from .replies import approve, deny, tool_error, tool_result
from .room import History, Member, Presence, Room
from .sidecar import SidecarExited, spawn
from .values import Author, ChatSummary, Feedback, Version, author_of, version_of
from .websocket import connect

__all__ = [
    "Answer",
    "Author",
    "ChatSummary",
    "Client",
    "Disconnected",
    "Feedback",
    "History",
    "Member",
    "Presence",
    "Restarted",
    "Room",
    "SidecarExited",
    "Version",
    "approve",
    "author_of",
    "connect",
    "deny",
    "spawn",
    "tool_error",
    "tool_result",
    "version_of",
]
