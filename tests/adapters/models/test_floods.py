"""A model that streams without end and says nothing, or that ends for a reason of its own."""

import itertools
import json

import anyio
import pytest

from manywire.adapters.models.pydantic_ai import PydanticAIModel
from manywire.core import Agent
from support.mock_openai import DONE, call, delta, mock_openai
from support.model_runs import ask, model_of
from support.servers import live

pytestmark = pytest.mark.anyio


def sse(event):
    return f"data: {json.dumps(event | {'id': 'a', 'created': 1})}\n\n".encode()


def endless(*items):
    return itertools.cycle([*items, anyio.lowlevel.checkpoint])


@pytest.fixture(params=["chat completions", "pydantic-ai"])
def model_on(request, monkeypatch):
    def make(mock, **options):
        if request.param == "chat completions":
            return model_of(mock, **options)
        monkeypatch.setenv("OLLAMA_BASE_URL", mock.url)
        return PydanticAIModel("ollama:mock", **options)

    return make


NOT_OUTPUT = {
    "comments": b": busy\n\n",
    "blank lines": b"\n",
    "empty text": sse(delta(content="")),
    "empty input": sse(call(arguments="", index=0)),
    "input of no call": sse(call(arguments="x", index=0)),
    "usage": sse({"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}),
    "reasoning details": sse(delta(reasoning_details=[{"type": "reasoning.text", "text": ""}])),
}


@pytest.mark.parametrize("noise", NOT_OUTPUT.values(), ids=NOT_OUTPUT)
async def test_only_output_puts_off_the_read_timeout(model_on, noise):
    async with mock_openai(endless(noise)) as mock:
        result = await ask(model_on(mock, read_timeout=0.1))
    assert "raise read_timeout" in str(result.error)


@pytest.mark.parametrize(
    "event", [delta(reasoning="x"), call(arguments=" ", index=0)], ids=["reasoning", "input"]
)
async def test_reasoning_and_a_calls_input_are_output(model_on, event, weather):
    trickle = [sse(event), lambda: anyio.sleep(0.05)] * 30
    reply = [sse(call("weather", "{", index=0, id="a")), *trickle, sse(delta("length")), DONE]
    async with mock_openai(reply) as mock:
        result = await ask(model_on(mock, read_timeout=1), tools=[weather.tool], max_steps=1)
    assert result.error is None


HELD_BACK = {
    "nameless calls": lambda n: call(arguments="x", index=n, id=f"c{n}"),
    "calls of no tool": lambda n: call("nothing", index=n),
    "input of no call": lambda n: call(arguments="x" * 1000, index=0),
    "a name in pieces": lambda n: call(str(n), index=0),
    "signed reasoning": lambda n: delta(reasoning_details=[{"type": "reasoning.encrypted"}]),
}


@pytest.mark.parametrize("make", HELD_BACK.values(), ids=HELD_BACK)
async def test_what_is_held_back_has_a_limit(make):
    async with mock_openai([*map(make, range(33_000)), anyio.sleep_forever]) as mock:
        error = str((await ask(mock)).error)
    assert "never became output" in error or "tool name of over" in error


async def test_a_flood_can_be_stopped(model_on):
    reply = itertools.chain([sse(delta(content="Hi"))], endless(b": busy\n\n" * 1000))
    async with mock_openai(reply) as mock, live(Agent(model_on(mock))) as server:
        events = await server.send("chat", "Hello")
        await events.until("text-delta")
        await server.stop("chat")
        await mock.dropped.wait()
        assert (await events.rest())[-1]["type"] == "abort"


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ("model_context_window_exceeded", "length"),
        ("MAX_TOKENS", "length"),
        ("sensitive", "content-filter"),
        ("guardrail_intervened", "content-filter"),
        ("something_new", "other"),
    ],
)
async def test_a_call_that_may_be_cut_does_not_run(model_on, said, reason, weather):
    reply = [sse(call("weather", "", index=0, id="a")), sse(delta(said)), DONE]
    async with mock_openai(reply) as mock:
        result = await ask(model_on(mock), tools=[weather.tool], max_steps=1)
    assert (weather.asked, result.message.metadata["finishReason"]) == ([], reason)
