"""Each example, started as its docstring says."""

import json
import re
import sys

import aiohttp
import anyio
import pytest

from manywire.core import Data, Finish, Forbidden, Unauthenticated
from manywire.transports.client import connect
from support.servers import ROOT, command, serve_asgi
from support.wire import Http, text_of

pytestmark = pytest.mark.anyio

EXAMPLES = ROOT / "examples"


async def test_the_fastapi_app_lets_in_those_who_logged_in(monkeypatch):
    monkeypatch.setenv("ACCOUNTS", "ann:secret,bob:öther")
    monkeypatch.syspath_prepend(EXAMPLES)
    from fastapi_app import app

    async with serve_asgi(app) as url, aiohttp.ClientSession() as session:

        async def log_in(name, password):
            response = await session.post(f"{url}/login", json={"name": name, "password": password})
            cookie = response.cookies.get("session")
            return cookie and {"Cookie": f"session={cookie.value}"}

        agent = Http(session, f"{url}/agent", None)
        assert (await agent.send("c", "hi")).status == 401
        assert not await log_in("ann", "wrong") and not await log_in("eve", "")
        agent.headers = await log_in("ann", "secret")
        assert text_of(await agent.ask("c", "hi")) == "Ann said: hi"

        async with connect(agent.url, headers=await log_in("bob", "öther")) as bob:
            with pytest.raises(Forbidden):
                await bob.history("c")
        async with connect(agent.url, headers=agent.headers) as ann:
            assert len(await ann.history("c")) == 2
            await session.post(f"{url}/logout", headers=agent.headers)
            with pytest.raises(Unauthenticated):
                await ann.history("c")


async def test_the_broadcaster_ticks_with_no_run_and_shares_answers():
    async with command(sys.executable, "broadcaster.py", 0, cwd=EXAMPLES) as process:
        link = (await process.stdout.readline()).decode().split()[-1]
        async with connect(link) as watcher, connect(link) as asker, watcher.join("lobby") as room:
            while not isinstance(tick := await anext(room), Data):
                pass
            assert (tick.name, tick.transient, room.messages) == ("tick", True, [])
            await asker.ask("lobby", "hi")
            while not isinstance(await anext(room), Finish):
                pass
            assert [message.text for message in room.messages] == ["hi", "Heard: hi"]
        with pytest.raises(Unauthenticated):
            async with connect(link + "x"):
                pass


async def test_the_custom_writer_carries_a_chat_over_tcp():
    async def talk(text):
        async with await anyio.connect_tcp("127.0.0.1", int(port)) as stream:
            await stream.send(text.encode())
            await stream.send_eof()
            return [json.loads(line) for line in b"".join([d async for d in stream]).splitlines()]

    async with command(sys.executable, "custom_writer.py", 0, cwd=EXAMPLES) as process:
        port, token = re.match(
            r"Port (\d+), token (\S+)", (await process.stdout.readline()).decode()
        ).groups()
        assert await talk("wrong\n") == []
        chunks = await talk(f"{token}\r\none\r\n\r\ntwo\r\n")
    assert text_of(chunks) == "Message 1 is: oneMessage 3 is: two"
    assert [c["type"] for c in chunks if c["type"] in ("finish", "error")] == [
        "finish",
        "error",
        "finish",
    ]
    assert {"type": "data-agent-state", "data": {"text": "Counting"}, "transient": True} in chunks
