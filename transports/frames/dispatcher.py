"""The server's side of one connection: any number of requests, for any number of chats."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Annotated

from anyio.abc import TaskGroup
from pydantic import AfterValidator, BeforeValidator, StringConstraints

from ...core.chats.audience import Identify
from ...core.delivery.outbox import Outbox
from ...core.engine.log import as_refusal
from ...core.engine.tasks import Signal
from ...core.engine.turn import User
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import BadRequest, TooLarge, TooMany
from ...core.runs.orchestrator import Orchestrator
from ..quotas import Quotas, Upload
from ..requests import Incoming, read_fields
from .encoder import FrameEncoder
from .request import REQUEST_TYPES, FrameRequest
from .writer import FrameWriter

_CLOSING_TYPES = ("abort", "detach")
_REQUEST_ID = re.compile(r'"requestId"\s*:\s*"([^"\\]{1,256})"')
_MOST_HEADERS = 100
_MOST_KEPT_CHARACTERS = 32_768


def _few(headers: Json) -> Json:
    # pydantic would check every entry first, and keep an error for each.
    if headers.__class__ is dict and len(headers) > _MOST_HEADERS:
        raise ValueError(f"more than {_MOST_HEADERS} entries")
    return headers


def _known(kind: str) -> str:
    if kind not in REQUEST_TYPES and kind not in _CLOSING_TYPES:
        raise ValueError(f"expected one of {', '.join((*REQUEST_TYPES, *_CLOSING_TYPES))}")
    return kind


class _Envelope(Incoming):
    type: Annotated[str, AfterValidator(_known)]
    request_id: Annotated[str, StringConstraints(max_length=256)]
    headers: Annotated[dict[str, str], BeforeValidator(_few)] | None = None


class Dispatcher:
    """Answers frames. A bad one gets an `error` frame and disturbs no other request."""

    def __init__(
        self,
        chats: Orchestrator,
        quotas: Quotas,
        outbox: Outbox,
        tasks: TaskGroup,
        writer_type: type[FrameWriter],
        identify: Callable[[Mapping[str, str]], Awaitable[User]],
    ) -> None:
        self._chats = chats
        self._quotas = quotas
        self._outbox = outbox
        self._tasks = tasks
        self._writer_type = writer_type
        self._identify = identify
        self._errors = writer_type(outbox)
        self._requests: dict[str, FrameRequest] = {}
        self._running = 0
        self._finished = Signal()

    async def receive(self, upload: Upload) -> None:
        """Take one frame, and release its upload in time.

        The frame's work goes on in the background, and begins in the order received.
        """
        request_id = None
        with ExitStack() as charges:
            charges.callback(upload.release)
            try:
                frame = await upload.decode_send(is_frame=True)
                request_id = found[:256] if isinstance(found := frame.get("requestId"), str) else ""
                if request := await self._admit(frame, upload):
                    charges.enter_context(request.account.connection())
                    self._requests[request_id] = request
                    self._running += 1
                    self._tasks.start_soon(self._serve, request_id, request, charges.pop_all())
            except Exception as error:
                self._refuse(_guess_request_id(upload) if request_id is None else request_id, error)

    async def until_answered(self) -> None:
        """Wait until no request is open but joins."""
        while any(not request.writer.frames.is_join for request in self._requests.values()):
            await self._finished.next().wait()

    def _refuse(self, request_id: str, error: Exception) -> None:
        if self._errors.ended:
            # Its backlog overflowed. Later faults are still to be told.
            self._errors = self._writer_type(self._outbox)
        encoder = FrameEncoder(request_id, self._writer_type.TERMINATOR)
        for payload in encoder.encode_refusal(as_refusal(error)):
            self._errors.put(payload)

    async def _admit(self, frame: JsonObject, upload: Upload) -> FrameRequest | None:
        """Return the request that a frame opens, or `None` for a frame that closes one."""
        envelope, limits = read_fields(_Envelope, frame), self._chats.limits
        if not isinstance(frame.get("body"), dict | None):
            raise BadRequest("body: Input should be a valid dictionary")
        if envelope.type in _CLOSING_TYPES:
            if request := self._requests.pop(envelope.request_id, None):
                request.close(abort=envelope.type == "abort")
            return None
        user = await self._identify(envelope.headers or {})
        account = self._quotas.account(user)
        account.count_request()
        if (earlier := self._requests.get(envelope.request_id)) and not earlier.writer.ended:
            raise BadRequest("requestId: a request with this id is still open")
        if self._running >= limits.socket_requests:
            raise TooMany(f"This connection is at {limits.describe('socket_requests')}.")
        identify = self._keep(envelope.headers or {}) if envelope.type == "join" else None
        writer = self._writer_type(self._outbox, envelope.request_id)
        return FrameRequest(
            self._chats, self._quotas, self._outbox, writer, user, account, frame, upload, identify
        )

    def _keep(self, headers: Mapping[str, str]) -> Identify:
        """Keep a join's headers for its later checks. They outlast the frame's share of memory."""
        if sum(len(name) + len(value) for name, value in headers.items()) > _MOST_KEPT_CHARACTERS:
            raise TooLarge(f"headers: those of a join are past {_MOST_KEPT_CHARACTERS} characters.")
        return partial(self._identify, headers)

    async def _serve(self, request_id: str, request: FrameRequest, charges: ExitStack) -> None:
        try:
            try:
                await request.answer()
            except Exception as error:
                request.writer.refuse(as_refusal(error))
            request.upload.release()
            await request.writer.done.wait()
        finally:
            charges.close()
            self._running -= 1
            if self._requests.get(request_id) is request:
                del self._requests[request_id]
            self._finished.fire()


def _guess_request_id(upload: Upload) -> str:
    """Find the id of a frame that was not decoded, so that its sender is not left waiting."""
    found = _REQUEST_ID.search(upload.head.decode(errors="replace"))
    return found[1] if found else ""
