"""An agent that calls what it is told to, and MCP servers on loopback for it."""

import json
from contextlib import asynccontextmanager

from starlette.responses import JSONResponse, PlainTextResponse

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent
from manywire.core.agents.prompting.conversation import result_text
from support import mcp_server
from support.files import files_of
from support.servers import live, serve_asgi


def obey(request):
    """Call the tool that each of the user's lines names, then repeat the first result."""
    # The files that a tool returned follow its result, in a message of their own.
    last = next(m for m in reversed(request.messages) if not files_of(m.to_wire()))
    if last.tool_calls:
        return result_text(last.tool_calls[0])
    lines = (line.partition(" ") for line in last.text.splitlines())
    return ["Hello." if name == "hi" else Call(name, arguments) for name, _, arguments in lines]


@asynccontextmanager
async def agent_with(*servers, **options):
    model = ScriptedModel(obey)
    async with live(Agent(model, tools=servers), **options) as server:
        server.offered = lambda: [tool.name for tool in model.requests[-1].tools]
        server.model = model
        yield server


class Front:
    """Stands before the MCP app, to refuse requests or to play a server from before discovery."""

    def __init__(self, app, legacy):
        self.app, self.legacy, self.status, self.forget = app, legacy, None, None

    async def __call__(self, scope, receive, send):
        app, self.headers = self.app, dict(scope.get("headers", ()))
        if scope["type"] == "http" and self.status:
            app = PlainTextResponse("no", self.status)
        elif self.legacy and self.headers.get(b"mcp-method") == b"server/discover":
            app = JSONResponse({}, 400)
        elif self.forget and self.headers.get(b"mcp-session-id") == self.forget:
            app = PlainTextResponse("no such session", 404)
        elif self.legacy and scope.get("path") == "/messages/":
            receive = without_discovery(receive)
        await app(scope, receive, send)


def without_discovery(receive):
    """Turn a discovery probe into a request that the server does not know."""

    async def changed():
        message = await receive()
        if b"server/discover" in message.get("body", b""):
            request = {"jsonrpc": "2.0", "id": json.loads(message["body"])["id"], "method": "x"}
            message["body"] = json.dumps(request).encode()
        return message

    return changed


@asynccontextmanager
async def remote(kind="http", make_server=mcp_server.make_server):
    server = make_server()
    app = server.sse_app() if kind.endswith("sse") else server.streamable_http_app()
    async with serve_asgi(front := Front(app, kind.startswith("legacy"))) as origin:
        front.url = origin + ("/sse" if kind.endswith("sse") else "/mcp")
        front.server = server
        yield front
