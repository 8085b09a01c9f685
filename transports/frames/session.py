"""The server's side of one connection: any number of requests, for any number of chats."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Literal

import anyio
import attrs
from anyio.abc import TaskGroup
from pydantic import BeforeValidator, StringConstraints

from ...core.chats.orchestrator import Orchestrator
from ...core.chats.sends import Send
from ...core.delivery.outbox import Outbox
from ...core.engine.context import User
from ...core.engine.log import as_refusal
from ...core.engine.tasks import Signal
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.errors import BadRequest, TooMany
from ..dialects.ai_sdk.requests import read_send
from ..requests import (
    ChatRequest,
    Incoming,
    ListRequest,
    read_fields,
    read_object,
)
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
    body: JsonObject | None = None


class _Join(ChatRequest):
    name: Annotated[str, StringConstraints(max_length=100)] | None = None


@attrs.define
class _Request:
    writer: FrameWriter
    user: User
    frame: JsonObject
    send: Send | None = None
    aborted: bool = False


class Session:
    """Answers frames. A bad one gets an `error` frame and disturbs no other request."""

    def __init__(
        self,
        chats: Orchestrator,
        outbox: Outbox,
        tasks: TaskGroup,
        writer_type: type[FrameWriter],
        identify: Callable[[Mapping[str, str]], Awaitable[User]],
    ) -> None:
        self._chats = chats
        self._outbox = outbox
        self._tasks = tasks
        self._writer_type = writer_type
        self._identify = identify
        self._errors = writer_type(outbox)
        self._requests: dict[str, _Request] = {}
        self._running = 0
        self._finished = Signal()

    async def receive(self, raw: bytes | bytearray | str) -> None:
        """Take one frame. Its work goes on in the background, and begins in the order received."""
        try:
            frame = read_object(raw, self._chats.limits)
        except Exception as error:
            return self._refuse(_guess_request_id(raw), error)
        try:
            await self._dispatch(read_fields(_Envelope, frame), frame)
        except Exception as error:
            request_id = frame.get("requestId")
            self._refuse(request_id[:256] if isinstance(request_id, str) else "", error)

    async def until_answered(self) -> None:
        """Wait until no request is open but joins."""
        while any(not request.writer.stays for request in self._requests.values()):
            await self._finished.next().wait()

    def _refuse(self, request_id: str, error: Exception) -> None:
        if self._errors.ended:
            # Its backlog overflowed. Later faults are still to be told.
            self._errors = self._writer_type(self._outbox)
        self._errors.put(self._writer_type.error_frame(request_id, as_refusal(error)))

    async def _dispatch(self, envelope: _Envelope, frame: JsonObject) -> None:
        request_id, limits = envelope.request_id, self._chats.limits
        if envelope.type in ("abort", "detach"):
            if request := self._requests.pop(request_id, None):
                request.writer.end()
                request.aborted = envelope.type == "abort"
                if request.send and request.aborted:
                    request.send.abandon()
            return
        user = await self._identify(envelope.headers or {})
        if (earlier := self._requests.get(request_id)) and not earlier.writer.ended:
            raise BadRequest("requestId: a request with this id is still open")
        if self._running >= limits.socket_requests:
            raise TooMany(f"This connection is at {limits.describe('socket_requests')}.")
        request = _Request(self._writer_type(self._outbox, request_id), user, frame)
        self._requests[request_id] = request
        self._running += 1
        self._tasks.start_soon(self._serve, request_id, request)

    async def _serve(self, request_id: str, request: _Request) -> None:
        try:
            try:
                await self._answer(request)
            except Exception as error:
                request.writer.refuse(as_refusal(error))
            await request.writer.done.wait()
        finally:
            self._running -= 1
            if self._requests.get(request_id) is request:
                del self._requests[request_id]
            self._finished.fire()

    async def _answer(self, request: _Request) -> None:
        chats, writer, user = self._chats, request.writer, request.user
        frame, request.frame = request.frame, {}
        match frame["type"]:
            case "send":
                asked = read_send(frame, chats.limits, frame.get("body") or {})
                with chats.send(asked, user, writer) as send:
                    del frame, asked  # They hold the client's copy of the whole chat.
                    request.send = send
                    if request.aborted:
                        send.abandon()
                    await send.accepted()
                    await writer.done.wait()
            case "resume":
                if frame.get("lastSequence") is not None:
                    raise BadRequest(
                        "lastSequence: there is no cursor. Resume without it, for a compact replay."
                    )
                async with chats.resume(read_fields(ChatRequest, frame).id, user, writer) as found:
                    if not found:
                        writer.end_with("no-active")
                    await writer.done.wait()
            case "join":
                join, writer.stays = read_fields(_Join, frame), True
                async with chats.join(join.id, user, writer, join.name):
                    await writer.done.wait()
            case _:
                # As over HTTP, a stop or a deletion is carried out even if its sender leaves.
                with anyio.CancelScope(shield=True):
                    writer.end_with("result", data=await self._result(frame, user))

    async def _result(self, frame: JsonObject, user: User) -> Json:
        if frame["type"] == "ping":
            return None
        if frame["type"] == "list":
            page = read_fields(ListRequest, frame)
            return await self._chats.list_chats(user, page.limit, page.cursor)
        chat_id = read_fields(ChatRequest, frame).id
        if frame["type"] == "stop":
            return {"stopped": await self._chats.stop(chat_id, user)}
        if frame["type"] == "history":
            return codec.Encoded(await self._chats.history(chat_id, user))
        return await self._chats.delete(chat_id, user)


def _guess_request_id(raw: bytes | bytearray | str) -> str:
    """Find the id of a frame that was not decoded, so that its sender is not left waiting."""
    head = raw[:1024]
    found = _REQUEST_ID.search(head if isinstance(head, str) else head.decode(errors="replace"))
    return found[1] if found else ""
