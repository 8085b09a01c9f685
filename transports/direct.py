"""The ASGI extensions that `manywire.composition.server.Server` offers. Other servers need none.

With one, a stream writes to its connection without awaiting. By the other, the server learns which
sockets have yet to authenticate.
"""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from ..core.delivery.outbox import SendNow

_SEND_NOW = "manywire.send_now"
_STRANGER = "manywire.stranger"

MarkStranger = Callable[[bool], None]
"""Tells the server whether a socket's user is still unknown."""


def offer_send_now(scope: MutableMapping[str, Any], send: object, send_now: SendNow) -> None:
    """Put the extension in a scope. `send` is the server's own for that scope."""
    scope.setdefault("extensions", {})[_SEND_NOW] = {"send": send, "send_now": send_now}


def find_send_now(scope: MutableMapping[str, Any], send: object) -> SendNow | None:
    """Give the extension, unless a middleware has wrapped `send` and so has to see each message."""
    offer = scope.get("extensions", {}).get(_SEND_NOW)
    return offer["send_now"] if offer and offer["send"] == send else None


def offer_mark_stranger(scope: MutableMapping[str, Any], mark: MarkStranger) -> None:
    """Put the extension in a WebSocket's scope."""
    scope.setdefault("extensions", {})[_STRANGER] = {"mark": mark}


def mark_stranger(scope: Mapping[str, Any], is_stranger: bool) -> None:
    """Tell the server, if it wants to know."""
    if offer := scope.get("extensions", {}).get(_STRANGER):
        offer["mark"](is_stranger)
