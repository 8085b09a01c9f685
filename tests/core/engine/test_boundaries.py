"""Steering and a hand-over end a run between its steps. Suspending ends it at once."""

import anyio
import pytest

from manywire.adapters.models import Call
from manywire.core import Context, Ending, durable, tool
from support.crashes import resume, running, stateless
from support.runs import says

pytestmark = pytest.mark.anyio


class Work:
    """A tool that asks for an ending while it runs."""

    def __init__(self, ending):
        self.calls, self.ending, self.started = 0, ending, None

    async def work(self):
        self.calls += 1
        if self.calls == 1:
            getattr(self.started.run, self.ending)()
        await anyio.wait_all_tasks_blocked()
        return "worked"

    async def during(self, handler, **hooks):
        async with running(handler, **hooks) as self.started:
            return await self.started.result()

    def agent(self):
        return stateless(Call("work"), "Done.", tools=[self.work])

    def parent(self):
        helper = self.agent().as_tool("helper", "Helps.")
        return stateless(Call("helper", {"task": "x"}), "All done.", tools=[helper])


async def test_steering_keeps_the_steps_results_and_takes_no_new_step():
    work = Work("steer")
    result = await work.during(agent := work.agent())
    assert (result.outcome, result.message.tool_calls[0].output) == ("stopped", "worked")
    assert len(agent.requests) == 1


async def test_steering_lets_a_sub_agent_finish():
    work = Work("steer")
    result = await work.during(work.parent())
    assert (result.outcome, result.message.text) == ("stopped", "")
    assert result.message.tool_calls[0].output["metadata"]["output"] == "Done."


@pytest.mark.parametrize("ending", ["steer", "wind_down"])
async def test_an_ending_waits_for_the_steps_of_every_agent(ending):
    async def quick():
        return "quick"

    async def handler(ctx):
        ctx.merge(stateless(*[Call("quick")] * 3, "Quick.", tools=[quick]))
        await work.agent()(ctx)

    work = Work(ending)
    await work.during(handler)
    message = work.started.journal.fold().message
    assert {call.output for call in message.tool_calls} == {"quick", "worked"}
    assert not message.text


@pytest.mark.parametrize(("ending", "at_a_pause"), [("steer", "stopped"), ("wind_down", "paused")])
async def test_a_run_that_finishes_or_pauses_first(ending, at_a_pause):
    work = Work(ending)
    assert (await work.during(stateless([work.work, "Done."]))).outcome == "completed"
    work, asks = Work(ending), tool(lambda: None, name="asks", needs_approval=True)
    result = await work.during(stateless([work.work, Call("asks")], tools=[asks]))
    assert result.outcome == at_a_pause


async def test_steering_ends_a_merged_stream_at_its_next_step():
    async def stream():
        for chunk in says("one") + says("two"):
            yield chunk
            if chunk["type"] == "text-start":
                await work.work()

    work = Work("steer")
    result = await work.during(lambda ctx: ctx.drain(stream()))
    assert (result.outcome, result.message.text) == ("stopped", "one")


@pytest.mark.parametrize("shape", ["agent", "parent"])
async def test_a_hand_over_finishes_the_step_and_the_next_run_goes_on(shape):
    work, finished = Work("wind_down"), []
    agent = getattr(work, shape)()
    assert await work.during(agent, on_finish=finished.append) is None
    journal = work.started.journal
    assert not (finished or journal.saved or any(isinstance(c, Ending) for c in journal.shown))
    assert "Done." not in str(journal.lines)
    result = await resume(agent, work.started)
    assert (result.outcome, work.calls) == ("completed", 1)
    assert "worked" in str(result.message) and "Done." in str(result.message)


async def test_a_hand_over_lets_an_agent_finish_inside_a_tool_or_once():
    async def nested(ctx: Context):
        return (await work.agent()(ctx)).text

    @durable
    async def handler(ctx):
        said.append(await ctx.once("first", lambda: nested(ctx)))
        await ctx.once("second", lambda: said.append("too early"))

    work, said = Work("wind_down"), []
    assert await work.during(stateless(Call("nested"), "Late.", tools=[nested])) is None
    assert work.started.rewound().tool_calls[0].output == "Done."
    work = Work("wind_down")
    assert (await work.during(handler), said) == (None, ["Done."])


async def test_a_stop_wins_over_a_hand_over_and_not_over_a_suspension():
    for first, outcome in (("wind_down", "stopped"), ("suspend", None)):
        agent = stateless(Call("hang"), tools=[tool(anyio.sleep_forever, name="hang")])
        async with running(agent) as started:
            await anyio.wait_all_tasks_blocked()
            getattr(started.run, first)()
            assert started.run.stop() == bool(outcome)
            result = await started.result()
        assert (result and result.outcome, started.run.result) == (outcome, result)
