"""The ASGI app: the HTTP routes, the WebSocket and the chat page."""

from collections.abc import Collection
from pathlib import Path

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Route, Router, WebSocketRoute
from starlette.types import ASGIApp, Lifespan

from ..core.engine.metrics import REFUSALS
from ..core.protocol import codec
from ..core.protocol.errors import Forbidden, UsageError
from ..transports.gate import Gate
from ..transports.preload import preload
from ..transports.sse.dialect import DialectRoute, HTTPDialect
from ..transports.sse.exchange import Exchange
from ..transports.sse.response import JSON_HEADERS, refusal_response
from ..transports.sse.routes import routes
from ..transports.websocket.asgi import WebSocketEndpoint
from .chat_page import ChatPage
from .dialects import load_dialects

_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
# Windows takes these from its registry, where they are often wrong.
_MEDIA_TYPES = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}


def build_app(
    gate: Gate, lifespan: Lifespan[object], dialects: Collection[str], page: ChatPage | None
) -> ASGIApp:
    """Assemble the app."""
    preload()
    loaded = load_dialects(dialects)
    served = [*loaded.values(), *([_page_api(page)] if page else [])]
    table: list[BaseRoute] = [*routes(gate, served)]
    if "ai-sdk" in loaded:
        table.append(WebSocketRoute("/api/chat", WebSocketEndpoint(gate)))
    elif page:
        raise UsageError("The chat page speaks the dialect ai-sdk, so list that in dialects.")
    if page:
        table += [_file_route(gate, f"/{path.name}", path) for path in _PAGE.glob("*")]
        table.append(_file_route(gate, "/", _PAGE / "index.html"))
    app = Router(table, lifespan=lifespan)
    if not gate.origins:
        return app
    origins, exposed = sorted(gate.origins), ["retry-after", "x-should-retry"]
    return CORSMiddleware(
        app, origins, ["*"], ["*"], allow_credentials=True, expose_headers=exposed
    )


def _page_api(page: ChatPage) -> HTTPDialect:
    """Return the route that tells the page who its user is, and what the app offers."""

    async def describe(exchange: Exchange) -> Response:
        chats, user = exchange.chats, exchange.user
        described = {
            "title": page.title,
            "prompts": page.prompts,
            "user": {"id": user.id, "name": user.name},
            "agents": chats.agent_names if chats.has_named_agents else [],
        }
        return Response(codec.dumps(described), headers=JSON_HEADERS)

    return HTTPDialect("/api/page", [DialectRoute("GET", "", describe)])


def _file_route(gate: Gate, url: str, path: Path) -> Route:
    async def send(request: Request) -> Response:
        try:
            gate.check(request.headers)
        except Forbidden as refusal:
            REFUSALS.record(1, refusal.code)
            return refusal_response(refusal)
        return FileResponse(path, headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES.get(path.suffix))

    return Route(url, send)
