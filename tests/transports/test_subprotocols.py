"""A browser drops a WebSocket unless the server takes one of the subprotocols that it offered."""

import json
from contextlib import asynccontextmanager

import pytest
from websockets.asyncio.client import connect

from manywire.composition import Runtime
from support.servers import live, served, token_is_user

pytestmark = pytest.mark.anyio


async def handler(ctx):
    ctx.write_text("Hello.")


@asynccontextmanager
async def rooms(**options):
    async with (
        Runtime(handler, store="memory") as runtime,
        runtime.serve_websockets("127.0.0.1", 0, auth=token_is_user, **options) as server,
    ):
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@asynccontextmanager
async def over_asgi(serve):
    async with serve(handler) as server:
        yield server.api.replace("http", "ws", 1)


@pytest.mark.parametrize(("offered", "taken"), [(["chat", "other"], "chat"), (None, None)])
@pytest.mark.parametrize("start", [rooms, lambda: over_asgi(live), lambda: over_asgi(served)])
async def test_the_first_offer_is_taken(start, offered, taken):
    headers = {"authorization": "Bearer ann"}
    async with start() as url, connect(url, subprotocols=offered) as socket:
        await socket.send(json.dumps({"type": "list", "requestId": "r", "headers": headers}))
        reply = json.loads(await socket.recv())
    assert (socket.subprotocol, reply["requestId"], reply["type"]) == (taken, "r", "result")


async def test_an_apps_own_list_of_subprotocols_decides():
    async with rooms(subprotocols=["b"]) as url, connect(url, subprotocols=["a", "b"]) as socket:
        assert socket.subprotocol == "b"
