"""The ASGI extensions that `manywire.composition.server.Server` offers. Other servers need none."""

import weakref
from collections.abc import AsyncIterator, Callable, Mapping, MutableMapping
from typing import Any, Protocol

from ..core.delivery.outbox import SendNow

_SEND_NOW = "manywire.send_now"
_SOCKET = "manywire.socket"


class ServerSocket(Protocol):
    """What the server lets the WebSocket endpoint do beyond ASGI."""

    def adopt(self) -> None:
        """Count the socket as unauthenticated, and pass its long messages on in pieces.

        Each piece is a `websocket.receive` event with `bytes`. All but the last have `more` set.
        """
        ...

    def mark_authenticated(self) -> None:
        """Stop counting the socket as unauthenticated."""
        ...

    async def send_slices(self, slices: AsyncIterator[bytes]) -> None:
        """Send one text message in fragments."""
        ...


def offer_send_now(
    scope: MutableMapping[str, Any], send: Callable[..., object], send_now: SendNow
) -> None:
    """Let a stream write without awaiting. `send` is the server's own method for that scope."""
    # Its owner holds the scope, and a cycle would keep both until a full garbage collection.
    offer = {"send": weakref.WeakMethod(send), "send_now": send_now}
    scope.setdefault("extensions", {})[_SEND_NOW] = offer


def find_send_now(scope: Mapping[str, Any], send: object) -> SendNow | None:
    """Return the extension, unless a middleware has wrapped `send` and must see each message."""
    offer = scope.get("extensions", {}).get(_SEND_NOW)
    return offer["send_now"] if offer and offer["send"]() == send else None


def offer_socket(scope: MutableMapping[str, Any], socket: ServerSocket) -> None:
    """Put the extension in a WebSocket's scope."""
    scope.setdefault("extensions", {})[_SOCKET] = {"socket": socket}


def find_socket(scope: Mapping[str, Any]) -> ServerSocket | None:
    """Return the extension, if the server has it."""
    return scope.get("extensions", {}).get(_SOCKET, {}).get("socket")
