"""The demo's four paths, asked for as its introduction and its page suggest."""

import anyio
import pytest

from manywire.core import Data, ToolInputAvailable, ToolOutputAvailable
from manywire.transports.client import approve, deny, spawn
from support.servers import MANYWIRE

pytestmark = pytest.mark.anyio


async def introduction(client):
    first = await client.ask("hello", "Hi, I am in a hurry")
    assert "scripted model" in first.text and "**Paris** is" in first.text
    assert all(word in first.text for word in ("weather", "drafts", "Markdown", "--model"))


async def weather(client):
    await client.ask("weather", "What's the weather in Paris and Tokyo?")
    async with client.send("weather", "weather in oslo, New York and são paulo today?") as answer:
        chunks = [chunk async for chunk in answer]
    kinds = [type(c) for c in chunks if isinstance(c, ToolInputAvailable | ToolOutputAvailable)]
    assert kinds == [ToolInputAvailable] * 3 + [ToolOutputAvailable] * 3
    assert all(
        f"**{city}** is" in answer.message.text for city in ("Oslo", "New York", "São Paulo")
    )
    assert any(isinstance(c, Data) and c.transient and c.name == "agent-state" for c in chunks)
    [task] = [part for part in answer.message.parts if isinstance(part, Data)]
    assert task.data["done"] == task.data["total"]


async def drafts(client):
    for decide, text in ((deny, "left things as they are"), (approve, "3 pretend drafts are gone")):
        paused = await client.ask("drafts", "Clean up my old drafts")
        async with client.reply("drafts", paused, map(decide, paused.tool_calls)) as answer:
            assert text in (await answer.whole()).text


async def markdown(client):
    text = (await client.ask("markdown", "Show me some Markdown")).text
    assert "```python" in text and "| Transport |" in text


async def test_the_demo_needs_no_option_key_or_network(tmp_path):
    async with spawn([MANYWIRE, "sidecar"]) as client, anyio.create_task_group() as tasks:
        for path in (introduction, weather, drafts, markdown):
            tasks.start_soon(path, client)
    assert (tmp_path / "data/manywire/demo.db").exists()
