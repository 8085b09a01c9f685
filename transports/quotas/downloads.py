"""Bounds what waits to go out, across connections.

A result's size is unknown until it is loaded, so a load waits until what is unsent is within the
limits, and each user has one load at a time. A run cannot wait. So while a limit is passed, the
readers that have stopped reading are dropped, and they can resume.
"""

import time
from collections.abc import AsyncGenerator, Generator
from contextlib import asynccontextmanager, contextmanager

import anyio

from ...core.delivery.outbox import Outbox
from ...core.engine.limits import Limits
from ...core.engine.tasks import Signal
from ...core.protocol.errors import Unavailable
from .accounts import Account

_MOST_LOADS = 16
_STALLED_AFTER = 2
_CHECK_INTERVAL = 0.25


class DownloadPool:
    """The outboxes of one server.

    No user counts for more than their own limit in the total, or one long history could fill it.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._total = 0
        self._size_by_user: dict[Account, int] = {}
        self._holders: dict[Outbox, Account] = {}
        self._loads = anyio.Semaphore(_MOST_LOADS, fast_acquire=True)
        self._has_room = Signal()
        self._checked_at = 0.0

    @contextmanager
    def track(self, outbox: Outbox, account: Account) -> Generator[None]:
        """Count what is unsent in an outbox as this user's, for the length of a block."""

        def on_unsent(change: int) -> None:
            self._count(account, change)
            if outbox.unsent:
                self._holders[outbox] = account
            else:
                self._holders.pop(outbox, None)
            if change > 0 and self._limit_in_the_way(account):
                self._drop_stalled_readers()

        outbox.on_unsent = on_unsent
        on_unsent(outbox.unsent)
        try:
            yield
        finally:
            outbox.on_unsent = lambda _: None
            self._holders.pop(outbox, None)
            self._count(account, -outbox.unsent)

    @asynccontextmanager
    async def loading(self, outbox: Outbox, account: Account) -> AsyncGenerator[None]:
        """Wait for room, then load a result and put it in the outbox within the block.

        Raises `Unavailable` if other connections leave no room within `send_timeout`.
        """
        deadline = None
        while True:
            await outbox.until_room()
            deadline = deadline or anyio.current_time() + self._limits.send_timeout
            async with account.loading:
                if outbox.has_room:
                    await self._until_room(account, deadline)
                    async with self._loads:
                        if not self._limit_in_the_way(account):
                            yield
                            return
                else:
                    deadline = None

    async def _until_room(self, account: Account, deadline: float) -> None:
        while limit := self._limit_in_the_way(account):
            if anyio.current_time() > deadline:
                full = self._limits.describe(limit)
                raise Unavailable(f"Results that are still unread fill {full}. Try again soon.")
            self._drop_stalled_readers()
            with anyio.move_on_after(_CHECK_INTERVAL):
                await self._has_room.next().wait()

    def _share(self, account: Account) -> int:
        limits = self._limits
        return limits.unsent_memory if account.is_sole_user else limits.user_unsent_memory

    def _limit_in_the_way(self, account: Account) -> str | None:
        if self._total >= self._limits.unsent_memory:
            return "unsent_memory"
        is_over = self._size_by_user.get(account, 0) >= self._share(account)
        return "user_unsent_memory" if is_over else None

    def _count(self, account: Account, change: int) -> None:
        if not change:
            return
        before, share = self._size_by_user.pop(account, 0), self._share(account)
        if after := before + change:
            self._size_by_user[account] = after
        self._total += min(after, share) - min(before, share)
        if change < 0 and not self._limit_in_the_way(account):
            self._has_room.fire()

    def _drop_stalled_readers(self) -> None:
        if (now := time.monotonic()) - self._checked_at >= _CHECK_INTERVAL:
            self._checked_at = now
            for outbox, account in self._holders.items():
                if outbox.blocked_for > _STALLED_AFTER and self._limit_in_the_way(account):
                    outbox.abort()
