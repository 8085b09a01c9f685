"""The HTTP routes."""

from collections.abc import Awaitable, Callable

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...core.chats.orchestrator import Orchestrator
from ...core.engine.context import User
from ...core.engine.limits import Limits
from ...core.engine.log import as_refusal
from ...core.protocol import codec
from ...core.protocol.errors import BadRequest, Refusal, UsageError
from ..dialects.ai_sdk.requests import read_send
from ..gate import Gate, asgi_credentials
from ..requests import (
    ChatRequest,
    ListRequest,
    read_fields,
    read_object,
    too_large,
)
from .response import EventStream

_PRIVATE = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def routes(gate: Gate) -> list[Route]:
    """Give the routes of docs/protocol.md."""
    table: list[tuple[str, str, Callable[[_Exchange], Awaitable[Response | None]]]] = [
        ("POST", "/api/chat", _Exchange.send),
        ("GET", "/api/chat", _Exchange.list_chats),
        ("GET", "/api/chat/{id:path}/stream", _Exchange.resume),
        ("POST", "/api/chat/{id:path}/stop", _Exchange.stop),
        ("GET", "/api/chat/{id:path}/messages", _Exchange.history),
        ("DELETE", "/api/chat/{id:path}", _Exchange.delete),
    ]

    async def alive(_: Request) -> Response:
        return _json(codec.dumps({"alive": True}))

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
    """One request from a known user. A method gives its response, or streams and gives `None`."""

    def __init__(self, chats: Orchestrator, user: User, request: Request, out: EventStream) -> None:
        self._chats = chats
        self._user = user
        self._request = request
        self._out = out

    @property
    def _chat_id(self) -> str:
        return read_fields(ChatRequest, self._request.path_params).id

    async def send(self) -> None:
        limits = self._chats.limits
        request = read_send(read_object(await _read_body(self._request, limits), limits), limits)
        with self._chats.send(request, self._user, self._out.writer) as send:
            del request  # It holds the client's copy of the whole chat.
            await send.accepted()
            await self._out.stream()

    async def resume(self) -> Response | None:
        async with self._chats.resume(self._chat_id, self._user, self._out.writer) as found:
            if found:
                return await self._out.stream()
        return Response(status_code=204, headers=_PRIVATE)

    async def stop(self) -> Response:
        return _json(codec.dumps({"stopped": await self._chats.stop(self._chat_id, self._user)}))

    async def history(self) -> Response:
        return _json(await self._chats.history(self._chat_id, self._user))

    async def list_chats(self) -> Response:
        page = read_fields(ListRequest, dict(self._request.query_params))
        return _json(codec.dumps(await self._chats.list_chats(self._user, page.limit, page.cursor)))

    async def delete(self) -> Response:
        await self._chats.delete(self._chat_id, self._user)
        return Response(status_code=204)


class _Endpoint:
    """A bare ASGI app, since each layer around `send` would cost a call for every token."""

    def __init__(self, gate: Gate, act: Callable[[_Exchange], Awaitable[Response | None]]) -> None:
        self._gate = gate
        self._act = act

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            chats = self._gate.chats()
        except UsageError as error:
            # Whoever mounts the app sees this first in a browser or a test, and not in a log.
            await PlainTextResponse(str(error), 500)(scope, receive, send)
            raise
        credentials = asgi_credentials(scope)
        out = EventStream(scope, receive, send, chats.limits)
        try:
            self._gate.check(credentials.headers)
            user = await self._gate.identify(credentials)
            response = await self._act(_Exchange(chats, user, Request(scope, receive), out))
        except ClientDisconnect:
            return
        except Exception as error:
            if out.has_started:
                raise
            response = refusal_response(as_refusal(error))
        if response:
            await response(scope, receive, send)


def refusal_response(refusal: Refusal) -> Response:
    """Give the status and the plain text of a refusal."""
    extra = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(refusal.status, {})
    text = str(refusal).encode(errors="replace")
    return PlainTextResponse(text, refusal.status, _PRIVATE | extra)


def _json(body: bytes, status: int = 200) -> Response:
    return Response(body, status, _PRIVATE, "application/json")


async def _read_body(request: Request, limits: Limits) -> bytearray:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limits.request_size:
        raise too_large(limits)
    body = bytearray()
    with anyio.move_on_after(limits.receive_timeout) as patience:
        async for piece in request.stream():
            body += piece
            if len(body) > limits.request_size:
                raise too_large(limits)
            patience.deadline = anyio.current_time() + limits.receive_timeout
        return body
    raise BadRequest(f"The body stalled for longer than {limits.describe('receive_timeout')}.")
