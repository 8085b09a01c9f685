"""A real model answers the stock client, in both of OpenAI's APIs and over every transport."""

from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import pytest

from manywire.composition import Runtime
from support.chatting import calls_of, click, data_of, states_of
from support.oracle import open_oracle
from support.servers import serve
from support.wire import text_of

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(300)]


class App:
    """real_app.py in a process of its own, with one chat."""

    def __init__(self, stack, api, over, store, llama):
        self._stack, self._over, self._store, self._llama = stack, over, store, llama
        self._arguments = ("real_app:handler", "--store", store, "--model", f"{api}:granite")
        self._written_before = llama.tokens_written()

    async def chat(self, name, **options):
        place = {"cwd": Path(__file__).parent, "env": self._llama.env}
        if self._over == "pipes":
            options |= {"sidecar": self._arguments, **place}
        else:
            server = await self._stack.enter_async_context(serve(*self._arguments, **place))
            options |= {"server": server, "over": self._over}
        oracle = await self._stack.enter_async_context(open_oracle())
        chat = await oracle.chat(name, auto=True, **options)
        if self._over != "pipes":
            chat.history = lambda: server.history(name)
        # The stock client's own stop only leaves an HTTP response. Over frames it ends the run.
        chat.stop = lambda: server.stop(name) if self._over == "http" else chat.do("stop")
        return chat

    async def usage(self):
        """Return the stored record of each model call."""
        async with Runtime(never_called, store=self._store) as runtime:
            return [call async for call in runtime.chats.usage()]

    async def assert_billed(self, calls, answer):
        """Check that each call is on record once, with the tokens that the server counted."""
        records = await self.usage()
        assert [record.estimated for record in records] == [False] * calls
        written = sum(record.output_tokens for record in records)
        assert written == self._llama.tokens_written() - self._written_before
        assert written == answer["metadata"]["usage"]["outputTokens"]
        assert all(record.input_tokens > 0 for record in records)


async def never_called(ctx):
    raise AssertionError("This runtime only reads the store.")


@pytest.fixture(params=["http", "ws", "pipes"])
def over(request):
    return request.param


@pytest.fixture(params=["openai-chat", "openai-responses"])
async def app(request, over, db, llama):
    async with AsyncExitStack() as stack:
        yield App(stack, request.param, over, db, llama)


async def answer_of(chat, state):
    """Return the finished answer, which the client must hold as the server stored it."""
    assert (state["status"], state["error"]) == ("ready", None)
    answer = state["messages"][-1]
    assert answer == (await chat.history())[-1]
    assert answer["metadata"]["outcome"] == "completed"
    return answer


async def test_a_tool(app):
    chat = await app.chat("weather")
    answer = await answer_of(chat, await chat.send("What is the weather in Paris?"))
    assert [call["output"] for call in calls_of(answer)] == ["It is 17 degrees in Paris."]
    assert "17" in text_of(answer)
    await app.assert_billed(2, answer)


async def test_an_approval(app):
    chat = await app.chat("files")
    state = await chat.send("Delete the file notes.txt.")
    assert states_of(state["messages"][-1]) == ["approval-requested"]
    answer = await answer_of(chat, await click(chat, state, True))
    assert [call["output"] for call in calls_of(answer)] == ["Deleted notes.txt."]
    await app.assert_billed(2, answer)


async def test_structured_output(app):
    chat = await app.chat("person")
    answer = await answer_of(chat, await chat.send("Ada is 36 years old. Give her name and age."))
    assert data_of(answer) == [("data-person", {"name": "Ada", "age": 36})]
    await app.assert_billed(1, answer)


async def test_a_stop(app):
    chat = await app.chat("story")
    await chat.start("sendMessage", {"text": "Write a very long story about a lighthouse."})
    await chat.until(" the ")
    await chat.stop()
    while "outcome" not in (stopped := (await chat.history())[-1]).get("metadata", {}):
        await anyio.sleep(0.05)
    assert stopped["metadata"]["outcome"] == "stopped" and " the " in text_of(stopped)
    (record,) = await app.usage()
    assert record.estimated and record.input_tokens > 0 and 0 < record.output_tokens < 1000


async def test_an_overflow(app):
    earlier = [("user", "Remember this: " + "one two three " * 1500), ("assistant", "I will.")]
    messages = [
        {"id": role, "role": role, "parts": [{"type": "text", "text": text}]}
        for role, text in earlier
    ]
    chat = await app.chat("talk", messages=messages)
    answer = await answer_of(chat, await chat.send("What is the capital of France?"))
    assert "Paris" in text_of(answer)
    assert [notice["code"] for notice in answer["metadata"]["notices"]] == ["text-shortened"]
    await app.assert_billed(1, answer)
