"""uvicorn's HTTP connection, with bounds on what comes before the app, and with `send_now`."""

import asyncio
import functools
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, cast

from ..core.engine.limits import Limits
from ..transports.extensions import offer_send_now
from ..transports.quotas.unauthenticated import UnauthenticatedConnections

_LARGEST_HEAD = 64 * 1024
_MOST_PIPELINED = 16
_REQUESTS_PER_TURN = 64


class _Pacer:
    """Spreads a rush of requests over turns of the event loop, so that streams go on meanwhile."""

    def __init__(self) -> None:
        self._begun = 0
        self._waiting = deque[Callable[[], None]]()

    def has_room(self) -> bool:
        """Count a request in this turn, unless the turn is full."""
        if self._begun >= _REQUESTS_PER_TURN:
            return False
        if not self._begun:
            asyncio.get_running_loop().call_soon(self._next_turn)
        self._begun += 1
        return True

    def defer(self, begin: Callable[[], None]) -> None:
        """Call this in the first later turn that has room."""
        self._waiting.append(begin)

    def _next_turn(self) -> None:
        self._begun = 0
        while self._waiting and self.has_room():
            self._waiting.popleft()()


def http_protocol(
    limits: Limits, unauthenticated: UnauthenticatedConnections
) -> type[asyncio.Protocol]:
    """Return the HTTP protocol class. It needs httptools."""
    from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

    pacer = _Pacer()

    class BoundedProtocol(HttpToolsProtocol):
        """httptools takes a request's head of any size, for any time, before the app can refuse."""

        _head_timer: asyncio.TimerHandle | None = None
        _head_size = 0

        def connection_made(self, transport: asyncio.Transport) -> None:
            super().connection_made(transport)
            unauthenticated.admit(transport)
            self._await_head()

        def data_received(self, data: bytes) -> None:
            if (self.cycle and not self.cycle.response_complete) or pacer.has_room():
                self._parse(data)
            else:
                self.flow.pause_reading()
                pacer.defer(functools.partial(self._parse_deferred, data))

        def _parse_deferred(self, data: bytes) -> None:
            if not self.transport.is_closing():
                self.flow.resume_reading()
                self._parse(data)

        def _parse(self, data: bytes) -> None:
            timer = self._head_timer
            super().data_received(data)
            # With the same timer before and after, all of these bytes were the head's.
            if timer and timer is self._head_timer:
                self._head_size += len(data)
                if self._head_size > _LARGEST_HEAD and not self.transport.is_closing():
                    self.send_400_response("The request line and headers are past 64 KiB.")
            elif self._is_idle():
                # These were the rest of a refused body, and they cancelled uvicorn's idle timer.
                self.timeout_keep_alive_task = self.loop.call_later(
                    limits.receive_timeout, self.timeout_keep_alive_handler
                )

        def on_message_begin(self) -> None:
            super().on_message_begin()
            self._await_head()

        def on_headers_complete(self) -> None:
            self._stop_waiting()
            if len(self.pipeline) >= _MOST_PIPELINED:
                # This stops the parser. uvicorn answers 400 and closes the connection.
                raise ValueError("too many pipelined requests")
            unauthenticated.discard(self.transport)
            super().on_headers_complete()
            if self.cycle and self.cycle.scope is self.scope:
                send_now = functools.partial(_send_body_now, weakref.proxy(self.cycle))
                offer_send_now(cast(Any, self.scope), self.cycle.send, send_now)

        def on_response_complete(self) -> None:
            if not self.pipeline and self in self.connections:
                unauthenticated.add(self.transport)
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            unauthenticated.discard(self.transport)
            self._stop_waiting()
            super().connection_lost(exc)

        def _is_idle(self) -> bool:
            is_answered = bool(self.cycle and self.cycle.response_complete)
            # After an upgrade, the transport is a WebSocket's.
            return is_answered and not self._head_timer and self in self.connections

        def _await_head(self) -> None:
            if self._head_timer is None:
                self._head_size = 0
                self._head_timer = self.loop.call_later(
                    limits.receive_timeout, self.transport.close
                )

        def _stop_waiting(self) -> None:
            if self._head_timer:
                self._head_timer.cancel()
                self._head_timer = None

    return BoundedProtocol


def _send_body_now(cycle: Any, pieces: list[bytes]) -> bool:
    if not cycle.chunked_encoding or cycle.flow.write_paused or cycle.transport.is_closing():
        return False
    body = b"".join(pieces)
    cycle.transport.write(b"%x\r\n%b\r\n" % (len(body), body))
    return True
