"""An ASGI extension by which a server lets a stream write to its connection without awaiting.

`manywire.composition.server.Server` offers it. Anywhere else the outbox's task does all sending.
"""

from collections.abc import MutableMapping
from typing import Any

from ..core.engine.outbox import SendNow

_NAME = "manywire.send_now"


def offer_send_now(scope: MutableMapping[str, Any], send: object, send_now: SendNow) -> None:
    """Put the extension in a scope. `send` is the server's own for that scope."""
    scope.setdefault("extensions", {})[_NAME] = {"send": send, "send_now": send_now}


def find_send_now(scope: MutableMapping[str, Any], send: object) -> SendNow | None:
    """Give the extension, unless a middleware has wrapped `send` and so has to see each message."""
    offer = scope.get("extensions", {}).get(_NAME)
    return offer["send_now"] if offer and offer["send"] == send else None
