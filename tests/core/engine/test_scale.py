"""Ten times the job takes about ten times the function calls. Unlike time, that count is steady."""

import cProfile
import functools
import pstats

import anyio
import pytest

from manywire.core import (
    Agent,
    Limits,
    Message,
    Model,
    ModelResponse,
    RecordingWriter,
    TextPart,
    ToolPart,
    run_handler,
    tool,
)


@tool
async def save(text: str = ""): ...


class Says(Model):
    name = provider = "says"

    def __init__(self, first_step, steps=1):
        self._steps = [first_step] * steps

    async def generate(self, request, output):
        if self._steps:
            self._steps.pop()(output)
        return ModelResponse("stop")


def argument_deltas(size):
    def step(output):
        output.tool_call(0, "save")
        for delta in ['{"text":"', *"x" * size * 10, '"}']:
            output.tool_input(0, delta)

    return Says(step), "hi"


def parts(size):
    def step(output):
        for _ in range(size):
            output.reasoning("x")
            output.text("x")

    return Says(step), "hi"


def calls(size):
    return Says(lambda output: [output.tool_call(key, "save") for key in range(size)]), "hi"


def steps(size):
    return Says(lambda output: output.tool_call(0, "save"), size), "hi"


def messages(size):
    answer = [ToolPart("c", "save", "output-available", {}, None), TextPart("Saved.")]
    return steps(1)[0], [Message("m", "assistant", answer), Message.user("More")] * size


@pytest.mark.parametrize("job", [argument_deltas, parts, calls, steps, messages])
def test_work_grows_in_proportion(job):
    def count(size):
        model, history = job(size)
        agent = Agent(model, tools=[save], max_steps=1000, prepare_step=lambda ctx, plan: None)
        run = functools.partial(run_handler, limits=Limits(step_calls=300))
        with cProfile.Profile() as profile:
            result = anyio.run(run, agent, RecordingWriter(), history)
        assert result.outcome == "completed"
        return pstats.Stats(profile).total_calls

    count(1)  # Imports and schemas are paid for once.
    assert count(300) < 10.5 * count(30)


def test_merged_agents_do_not_read_each_others_parts():
    class Slow(Model):
        name = provider = "slow"

        async def generate(self, request, output):
            await anyio.lowlevel.checkpoint()
            output.text("x")
            await anyio.lowlevel.checkpoint()
            return ModelResponse("stop")

    def count(size):
        async def handler(ctx):
            for _ in range(size):
                ctx.merge(Agent(Slow()))

        with cProfile.Profile() as profile:
            result = anyio.run(run_handler, handler, RecordingWriter(), "hi")
        assert result.message.text.count("x") == size
        return pstats.Stats(profile).total_calls

    count(1)
    assert count(300) < 10.5 * count(30)
