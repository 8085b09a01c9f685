"""Bounds the requests that are on their way in, from their first byte until they are accepted.

Bytes count as they arrive, so a slow sender holds only what it has sent. Past a limit, senders
wait. The oldest upload never waits, or they could all be waiting for each other. So each limit can
be passed by one request.
"""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext

import anyio
import attrs

from ...core.engine.limits import Limits
from ...core.engine.pacing import take_steps
from ...core.protocol.codec import JsonObject
from ...core.protocol.errors import Refusal, Unavailable
from ...core.protocol.sliced_json import SLICE
from ..decoding import decode_request
from ..requests import too_large
from ..resends import Mark, Resends
from ..trimming import Trimmer
from .accounts import Account

HEAD_SIZE = 1024


@attrs.define
class _UserUploads:
    size: int = 0
    oldest_first: OrderedDict["Upload", None] = attrs.field(factory=OrderedDict["Upload", None])
    waiting: OrderedDict["Upload", tuple[int, anyio.Event]] = attrs.field(
        factory=OrderedDict["Upload", tuple[int, anyio.Event]]
    )
    """The size that each asked for, and the event that grants it."""


class UploadPool:
    """The uploads of all authenticated users. Those within one slice are not counted."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._total = 0
        self._sizes = OrderedDict[Upload, int]()
        self._users: dict[Account, _UserUploads] = {}

    async def grow(self, upload: "Upload", size: int) -> None:
        """Wait until the upload may be this large. Raises `Unavailable` after a deadline."""
        if size <= SLICE or upload.refusal:
            return None
        if upload not in self._sizes:
            self._sizes[upload] = 0
            self._users.setdefault(upload.account, _UserUploads()).oldest_first[upload] = None
        if (limit := self._limit_in_the_way(upload, size)) is None:
            return self._resize(upload, size)
        self._users[upload.account].waiting[upload] = size, (granted := anyio.Event())
        with anyio.move_on_after(self._limits.receive_timeout):
            return await granted.wait()
        raise Unavailable(f"Other requests fill {self._limits.describe(limit)}. Try again soon.")

    def release(self, upload: "Upload") -> None:
        """Stop counting an upload, and let others go on in its place."""
        if upload not in self._sizes:
            return
        self._resize(upload, 0)
        own = self._users[upload.account]
        own.waiting.pop(upload, None)
        del self._sizes[upload], own.oldest_first[upload]
        if not own.oldest_first:
            del self._users[upload.account]
        for user in self._users.values():
            self._grant(user, next(iter(user.oldest_first)))
            while user.waiting and self._grant(user, next(iter(user.waiting))):
                pass

    def _grant(self, user: _UserUploads, upload: "Upload") -> bool:
        """Let an upload go on, if it is waiting and there is now room for it."""
        if upload not in user.waiting or self._limit_in_the_way(upload, user.waiting[upload][0]):
            return False
        size, granted = user.waiting.pop(upload)
        self._resize(upload, size)
        granted.set()
        return True

    def _limit_in_the_way(self, upload: "Upload", size: int) -> str | None:
        own, growth = self._users[upload.account], size - self._sizes[upload]
        is_exempt = upload.account.is_sole_user or upload is next(iter(own.oldest_first))
        if own.size + growth > self._limits.user_request_memory and not is_exempt:
            return "user_request_memory"
        is_oldest = upload is next(iter(self._sizes))
        if self._total + growth > self._limits.request_memory and not is_oldest:
            return "request_memory"
        return None

    def _resize(self, upload: "Upload", size: int) -> None:
        growth, self._sizes[upload] = size - self._sizes[upload], size
        self._total += growth
        self._users[upload.account].size += growth


class UnauthenticatedPool:
    """The first frames of sockets whose user is unknown.

    The stock client's credentials follow the messages in its first frame, so each socket has to be
    allowed a whole one. Waiting would let anyone hold up everyone's first frames. Instead, past a
    limit on their sum, the sender who began first is cut off.
    """

    def __init__(self, limits: Limits) -> None:
        self._limit = 4 * limits.request_size
        self._total = 0
        self._sizes = OrderedDict[Upload, int]()

    async def grow(self, upload: "Upload", size: int) -> None:
        """Count the upload as this large, with any bytes of it that were discarded."""
        self._total += size - self._sizes.get(upload, 0)
        self._sizes[upload] = size
        while self._total > self._limit:
            oldest = next(iter(self._sizes))
            self.release(oldest)
            oldest.cut_off()

    def release(self, upload: "Upload") -> None:
        """Stop counting an upload."""
        self._total -= self._sizes.pop(upload, 0)


class Upload:
    """One request's bytes. Call `release` when nothing holds them, or what they decode to."""

    def __init__(
        self,
        pool: UploadPool | UnauthenticatedPool,
        account: Account,
        limits: Limits,
        resends: Resends,
        cut_off: Callable[[], object],
    ) -> None:
        self.account = account
        self.cut_off = cut_off
        self.head = b""
        """The first bytes, which outlast a refusal."""
        self.refusal: Refusal | None = None
        """Why the rest is being discarded. `decode` raises it."""
        self._pool = pool
        self._limits = limits
        self._resends = resends
        self._mark: Mark | None = None
        self._data: bytes | bytearray = b""
        self._size = self._received = 0
        self._trimmer: Trimmer | None = None
        self.is_trimmed = False
        """Whether it is past `request_size`, so that earlier turns lose their inline files."""

    def expect(self, size: int, *, may_trim: bool) -> None:
        """Learn the size that the sender has declared, and raise `TooLarge` if it cannot fit."""
        limits = self._limits
        if size > max(limits.request_size, limits.resent_size if may_trim else 0):
            raise too_large(limits, "resent_size" if may_trim else "request_size")
        if may_trim:
            self._trimmer, self.is_trimmed = Trimmer(), size > limits.request_size

    async def count(self, size: int) -> None:
        """Wait until there is room for this many bytes that the caller holds by itself."""
        await self._pool.grow(self, size)

    async def add(self, piece: bytes | bytearray) -> None:
        """Take the next bytes, once there is room for them."""
        self._size += len(piece)
        self._received += len(piece)
        self.head += piece[: HEAD_SIZE - len(self.head)]
        if self.refusal is None and self._data:
            self._data = bytearray(self._data) if isinstance(self._data, bytes) else self._data
            self._data += piece
        elif self.refusal is None:
            self._data = piece
        if self._trimmer and (self.is_trimmed or self._size > self._limits.request_size):
            await self._trim(self._trimmer)
        if self.refusal is None and self._size > self._limits.request_size:
            self._refuse(too_large(self._limits))
        try:
            await self._pool.grow(self, self._size)
        except Unavailable as refusal:
            self._refuse(refusal.with_traceback(None))

    async def decode(self) -> JsonObject:
        """Return the request, or raise a `Refusal`. Other tasks run while a long one is decoded."""
        return await self._decode(self._take())

    async def decode_send(self, *, is_frame: bool = False) -> JsonObject:
        """Like `decode`, but if it is an AI SDK's send, its `messages` may be `Resent`."""
        value, self._mark = await self._resends.decode(
            self._take(), self._decode, is_frame=is_frame
        )
        return value

    def accept_send(self) -> None:
        """Release a send that was accepted. The chat's next one need not be decoded whole."""
        if self._mark:
            self._resends.keep(self._mark)
        self.release()

    def _take(self) -> bytes | bytearray:
        if self.refusal:
            raise self.refusal
        raw, self._data = self._data, b""
        return raw

    async def _decode(self, raw: bytes | bytearray) -> JsonObject:
        steps = decode_request(raw, self._limits)
        async with self.account.decoding if len(raw) > SLICE else nullcontext():
            return await take_steps(steps)

    def release(self) -> None:
        """Stop counting the request, and drop its bytes. Calling it again does nothing."""
        self._data = b""
        self._pool.release(self)

    async def _trim(self, trimmer: Trimmer) -> None:
        self._data = bytearray(self._data) if isinstance(self._data, bytes) else self._data
        await trimmer.trim(self._data)
        self.is_trimmed, self._size = True, len(self._data)
        if self._received > max(self._limits.resent_size, self._limits.request_size):
            self._refuse(too_large(self._limits, "resent_size"))

    def _refuse(self, refusal: Refusal) -> None:
        self.refusal = refusal
        self.release()
