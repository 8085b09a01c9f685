"""The user's chats as sessions."""

import datetime
import os

from ....core.engine.turn import LOCAL_USER
from ....core.protocol.codec import JsonObject
from ....core.runs.orchestrator import Orchestrator

CWD = "cwd"
"""The key of a session's folder in its chat's metadata."""

_PAGE = 50


async def list_sessions(chats: Orchestrator, cwd: str | None, cursor: str | None) -> JsonObject:
    """Return a page of sessions, newest first, and with `cwd` only those of that folder.

    A chat that another front end began has no folder, so it is in every folder's list.
    """
    sessions: list[JsonObject] = []
    while True:
        page = await chats.list_chats(LOCAL_USER, _PAGE, cursor)
        described = (_describe(chat, cwd or os.getcwd()) for chat in page["chats"])
        sessions += [session for session in described if cwd in (None, session["cwd"])]
        if not (cursor := page["cursor"]):
            return {"sessions": sessions}
        if len(sessions) >= _PAGE:
            return {"sessions": sessions, "nextCursor": cursor}


def _describe(chat: JsonObject, default_cwd: str) -> JsonObject:
    cwd = chat["metadata"].get(CWD)
    updated_at = datetime.datetime.fromtimestamp(chat["updatedAt"] / 1000, datetime.UTC)
    return {
        "sessionId": chat["id"],
        "cwd": cwd if isinstance(cwd, str) and os.path.isabs(cwd) else default_cwd,
        "title": chat["title"] or None,
        "updatedAt": updated_at.isoformat(timespec="milliseconds"),
    }
