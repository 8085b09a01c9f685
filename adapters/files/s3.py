"""Files' bytes in an S3 bucket, or on a server that speaks its protocol."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import anyio
import anyio.to_thread

from ...core.chats.file_store import Contents
from ...core.engine.limits import MIB
from ...core.engine.log import logger
from ...core.protocol.errors import Unavailable, UsageError
from ..extras import needs_extra

with needs_extra("s3"):
    from obstore.exceptions import BaseError
    from obstore.store import S3Store

T = TypeVar("T")
_OBJECT_SIZE = 4 * MIB
"""Readers work out an object's key from this, so it is part of the stored format."""
_THREADS = 32
_RETRIES: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}


class S3Files(Contents):
    """Keeps bytes under `s3://BUCKET/PREFIX`. `options` go to obstore's `S3Store.from_url`.

    Credentials, the region and the endpoint come from the usual `AWS_` variables. A file is one
    object for each 4 MiB. A multipart upload that a crash cut off would stay in the bucket unseen,
    while these can be listed and removed.
    """

    write_size = _OBJECT_SIZE

    def __init__(self, url: str, **options: Any) -> None:
        try:
            self._bucket = S3Store.from_url(url, **{"retry_config": _RETRIES, **options})
        except (BaseError, ValueError) as error:
            raise UsageError(f"Cannot use this bucket for files: {_cause(error)}") from None
        # obstore's async calls need asyncio. Its blocking ones work under any event loop.
        self._threads = anyio.CapacityLimiter(_THREADS)

    async def write_content(self, content_id: str, start: int, data: bytes) -> None:
        key = _key(content_id, start)
        await self._call(lambda: self._bucket.put(key, data, use_multipart=False))

    async def read_content(self, content_id: str, start: int, most: int) -> bytes:
        key, offset = _key(content_id, start), start % _OBJECT_SIZE

        def read() -> bytes:
            try:
                return bytes(self._bucket.get_range(key, start=offset, length=most))
            except FileNotFoundError:
                return b""

        return await self._call(read)

    async def remove_contents(self, content_ids: Sequence[str]) -> None:
        def remove(content_id: str) -> None:
            for page in self._bucket.list(content_id):  # pyright: ignore[reportUnknownMemberType]
                self._bucket.delete([found["path"] for found in page])

        for content_id in content_ids:
            await self._call(lambda content_id=content_id: remove(content_id))

    async def _call(self, work: Callable[[], T]) -> T:
        try:
            return await anyio.to_thread.run_sync(work, limiter=self._threads)
        except (BaseError, OSError) as error:
            logger().error("the bucket failed", error=_cause(error))
            raise Unavailable("The storage for files is unavailable. Try again soon.") from None


def _key(content_id: str, start: int) -> str:
    return f"{content_id}/{start // _OBJECT_SIZE}"


def _cause(error: Exception) -> str:
    """Return obstore's message without the dump of its error that follows."""
    return " ".join(str(error).partition("Debug source")[0].split())
