"""The table of HTTP routes, and the checks that come before each."""

from collections.abc import Sequence
from functools import partial

import attrs
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...core.engine.log import as_refusal
from ...core.protocol import codec
from ...core.protocol.errors import UsageError
from ..gate import Gate, asgi_credentials, link_base
from ..operations import OPERATIONS, Method
from .downloads import FileRoute
from .exchange import Act, Exchange
from .paths import PathPattern, escaped_tail
from .response import JSON_HEADERS, BufferedResponse, refusal_response


@attrs.frozen
class ChatRoute:
    """A route under `/api/chat`."""

    method: Method
    path: str
    act: Act
    has_body: bool = False


CHAT_ROUTES: Sequence[ChatRoute] = (
    ChatRoute("POST", "", Exchange.send, has_body=True),
    ChatRoute("POST", "/{id}/files", Exchange.upload, has_body=True),
    ChatRoute("GET", "/{id}/stream", Exchange.resume),
    ChatRoute("GET", "/{id}/events", Exchange.join),
    *(
        ChatRoute(op.method, op.path, partial(Exchange.perform, operation=op), op.has_body)
        for op in OPERATIONS
    ),
)


def routes(gate: Gate) -> list[Route]:
    """Return the routes of docs/protocol.md."""

    async def alive(_: Request) -> Response:
        is_alive = gate.chats().is_alive
        return Response(codec.dumps({"alive": is_alive}), 200 if is_alive else 503, JSON_HEADERS)

    async def ready(_: Request) -> Response:
        checks = await gate.chats().readiness()
        # Without its bus a node is slower to show other nodes' runs, but it serves them.
        status = 200 if checks["accepting"] and checks["store"] else 503
        return Response(codec.dumps(checks), status, JSON_HEADERS)

    endpoint = _Endpoint(gate)
    return [
        Route("/api/chat", endpoint),
        FileRoute(gate),
        Route("/api/chat/{tail:path}", endpoint),
        Route("/healthz", alive),
        Route("/readyz", ready),
    ]


class _Endpoint:
    """A bare ASGI app, since each layer around `send` would cost a call for every token."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        # `/{id}` matches every path, so the longer patterns are tried first.
        longest_first = sorted(CHAT_ROUTES, key=lambda route: -route.path.count("/"))
        self._patterns = [(PathPattern(route.path), route) for route in longest_first]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tail = scope["path_params"].pop("tail", None)
        path = "" if tail is None else escaped_tail(f"/{tail}", scope.get("raw_path"))
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        for pattern, route in self._patterns:
            if route.method == method and (params := pattern.match(path)) is not None:
                scope["path_params"] |= params
                return await self._serve(route, scope, receive, send)
        allowed = {r.method for pattern, r in self._patterns if pattern.match(path) is not None}
        response = PlainTextResponse(
            "Method Not Allowed", 405, {"allow": ", ".join(sorted(allowed))}
        )
        return await response(scope, receive, send)

    async def _serve(self, route: ChatRoute, scope: Scope, receive: Receive, send: Send) -> None:
        gate = self._gate
        try:
            limits = gate.chats().limits
        except UsageError as error:
            # Whoever mounts the app sees this first in a browser or a test, and not in a log.
            await PlainTextResponse(str(error), 500)(scope, receive, send)
            raise
        credentials = asgi_credentials(scope)
        out = BufferedResponse(scope, receive, send, limits)
        out.outbox.link_base = link_base(credentials)
        try:
            gate.check(credentials.headers)
            exchange = Exchange(
                gate, await gate.identify(credentials), Request(scope, receive), out
            )
            response = await exchange.answer(route.act, route.has_body)
        except ClientDisconnect:
            return
        except Exception as error:
            if out.has_started:
                raise
            response = refusal_response(as_refusal(error))
        if response:
            await response(scope, receive, send)
