"""Any number of requests over one channel. One task reads, and sorts frames into their inboxes."""

import itertools
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup, TaskStatus

from ...core.delivery.backlog import Backlog
from ...core.engine.limits import MIB
from ...core.engine.tasks import Signal, background
from ...core.protocol import codec, errors
from ...core.protocol.chunks import Chunk
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import ManywireError, TooSlow, Unavailable
from ...core.protocol.raw import parse_chunk

TIMEOUT = 30
BUFFER_SIZE = 128 * MIB

_LAST_FRAMES = ("end", "no-active", "result", "error")


class Disconnected(ManywireError):
    """The connection could not be made, or is lost. Every request on it raises this."""


class Channel(Protocol):
    """Carries whole frames. Both methods raise `Disconnected` once the other end has gone."""

    async def send(self, frame: bytes, /) -> None: ...

    async def receive(self) -> bytes: ...


class Inbox:
    """What has come for one request and is not read yet. Deltas that wait here are joined."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._backlog = Backlog()
        self._taken: list[Any] = []
        self._failure: ManywireError | None = None
        self._changed = Signal()

    def put(self, item: Chunk | bytes) -> bool:
        """Keep a chunk, or the JSON of another frame. False if there is no room for it."""
        self._changed.fire()
        return self._backlog.add(item, self._limit)

    def fail(self, failure: ManywireError) -> None:
        """Have this raised after what has already come."""
        self._failure = failure
        self._changed.fire()

    async def wait(self) -> Chunk | bytes:
        """Return the next item and leave it in place."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        while not self._taken:
            if self._backlog.items:
                self._taken = self._backlog.take()[::-1]
            elif self._failure:
                raise self._failure
            else:
                await self._changed.next().wait()
        return self._taken[-1]

    async def take(self) -> Chunk | JsonObject:
        """Return the next chunk or other frame. Cancelling this loses nothing."""
        item = await self.wait()
        self._taken.pop()
        return item if isinstance(item, Chunk) else codec.loads(item)


class Connection:
    """The client's side of the frame protocol. `open_connection` makes one."""

    def __init__(self, channel: Channel, tasks: TaskGroup, timeout: float, limit: int) -> None:
        self._channel = channel
        self._tasks = tasks
        self._timeout = timeout
        self._limit = limit
        self._ids = itertools.count(1)
        self._inboxes: dict[str, Inbox] = {}
        self._writing = anyio.Lock()
        self._failure: Disconnected | None = None

    @asynccontextmanager
    async def request(self, kind: str, **fields: Json) -> AsyncGenerator[Inbox]:
        """Send a frame and collect its answers. Leaving early detaches, and stops no run."""
        if self._failure:
            raise self._failure
        request_id = str(next(self._ids))
        inbox = self._inboxes[request_id] = Inbox(self._limit)
        try:
            await self._post(kind, request_id, **fields).wait()
            yield inbox
        finally:
            self._detach(request_id, errors.UsageError("Read a stream inside its `async with`."))

    async def first(self, inbox: Inbox) -> Chunk | bytes:
        """Wait for an answer that the server gives at once, and leave it in the inbox."""
        with anyio.move_on_after(self._timeout):
            return await inbox.wait()
        raise Unavailable(f"The server did not answer within {self._timeout:g} s.")

    async def call(self, kind: str, **fields: Json) -> Json:
        """Make a request that has one `result`, and return its data."""
        async with self.request(kind, **fields) as inbox:
            await self.first(inbox)
            result = await inbox.take()
        assert not isinstance(result, Chunk)
        return result["data"]

    async def read(self) -> None:
        """Sort frames until the channel ends. It never waits for a request's reader."""
        try:
            while True:
                self._deliver(await self._channel.receive())
        except Disconnected as failure:
            self.close(failure)
        finally:
            self.close()

    def close(self, failure: Disconnected | None = None) -> None:
        """Fail the open requests and all later ones. The first failure is the one that counts."""
        self._failure = self._failure or failure or Disconnected("The client is closed.")
        while self._inboxes:
            self._inboxes.popitem()[1].fail(self._failure)
        self._tasks.cancel_scope.cancel()

    def _deliver(self, raw: bytes) -> None:
        try:
            frame = codec.loads(raw)
            kind, request_id = frame["type"], frame["requestId"]
            if (inbox := self._inboxes.get(request_id)) is None:
                return
            if kind == "error":
                inbox.fail(errors.refusal_for(frame["code"], frame["errorText"]))
            elif not inbox.put(parse_chunk(frame["chunk"]) if kind == "chunk" else raw):
                full = f"More than the buffer_size of {self._limit} bytes is unread. Resume."
                self._detach(request_id, TooSlow(full))
        except (ValueError, LookupError, TypeError) as error:
            raise Disconnected(f"The server sent something that is not a frame: {error}") from error
        if kind in _LAST_FRAMES:
            self._inboxes.pop(request_id, None)

    def _detach(self, request_id: str, failure: ManywireError) -> None:
        if inbox := self._inboxes.pop(request_id, None):
            inbox.fail(failure)
            self._post("detach", request_id)

    def _post(self, kind: str, request_id: str, **fields: Json) -> anyio.Event:
        """Write in a task of the connection, so that a cancelled caller leaves no half frame."""
        frame, written = {"type": kind, "requestId": request_id, **fields}, anyio.Event()
        self._tasks.start_soon(self._write, codec.dumps(frame), written)
        return written

    async def _write(self, frame: bytes, written: anyio.Event) -> None:
        try:
            # The reader finds out why a channel broke, after the frames that came before.
            with suppress(Disconnected):
                async with self._writing:
                    with anyio.fail_after(self._timeout):
                        await self._channel.send(frame)
        except TimeoutError:
            self.close(Disconnected(f"The server read nothing for {self._timeout:g} s."))
        finally:
            written.set()


@asynccontextmanager
async def open_connection(
    channel: Channel, timeout: float, buffer_size: int
) -> AsyncGenerator[Connection]:
    """Read from a channel for the length of a block. Its failure does not cancel the block."""

    async def run(*, task_status: TaskStatus[Connection]) -> None:
        async with anyio.create_task_group() as tasks:
            connection = Connection(channel, tasks, timeout, buffer_size)
            task_status.started(connection)
            await connection.read()

    async with background() as owner:
        connection: Connection = await owner.start(run)
        try:
            yield connection
        finally:
            connection.close()
