"""Reads a merged stream of chunks."""

from collections.abc import AsyncIterable, Callable
from contextlib import suppress

import anyio
import anyio.lowlevel

from ..protocol.chunks import Chunk
from ..protocol.raw import RawChunk

_CHUNKS_PER_TURN = 64


async def read_stream(
    stream: AsyncIterable[Chunk | RawChunk], write: Callable[[Chunk | RawChunk], None], grace: float
) -> None:
    """Write each chunk, and close the stream within `grace` seconds however this ends."""
    chunks, count = aiter(stream), 0
    try:
        async for chunk in chunks:
            write(chunk)
            count += 1
            if count % _CHUNKS_PER_TURN == 0:
                await anyio.lowlevel.checkpoint()
    except BaseException as error:
        # The generator may hold a task group across its yield. It has to see the real
        # exception, in this task, to unwind it.
        if throw := getattr(chunks, "athrow", None):
            with suppress(StopAsyncIteration):
                await throw(error)
        raise
    finally:
        if close := getattr(chunks, "aclose", None):
            with anyio.move_on_after(grace, shield=True):
                await close()
