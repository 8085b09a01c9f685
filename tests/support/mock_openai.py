"""A model server on a real socket, which sends exactly the bytes that a test gives it."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

DONE = b"data: [DONE]\n\n"
CUT = object()
"""In a reply, drops the connection."""
HANG_UP = object()
"""As a reply, drops the connection before any header."""


def delta(finish=None, **fields):
    choice = {"index": 0, "delta": fields, "finish_reason": finish}
    return {"object": "chat.completion.chunk", "model": "mock-1", "choices": [choice]}


def call(name=None, arguments=None, **fields):
    """Give an event with one fragment of a tool call."""
    function = {k: v for k, v in {"name": name, "arguments": arguments}.items() if v is not None}
    return delta(tool_calls=[{"function": function, **fields}])


def says(*words):
    return [*(delta(content=word) for word in words), delta("stop"), DONE]


def calls(*events, finish="tool_calls"):
    return [*events, delta(finish), DONE]


@dataclass
class Status:
    """A reply that is not a stream. A body that is not text is sent as JSON."""

    code: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def refusal(code, message, headers=None, **fields):
    return Status(code, {"error": {"message": message, **fields}}, headers or {})


class MockServer:
    """Answers each request with the next reply, or with what a function of its body gives.

    A reply is a `Status` or a list of events (dicts), raw bytes, `CUT` and async functions to wait
    for. `bodies` and `requests` have what came, and `dropped` is set when a client hangs up.
    """

    def __init__(self, replies, bytewise):
        self.bodies, self.requests, self.peers = [], [], set()
        self.dropped = asyncio.Event()
        self._replies, self._bytewise = list(replies), bytewise

    async def handle(self, request):
        self.requests.append(request)
        self.peers.add(request.transport.get_extra_info("peername"))
        self.bodies.append(body := json.loads(await request.content.read()))
        reply = self._replies[0](body) if callable(self._replies[0]) else self._replies.pop(0)
        if reply is HANG_UP:
            request.transport.close()
            return web.Response()
        if isinstance(reply, Status):
            if isinstance(reply.body, str):
                return web.Response(status=reply.code, text=reply.body, headers=reply.headers)
            return web.json_response(reply.body, status=reply.code, headers=reply.headers)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            await self._stream(reply, request, response)
        except (asyncio.CancelledError, ConnectionError):
            self.dropped.set()
        return response

    async def _stream(self, reply, request, response):
        pending = bytearray()
        for item in reply:
            if isinstance(item, dict):
                pending += f"data: {json.dumps(item, ensure_ascii=False)}\n\n".encode()
            elif isinstance(item, bytes):
                pending += item
            else:
                await self._flush(pending, response)
                if item is CUT:
                    return request.transport.close()
                await item()
        return await self._flush(pending, response)

    async def _flush(self, pending, response):
        data = bytes(pending)
        pending.clear()
        for piece in [data[i : i + 1] for i in range(len(data))] if self._bytewise else [data]:
            await response.write(piece)
            # Two turns of the loop let a client in it read this piece by itself.
            await asyncio.sleep(0)
            await asyncio.sleep(0)


@asynccontextmanager
async def mock_openai(*replies, bytewise=False, tls=None):
    """Serve replies on any path. Gives a `MockServer` with `.origin`, and `.url` ending in /v1."""
    mock = MockServer(replies, bytewise)
    server = web.Server(mock.handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=512, ssl_context=tls).start()
        mock.origin = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        mock.url = f"{mock.origin}/v1"
        yield mock
    finally:
        await runner.cleanup()
