"""The npm package in a room whose token expires."""

import json
from functools import partial

import anyio
import pytest

from manywire.core import User
from support.servers import live

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("wire", ["websocket", "http"])
async def test_a_room_outlasts_its_token_only_with_a_fresh_one(anyio_backend, wire, project, run):
    expired = set()

    async def handler(ctx):
        expired.add(ctx.messages[-1].text.removeprefix("expire "))
        ctx.write_text("Done.")

    def auth(credentials):
        return None if credentials.token in expired else User("ann")

    async with live(handler, auth=auth) as ann:
        server = json.dumps({"url": f"{ann.url}/", "token": "ann"})
        command = ["node", "--test", "--test-timeout=30000", "expiry.test.js"]
        await anyio.to_thread.run_sync(
            partial(run, *command, cwd=project("ai7"), SERVER=server, WIRE=wire)
        )
