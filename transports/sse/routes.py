"""Routes HTTP requests to the dialects, and makes the checks that come before each."""

from collections.abc import Iterable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ...core.engine.log import as_refusal
from ...core.protocol import codec
from ...core.protocol.errors import NotFound, UsageError
from ..gate import Gate, asgi_credentials, link_base
from .dialect import DialectRoute, HTTPDialect
from .downloads import FileRoute
from .exchange import Exchange
from .paths import PathPattern, escaped_tail
from .response import JSON_HEADERS, BufferedResponse


def routes(gate: Gate, dialects: Iterable[HTTPDialect]) -> list[Route]:
    """Return the dialects' routes, and those that every app has: files and health checks."""

    async def alive(_: Request) -> Response:
        is_alive = gate.chats().is_alive
        return Response(codec.dumps({"alive": is_alive}), 200 if is_alive else 503, JSON_HEADERS)

    async def ready(_: Request) -> Response:
        checks = await gate.chats().readiness()
        # Without its bus a node is slower to show other nodes' runs, but it serves them.
        status = 200 if checks["accepting"] and checks["store"] else 503
        return Response(codec.dumps(checks), status, JSON_HEADERS)

    table = [FileRoute(gate), Route("/healthz", alive), Route("/readyz", ready)]
    for dialect in dialects:
        endpoint = _Endpoint(gate, dialect)
        table += [Route(dialect.prefix + tail, endpoint) for tail in ("", "/{tail:path}")]
    return table


class _Endpoint:
    """A bare ASGI app, since each layer around `send` would cost a call for every token."""

    def __init__(self, gate: Gate, dialect: HTTPDialect) -> None:
        self._gate = gate
        self._refuse = dialect.refuse
        # `/{id}` matches every path, so the longer patterns are tried first.
        longest_first = sorted(dialect.routes, key=lambda route: -route.path.count("/"))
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
        if allowed:
            headers = {"allow": ", ".join(sorted(allowed))}
            response = PlainTextResponse("Method Not Allowed", 405, headers)
        else:
            response = self._refuse(NotFound("There is no such route."))
        return await response(scope, receive, send)

    async def _serve(self, route: DialectRoute, scope: Scope, receive: Receive, send: Send) -> None:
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
            response = self._refuse(as_refusal(error))
        if response:
            await response(scope, receive, send)
