"""The server's side of one connection: any number of requests, for any number of chats."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack
from typing import Annotated, Literal

import anyio
import attrs
from anyio.abc import TaskGroup
from pydantic import BeforeValidator, StringConstraints

from ...core.delivery.encoder import json_array
from ...core.delivery.outbox import Outbox
from ...core.engine.context import User
from ...core.engine.log import as_refusal
from ...core.engine.tasks import Signal
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import BadRequest, TooMany
from ...core.runs.orchestrator import Orchestrator
from ...core.runs.submit import Submission
from ..dialects.ai_sdk.requests import read_send
from ..quotas import Account, Quotas, Upload
from ..requests import ChatRequest, Fields, Incoming, ListRequest, read_fields
from .encoder import FrameEncoder
from .writer import FrameWriter

_REQUEST_ID = re.compile(r'"requestId"\s*:\s*"([^"\\]{1,256})"')
_MOST_HEADERS = 100


def _few(headers: Json) -> Json:
    # pydantic would check every entry first, and keep an error for each.
    if headers.__class__ is dict and len(headers) > _MOST_HEADERS:
        raise ValueError(f"more than {_MOST_HEADERS} entries")
    return headers


class _Envelope(Incoming):
    type: Literal[
        "send", "resume", "join", "abort", "detach", "stop", "history", "list", "delete", "ping"
    ]
    request_id: Annotated[str, StringConstraints(max_length=256)]
    headers: Annotated[dict[str, str], BeforeValidator(_few)] | None = None


class _Join(ChatRequest):
    name: Annotated[str, StringConstraints(max_length=100)] | None = None


@attrs.define
class _Request:
    writer: FrameWriter
    user: User
    account: Account
    frame: JsonObject
    upload: Upload
    send: Submission | None = None
    aborted: bool = False

    def read(self, kind: type[Fields]) -> Fields:
        """Return the request's fields, and let go of its frame, which may be large."""
        frame, self.frame = self.frame, {}
        self.upload.release()
        return read_fields(kind, frame)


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
        self._requests: dict[str, _Request] = {}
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
                frame = await upload.decode()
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

    async def _admit(self, frame: JsonObject, upload: Upload) -> _Request | None:
        """Return the request that a frame opens, or `None` for a frame that closes one."""
        envelope, limits = read_fields(_Envelope, frame), self._chats.limits
        if not isinstance(frame.get("body"), dict | None):
            raise BadRequest("body: Input should be a valid dictionary")
        if envelope.type in ("abort", "detach"):
            if request := self._requests.pop(envelope.request_id, None):
                request.writer.end()
                request.aborted = envelope.type == "abort"
                if request.send and request.aborted:
                    request.send.abandon()
            return None
        user = await self._identify(envelope.headers or {})
        account = self._quotas.account(user)
        account.count_request()
        if (earlier := self._requests.get(envelope.request_id)) and not earlier.writer.ended:
            raise BadRequest("requestId: a request with this id is still open")
        if self._running >= limits.socket_requests:
            raise TooMany(f"This connection is at {limits.describe('socket_requests')}.")
        writer = self._writer_type(self._outbox, envelope.request_id)
        return _Request(writer, user, account, frame, upload)

    async def _serve(self, request_id: str, request: _Request, charges: ExitStack) -> None:
        try:
            try:
                await self._answer(request)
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

    async def _answer(self, request: _Request) -> None:
        match kind := request.frame["type"]:
            case "send":
                await self._send(request)
            case "resume":
                await self._resume(request)
            case "join":
                await self._join(request)
            case "history":
                chat_id = request.read(ChatRequest).id
                async with self._loading(request):
                    bodies = await self._chats.history(chat_id, request.user)
                    request.writer.end_with_result(*json_array(bodies))
            case _:
                # As over HTTP, a stop or a deletion is carried out even if its sender leaves.
                with anyio.CancelScope(shield=True):
                    request.writer.end_with_result(codec.dumps(await self._result(kind, request)))

    async def _send(self, request: _Request) -> None:
        frame, request.frame = request.frame, {}
        limits, takes_agent = self._chats.limits, self._chats.has_named_agents
        asked = read_send(frame, limits, frame.get("body") or {}, takes_agent=takes_agent)
        with self._chats.send(asked, request.user, request.writer) as send:
            del frame, asked  # They hold the client's copy of the whole chat.
            request.send = send
            if request.aborted:
                send.abandon()
            await send.accepted()
            request.upload.release()
            await request.writer.done.wait()

    async def _resume(self, request: _Request) -> None:
        has_cursor = request.frame.get("lastSequence") is not None
        chat_id, writer = request.read(ChatRequest).id, request.writer
        if has_cursor:
            raise BadRequest(
                "lastSequence: there is no cursor. Resume without it, for a compact replay."
            )
        async with AsyncExitStack() as following:
            async with self._loading(request):
                resuming = self._chats.resume(chat_id, request.user, writer)
                if not await following.enter_async_context(resuming):
                    writer.end(writer.frames.frame("no-active"))
            await writer.done.wait()

    async def _join(self, request: _Request) -> None:
        join, writer = request.read(_Join), request.writer
        writer.frames.is_join = True
        async with AsyncExitStack() as following:
            async with self._loading(request):
                joining = self._chats.join(join.id, request.user, writer, join.name)
                await following.enter_async_context(joining)
            await writer.done.wait()

    async def _result(self, kind: str, request: _Request) -> Json:
        if kind == "ping":
            request.read(Incoming)
            return None
        if kind == "list":
            page = request.read(ListRequest)
            return await self._chats.list_chats(request.user, page.limit, page.cursor)
        chat_id = request.read(ChatRequest).id
        if kind == "stop":
            return {"stopped": await self._chats.stop(chat_id, request.user)}
        return await self._chats.delete(chat_id, request.user)

    def _loading(self, request: _Request) -> AbstractAsyncContextManager[None]:
        return self._quotas.downloads.loading(self._outbox, request.account)


def _guess_request_id(upload: Upload) -> str:
    """Find the id of a frame that was not decoded, so that its sender is not left waiting."""
    found = _REQUEST_ID.search(upload.head.decode(errors="replace"))
    return found[1] if found else ""
