"""One HTTP request from a known user, and what each route does with it."""

import math
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
from starlette.requests import Request
from starlette.responses import Response

from ...core.engine.context import User
from ...core.engine.limits import Limits
from ...core.protocol.errors import BadRequest
from ..dialects.ai_sdk.requests import read_send
from ..gate import Gate
from ..operations import Operation
from ..quotas import Upload
from ..requests import ChatRequest, Fields, JoinRequest, read_fields, too_large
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
        async with self._body() as upload:
            limits, takes_agent = self._chats.limits, self._chats.has_named_agents
            request = read_send(await upload.decode(), limits, takes_agent=takes_agent)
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
    async def _body(self) -> AsyncGenerator[Upload]:
        """Receive the request's body, and count it against the limits during the block."""
        upload = self._quotas.upload(self._account)
        try:
            await _read_body(self._request, upload, self._chats.limits)
            await self._account.take_turn()
            yield upload
        finally:
            upload.release()

    def _loading(self) -> AbstractAsyncContextManager[None]:
        return self._quotas.downloads.loading(self._out.outbox, self._account)


async def _read_body(request: Request, upload: Upload, limits: Limits) -> None:
    """Read the body into the upload, up to its end or the upload's refusal."""
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limits.request_size:
        raise too_large(limits)
    with anyio.move_on_after(limits.receive_timeout) as silence:
        async for piece in request.stream():
            silence.deadline = math.inf  # Waiting for room is not the client's delay.
            await upload.add(piece)
            if upload.refusal:
                break
            silence.deadline = anyio.current_time() + limits.receive_timeout
        return
    raise BadRequest(f"The body stalled for longer than {limits.describe('receive_timeout')}.")
