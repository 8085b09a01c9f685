"""Each example, started as its docstring says."""

import json
import re
import sys

import anyio
import pytest

from manywire.core import Data, Finish, Unauthenticated
from manywire.transports.client import connect
from support.servers import ROOT, command
from support.wire import text_of

pytestmark = pytest.mark.anyio

EXAMPLES = ROOT / "examples"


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
