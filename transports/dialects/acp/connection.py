"""Puts the `acp` package's JSON-RPC connection on the host's lines.

The package matches responses to requests and runs the handlers. Its own stdio transport is not
used, so that its messages and the encoder's deltas go out through one outbox, in order.
"""

import re
from collections.abc import Awaitable, Callable

import anyio
import attrs
from acp import RequestError
from acp.connection import Connection

from ....core.delivery.outbox import Outbox
from ....core.delivery.viewer import Viewer
from ....core.engine.log import as_refusal
from ....core.engine.tasks import Signal
from ....core.protocol import codec
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import BadRequest, JSONError, Refusal, TooMany
from ...quotas import Upload
from .errors import refused

RequestId = int | str | None

_LEADING_ID = re.compile(rb'\s*\{[^{]*?"id"\s*:\s*(-?\d{1,18}|"[ !#-\[\]-~]*")\s*,')


@attrs.frozen
class Result:
    """A handler's result, with what to do once the response has its place in the output."""

    value: JsonObject
    then: Callable[[], object]


class Peer:
    """The client, as the agent reaches it. `handle` gets each method and its parameters."""

    def __init__(
        self, outbox: Outbox, handle: Callable[[str, Json], Awaitable[JsonObject | Result]]
    ) -> None:
        self.outbox = outbox
        self._handle = handle
        self._incoming, self._received = anyio.create_memory_object_stream[JsonObject]()
        self._open: dict[RequestId, Upload] = {}
        """The client's requests that have not been answered."""
        self._unsent = 0
        """How many responses wait in the outbox."""
        self._answered = Signal()
        transport = _Transport(self._send, self._received.receive)
        self._connection = Connection(self._call, transport, listening=False)

    async def serve(self) -> None:
        """Run the handlers until cancelled, and then end them."""
        with self._incoming, self._received:
            self._connection.start_listening()
            try:
                await anyio.sleep_forever()
            finally:
                with anyio.move_on_after(self.outbox.limits.stop_grace, shield=True):
                    await self._connection.close()

    async def request(self, method: str, params: JsonObject) -> Json:
        """Ask the client, or raise its `RequestError`. Cancelling this withdraws the request."""
        return await self._connection.send_request(method, params)

    def write(self, lines: bytes) -> anyio.Event:
        """Queue lines behind all that was written before. The event is set once they are sent."""
        viewer = Viewer(self.outbox)
        viewer.end(lines)
        return viewer.done

    async def receive(self, upload: Upload) -> None:
        """Take one line. A bad one gets an error, and disturbs no other request."""
        while self._unsent >= self.outbox.limits.socket_requests:
            await self._answered.next().wait()
        request_id: RequestId = None
        try:
            message = await _decode(upload)
            request_id = _read_id(message)
            if not _is_well_formed(message):
                raise RequestError.invalid_request()
            if "method" in message and "id" in message:
                self._admit(request_id)
                self._open[request_id] = upload
            else:
                upload.release()
        except (RequestError, Refusal) as error:
            upload.release()
            if isinstance(error, Refusal):
                error, request_id = refused(error), _guess_id(upload, request_id)
            response = {"jsonrpc": "2.0", "id": request_id, "error": error.to_error_obj()}
            await self.write(codec.dumps(response) + b"\n").wait()
        else:
            await self._incoming.send(message)

    async def until_answered(self) -> None:
        """Wait until each of the client's requests has its response."""
        while self._open or self._unsent:
            await self._answered.next().wait()

    def _admit(self, request_id: RequestId) -> None:
        limits = self.outbox.limits
        if request_id in self._open:
            raise BadRequest("id: a request with this id is still open")
        if len(self._open) >= limits.socket_requests:
            raise TooMany(f"This connection is at {limits.describe('socket_requests')}.")

    async def _call(self, method: str, params: Json, is_notification: bool) -> Json:
        try:
            return await self._handle(method, params)
        except Exception as error:
            # The package would send the exception's own text, which may hold a secret.
            fault = error if isinstance(error, RequestError) else refused(as_refusal(error))
            if not is_notification:
                raise fault from None

    async def _send(self, message: JsonObject) -> None:
        if isinstance(result := message.get("result"), Result):
            message["result"] = result.value
        sent = self.write(codec.dumps(message) + b"\n")
        if isinstance(result, Result):
            result.then()
        if "method" in message:
            await sent.wait()
            return
        self._open.pop(message["id"]).release()
        self._unsent += 1
        await sent.wait()
        self._unsent -= 1
        self._answered.fire()


@attrs.frozen
class _Transport:
    """What the package needs of a transport: whole messages, in both directions."""

    _send: Callable[[JsonObject], Awaitable[None]]
    _receive: Callable[[], Awaitable[JsonObject]]

    async def send(self, message: JsonObject) -> None:
        await self._send(message)

    async def receive(self) -> JsonObject:
        return await self._receive()

    async def close(self) -> None:
        """Do nothing, since the pipes are the process's."""


async def _decode(upload: Upload) -> JsonObject:
    try:
        return await upload.decode()
    except BadRequest as refusal:
        if isinstance(refusal.__context__, JSONError):
            raise RequestError.parse_error({"details": str(refusal)}) from None
        if _LEADING_ID.match(upload.head):
            raise
        raise RequestError.invalid_request({"details": str(refusal)}) from None


def _read_id(message: JsonObject) -> RequestId:
    if (found := message.get("id")).__class__ not in (int, str, type(None)):
        raise RequestError.invalid_request()
    return found


def _is_well_formed(message: JsonObject) -> bool:
    if "method" in message:
        return isinstance(message["method"], str)
    return "id" in message and ("result" in message or isinstance(message.get("error"), dict))


def _guess_id(upload: Upload, known: RequestId) -> RequestId:
    """Find the id of a request that was not decoded, so that its sender is not left waiting."""
    found = _LEADING_ID.match(upload.head)
    return codec.loads(found[1]) if found and known is None else known
