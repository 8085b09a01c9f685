"""Keeps connections that are nobody's from crowding out those of users. It runs on asyncio."""

import asyncio
from collections import OrderedDict

from ...core.engine.limits import Limits
from .accounts import open_files_limit

_BATCH = 64


class UnauthenticatedConnections:
    """A server's connections that are between requests, or whose user is not yet known.

    When there are too many, the oldest is closed. Refusing the newest would let anyone who opens
    enough of them keep everyone else out.
    """

    def __init__(self, limits: Limits) -> None:
        self._limit = limits.unauthenticated_connections
        self._oldest_first = OrderedDict[asyncio.Transport, None]()

    def admit(self, transport: asyncio.Transport) -> None:
        """Add a new connection, and make room for it."""
        self.add(transport)
        # A new socket gets the lowest free descriptor, so its number tells how many are in use.
        lacks_files = transport.get_extra_info("socket").fileno() > open_files_limit() * 3 / 4
        count = len(self._oldest_first)
        # The next connections reuse the freed numbers and pass unnoticed, so free a good many.
        excess = min(count // 4, _BATCH) if lacks_files and count > _BATCH else count - self._limit
        for _ in range(excess):
            self._oldest_first.popitem(last=False)[0].abort()

    def add(self, transport: asyncio.Transport) -> None:
        """Count a connection, until `discard`."""
        self._oldest_first[transport] = None

    def discard(self, transport: asyncio.Transport) -> None:
        """Stop counting a connection that is in use, or is gone."""
        self._oldest_first.pop(transport, None)
