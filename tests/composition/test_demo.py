"""The demo's four paths, asked for as its introduction and its page suggest."""

import anyio
import pytest

from manywire.core import Data, ToolInputAvailable, ToolOutputAvailable
from manywire.transports.client import approve, connect, deny, spawn
from support.mock_openai import mock_openai, says
from support.servers import MANYWIRE, TOKEN, serve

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


async def until_it_says(answer, text):
    while text not in answer.message.text:
        await anext(answer)


async def test_a_stopped_answer_is_continued_where_it_stood():
    async with spawn([MANYWIRE, "sidecar"]) as client:
        async with client.send("chat", "Clean up my old drafts") as answer:
            await until_it_says(answer, "I found")
            await client.stop("chat")
            stopped = await answer.whole()
        async with client.continue_("chat", stopped) as answer:
            await answer.whole()
    assert answer.message.text.split() == ["I", "found", "three", "old", "drafts."]


async def test_answers_come_out_whole_after_a_kill():
    cuts = {"Show me some Markdown": "three wires", "What's the weather in Oslo?": "**Oslo**"}
    async with serve() as server, connect(server.url, token=TOKEN) as client:
        for question, text in cuts.items():
            async with client.send(question, question) as answer:
                await until_it_says(answer, text)
        server.process.kill()

    async def compare(question):
        undisturbed = await client.ask(f"again: {question}", question)
        async with client.resume(question) as answer:
            resumed = await answer.whole()
        assert resumed.text == undisturbed.text
        assert cards_of(resumed) == cards_of(undisturbed)

    async with (
        serve() as server,
        connect(server.url, token=TOKEN) as client,
        anyio.create_task_group() as tasks,
    ):
        for question in cuts:
            tasks.start_soon(compare, question)


def cards_of(message):
    tasks = [part.data for part in message.parts if isinstance(part, Data)]
    return tasks, [(call.input, call.output) for call in message.tool_calls]


async def test_a_model_with_no_app_is_a_plain_assistant():
    async with (
        mock_openai(says("Hello.")) as mock,
        serve("--model", "openai:m", env={"OPENAI_BASE_URL": mock.url}) as server,
        connect(server.url, token=TOKEN) as client,
    ):
        answer = await client.ask("c", "What's the weather?")
        described = await server.session.get(f"{server.url}/api/page", headers=server.headers)
        page = await described.json()
    assert [part.TYPE for part in answer.parts] == ["step-start", "text"]
    assert mock.bodies[0]["messages"] == [{"role": "user", "content": "What's the weather?"}]
    assert "tools" not in mock.bodies[0]
    assert page["prompts"] == []
