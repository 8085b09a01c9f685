"""A call that may be cut or was not allowed never runs, and a model cannot go on for ever."""

import itertools

import pytest

from manywire.adapters.models import Call
from manywire.core import Agent, Limits, Model, ModelResponse, ModelSettings, tool
from support.crashes import stateless
from support.runs import play

pytestmark = pytest.mark.anyio


class Says(Model):
    name = provider = "says"

    def __init__(self, step, reason="stop"):
        self._step, self._reason = step, reason

    async def generate(self, request, output):
        self._step(output)
        return ModelResponse(self._reason)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    return [tool(lambda path="/", n=name: ran.append((n, path)), name=name) for name in "ab"]


@pytest.mark.parametrize("reason", ["length", "content-filter", "error", "other", "stop"])
@pytest.mark.parametrize("text", ["", "{}", '{"path": "/tm'])
async def test_a_call_whose_input_may_be_cut_does_not_run(tools, ran, reason, text):
    def step(output):
        for name, given in (("a", '{"path": "/a"}'), ("b", text)):
            output.tool_call(name, name)
            output.tool_input(name, given)

    result, _ = await play(Agent(Says(step, reason), tools=tools, max_steps=1))
    is_whole = reason == "stop" and "path" not in text
    assert sorted(ran) == [("a", "/a"), ("b", "/")][: 1 + is_whole]
    assert is_whole or "Invalid input" in result.message.tool_calls[1].error_text


@pytest.mark.parametrize(("choice", "runs"), [("a", "a"), ("none", ""), ("required", "ab")])
async def test_only_a_tool_that_the_step_allows_runs(tools, ran, choice, runs):
    settings = ModelSettings(tool_choice=choice)
    result, _ = await play(stateless([Call("a"), Call("b")], "So.", tools=tools, settings=settings))
    assert sorted(name for name, _ in ran) == [*runs]
    assert str(result.message).count("may be called in this step") == 2 - len(runs)


def calls(output):
    for key in itertools.count():
        output.tool_call(key, "a")


def parts(output):
    while True:
        output.text("x")
        output.reasoning("x")


def arguments(output):
    output.tool_call(0, "a")
    while True:
        output.tool_input(0, "[1," * 100)


@pytest.mark.parametrize(
    ("step", "limit"), [(calls, "step_calls"), (parts, "answer_parts"), (arguments, "answer_size")]
)
async def test_a_model_that_never_ends_meets_a_stated_limit(tools, ran, step, limit):
    limits = Limits(answer_parts=1000, answer_size=200_000)
    result, writer = await play(Agent(Says(step), tools=tools), limits=limits)
    assert (result.outcome, ran) == ("failed", []) and limit in writer.chunks[-1].error_text
