"""One HTTP request from a known user, and what each route does with it."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager
from typing import Any

import anyio
from starlette.requests import Request
from starlette.responses import Response

from ...core.engine.context import User
from ...core.engine.limits import Limits
from ...core.protocol.errors import BadRequest
from ..dialects.ai_sdk.requests import read_send
from ..files import UploadRequest
from ..gate import Gate
from ..operations import Operation
from ..quotas import Upload
from ..requests import ChatRequest, Fields, JoinRequest, read_fields
from .response import JSON_HEADERS, PRIVATE_HEADERS, BufferedResponse

Act = Callable[["Exchange"], Awaitable[Response | None]]
"""Returns a short response, or sends a long one through the exchange's `BufferedResponse`."""


class Exchange:
    """A request, its user and its response. The public methods after `answer` are the routes."""

    def __init__(self, gate: Gate, user: User, request: Request, out: BufferedResponse) -> None:
        self._chats = gate.chats()
        self._quotas = gate.quotas
        self._user = user
        self._account = gate.quotas.account(user)
        self._request = request
        self._out = out

    async def answer(self, act: Act, has_body: bool) -> Response | None:
        """Carry out a route within the user's limits."""
        account = self._account
        account.count_request()
        with account.connection(), self._quotas.downloads.track(self._out.outbox, account):
            # A body is read before the turn, since uvicorn drops that of a client that has left.
            if not has_body:
                await account.take_turn()
            return await act(self)

    async def send(self) -> None:
        """Submit a message, and stream its answer."""
        async with self._body(may_trim=True) as upload:
            limits, takes_agent = self._chats.limits, self._chats.has_named_agents
            request = read_send(
                await upload.decode(), limits, takes_agent=takes_agent, is_trimmed=upload.is_trimmed
            )
            with self._chats.send(request, self._user, self._out.writer) as send:
                del request  # It holds the client's copy of the whole chat.
                await send.accepted()
                upload.release()
                await self._out.send()

    async def resume(self) -> Response | None:
        """Stream the chat's run from its start, or answer 204 if it has none."""
        chat_id = self._read_url(ChatRequest).id
        async with AsyncExitStack() as following:
            async with self._loading():
                resuming = self._chats.resume(chat_id, self._user, self._out.writer)
                is_found = await following.enter_async_context(resuming)
            if is_found:
                return await self._out.send()
        return Response(status_code=204, headers=PRIVATE_HEADERS)

    async def join(self) -> None:
        """Stream the chat's history, its presence and all its runs."""
        join, writer = self._read_url(JoinRequest), self._out.as_join()
        async with AsyncExitStack() as following:
            async with self._loading():
                joining = self._chats.join(join.id, self._user, writer, join.name, limit=join.limit)
                await following.enter_async_context(joining)
            await self._out.send()

    async def upload(self) -> None:
        """Store the body as a file, a piece at a time, and answer with its part."""
        asked, label = self._read_url(UploadRequest), self._request.headers.get("content-type", "")
        if label.lower().startswith("multipart/form-data"):
            raise BadRequest("The body is the file itself, not a form. In fetch(), use body: file.")
        await self._account.take_turn()
        upload = self._quotas.upload(self._account)
        try:
            async with aclosing(self._file_body(upload)) as data:
                file = await self._chats.upload(
                    asked.id, data, user=self._user, filename=asked.filename, media_type=label
                )
        finally:
            upload.release()
        self._out.set_result([file.json], JSON_HEADERS)
        await self._out.send()

    async def perform(self, operation: Operation[Any]) -> Response | None:
        """Answer with an operation's result."""
        async with AsyncExitStack() as held:
            if operation.has_body:
                upload = await held.enter_async_context(self._body())
                asked = read_fields(
                    operation.fields, await upload.decode() | self._request.path_params
                )
            else:
                asked = self._read_url(operation.fields)
            if operation.is_read:
                await held.enter_async_context(self._loading())
            result = await operation.call(self._chats, self._user, asked)
            if result is None:
                return Response(status_code=204, headers=PRIVATE_HEADERS)
            self._out.set_result(result, JSON_HEADERS)
            del asked, result  # A slow reader must hold no more than the outbox counts.
        return await self._out.send()

    def _read_url(self, kind: type[Fields]) -> Fields:
        return read_fields(kind, {**self._request.query_params, **self._request.path_params})

    @asynccontextmanager
    async def _body(self, *, may_trim: bool = False) -> AsyncGenerator[Upload]:
        """Receive the request's body, and count it against the limits during the block."""
        upload = self._quotas.upload(self._account)
        try:
            upload.expect(_declared_size(self._request), may_trim=may_trim)
            await _read_body(self._request, upload, self._chats.limits)
            await self._account.take_turn()
            yield upload
        finally:
            upload.release()

    async def _file_body(self, upload: Upload) -> AsyncGenerator[bytes]:
        """Yield the body, and count as much of it as is held at a time."""
        limits, received = self._chats.limits, 0
        limits.check_file_size(_declared_size(self._request))
        async with aclosing(_pieces(self._request, limits)) as pieces:
            async for piece in pieces:
                received += len(piece)
                await upload.count(min(received, self._chats.upload_buffer))
                yield piece

    def _loading(self) -> AbstractAsyncContextManager[None]:
        return self._quotas.downloads.loading(self._out.outbox, self._account)


async def _read_body(request: Request, upload: Upload, limits: Limits) -> None:
    """Read the body into the upload, up to its end or the upload's refusal."""
    async with aclosing(_pieces(request, limits)) as pieces:
        async for piece in pieces:
            await upload.add(piece)
            if upload.refusal:
                break


async def _pieces(request: Request, limits: Limits) -> AsyncGenerator[bytes]:
    """Yield a body as it arrives. The time that the caller takes is not the client's delay."""
    async with aclosing(request.stream()) as stream:
        while True:
            with anyio.move_on_after(limits.receive_timeout) as silence:
                piece = await anext(stream, b"")
            if silence.cancelled_caught:
                limit = limits.describe("receive_timeout")
                raise BadRequest(f"The body stalled for longer than {limit}.")
            if not piece:  # pyright: ignore[reportPossiblyUnboundVariable]
                return
            yield piece


def _declared_size(request: Request) -> int:
    declared = request.headers.get("content-length", "")
    return int(declared) if declared.isdecimal() else 0
