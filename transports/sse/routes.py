"""The HTTP routes."""

import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...core.delivery.encoder import json_array
from ...core.engine.context import User
from ...core.engine.limits import Limits
from ...core.engine.log import as_refusal
from ...core.protocol import codec
from ...core.protocol.errors import BadRequest, Refusal, UsageError
from ..dialects.ai_sdk.requests import read_send
from ..gate import Gate, asgi_credentials
from ..quotas import Upload
from ..requests import ChatRequest, ListRequest, read_fields, too_large
from .response import BufferedResponse

_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_JSON = {**_PRIVATE, "content-type": "application/json"}


def routes(gate: Gate) -> list[Route]:
    """Return the routes of docs/protocol.md."""
    table: list[tuple[str, str, _Act]] = [
        ("POST", "/api/chat", _Exchange.send),
        ("GET", "/api/chat", _Exchange.list_chats),
        ("GET", "/api/chat/{id:path}/stream", _Exchange.resume),
        ("POST", "/api/chat/{id:path}/stop", _Exchange.stop),
        ("GET", "/api/chat/{id:path}/messages", _Exchange.history),
        ("DELETE", "/api/chat/{id:path}", _Exchange.delete),
    ]

    async def alive(_: Request) -> Response:
        is_alive = gate.chats().is_alive
        return _json(codec.dumps({"alive": is_alive}), 200 if is_alive else 503)

    async def ready(_: Request) -> Response:
        checks = await gate.chats().readiness()
        # Without its bus a node is slower to show other nodes' runs, but it serves them.
        return _json(codec.dumps(checks), 200 if checks["accepting"] and checks["store"] else 503)

    return [
        *(Route(path, _Endpoint(gate, act), methods=[method]) for method, path, act in table),
        Route("/healthz", alive),
        Route("/readyz", ready),
    ]


class _Exchange:
    """One request from a known user. A method returns its response, or sends it through `out`."""

    def __init__(self, gate: Gate, user: User, request: Request, out: BufferedResponse) -> None:
        self._chats = gate.chats()
        self._quotas = gate.quotas
        self._user = user
        self._account = gate.quotas.account(user)
        self._request = request
        self._out = out

    async def answer(self, act: "_Act") -> Response | None:
        """Call one of the methods below, within the user's limits."""
        account = self._account
        account.count_request()
        with account.connection(), self._quotas.downloads.track(self._out.outbox, account):
            # A send reads its body first, since uvicorn drops the body of a client that has left.
            if act is not _Exchange.send:
                await account.take_turn()
            return await act(self)

    async def send(self) -> None:
        upload = self._quotas.upload(self._account)
        try:
            await _read_body(self._request, upload, self._chats.limits)
            await self._account.take_turn()
            limits, takes_agent = self._chats.limits, self._chats.has_named_agents
            request = read_send(await upload.decode(), limits, takes_agent=takes_agent)
            with self._chats.send(request, self._user, self._out.writer) as send:
                del request  # It holds the client's copy of the whole chat.
                await send.accepted()
                upload.release()
                await self._out.send()
        finally:
            upload.release()

    async def resume(self) -> Response | None:
        async with AsyncExitStack() as following:
            async with self._loading():
                resuming = self._chats.resume(self._chat_id, self._user, self._out.writer)
                is_found = await following.enter_async_context(resuming)
            if is_found:
                return await self._out.send()
        return Response(status_code=204, headers=_PRIVATE)

    async def stop(self) -> Response:
        return _json(codec.dumps({"stopped": await self._chats.stop(self._chat_id, self._user)}))

    async def history(self) -> None:
        async with self._loading():
            bodies = await self._chats.history(self._chat_id, self._user)
            self._out.set_result(json_array(bodies), _JSON)
        await self._out.send()

    async def list_chats(self) -> None:
        page = read_fields(ListRequest, dict(self._request.query_params))
        found = await self._chats.list_chats(self._user, page.limit, page.cursor)
        self._out.set_result([codec.dumps(found)], _JSON)
        await self._out.send()

    async def delete(self) -> Response:
        await self._chats.delete(self._chat_id, self._user)
        return Response(status_code=204)

    @property
    def _chat_id(self) -> str:
        return read_fields(ChatRequest, self._request.path_params).id

    def _loading(self) -> AbstractAsyncContextManager[None]:
        return self._quotas.downloads.loading(self._out.outbox, self._account)


_Act = Callable[[_Exchange], Awaitable[Response | None]]


class _Endpoint:
    """A bare ASGI app, since each layer around `send` would cost a call for every token."""

    def __init__(self, gate: Gate, act: _Act) -> None:
        self._gate = gate
        self._act = act

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        gate = self._gate
        try:
            limits = gate.chats().limits
        except UsageError as error:
            # Whoever mounts the app sees this first in a browser or a test, and not in a log.
            await PlainTextResponse(str(error), 500)(scope, receive, send)
            raise
        credentials = asgi_credentials(scope)
        out = BufferedResponse(scope, receive, send, limits)
        try:
            gate.check(credentials.headers)
            user = await gate.identify(credentials)
            response = await _Exchange(gate, user, Request(scope, receive), out).answer(self._act)
        except ClientDisconnect:
            return
        except Exception as error:
            if out.has_started:
                raise
            response = refusal_response(as_refusal(error))
        if response:
            await response(scope, receive, send)


def refusal_response(refusal: Refusal) -> Response:
    """Return the status and the plain text of a refusal."""
    headers = dict(_PRIVATE)
    if refusal.status == 401:
        headers["www-authenticate"] = "Bearer"
    elif refusal.status in (429, 503):
        headers["retry-after"] = str(refusal.retry_after)
    return PlainTextResponse(str(refusal).encode(errors="replace"), refusal.status, headers)


def _json(body: bytes, status: int = 200) -> Response:
    return Response(body, status, _JSON)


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
