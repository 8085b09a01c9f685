"""Neither framework runs a tool twice, or one whose call is not on record or not to be trusted."""

import sqlite3
from contextlib import closing

import anyio
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.core import Limits
from support.chatting import calls_of, decide, say, states_of
from support.cluster import eventually
from support.frameworks import (
    answers,
    chat_model,
    scene,
    shown,
    wants,
    with_langgraph,
    with_pydantic_ai,
)
from support.mock_openai import call, calls, delta, refusal
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio

both = pytest.mark.parametrize("build", [with_pydantic_ai, with_langgraph])
OSLO, SLOW = (wants(("weather", {"city": city})) for city in ("Oslo", "Slow"))


def journal(path):
    with closing(sqlite3.connect(path)) as db:
        return b"".join(row[0] for row in db.execute("SELECT lines FROM manywire_journal"))


async def go_on(server, answer):
    return await say(server, "c", trigger="continue", messageId=answer["id"])


async def until(condition):
    async def check():
        return condition()

    await eventually(check)


async def ended(server):
    async def check():
        last = (await server.history("c"))[-1]
        return last["role"] == "assistant" and last["metadata"]["outcome"] != "running" and last

    return await eventually(check)


def chain(*nodes):
    named = [(f"n{number}", node) for number, node in enumerate(nodes)]
    return StateGraph(MessagesState).add_sequence(named).add_edge(START, "n0").compile()


def calling(name):
    return lambda _: {
        "messages": [AIMessage("", tool_calls=[{"name": name, "args": {}, "id": "c"}])]
    }


@both
@pytest.mark.parametrize("is_sync", [False, True])
async def test_a_call_is_stored_before_it_runs_and_its_result_before_it_shows(
    build, is_sync, tmp_path
):
    stored = []

    def weather(city: str) -> str:
        """Give the weather."""
        stored.append(journal(tmp_path / "db"))
        return "drizzle"

    async def awaited(city: str) -> str:
        """Give the weather."""
        return weather(city)

    awaited.__name__ = "weather"
    async with scene(build, OSLO, [delta(role="assistant"), anyio.sleep_forever]) as it:
        it.tools.weather = weather if is_sync else awaited
        async with live(it.handler(), store=tmp_path / "db") as server:
            events = await server.send("c", "Go")
            await events.until("tool-output-available")
            assert b"drizzle" in journal(tmp_path / "db")
            events.drop()
    assert b"started:" in stored[0] and b"Oslo" in stored[0]


@pytest.mark.parametrize(
    "how",
    ["in a subgraph", "with no id", "with no callbacks", "on the loop", "in a blocking batch"],
)
async def test_other_ways_for_a_node_to_run_a_tool(how, tmp_path):
    stored = []

    @tool
    def pay() -> str:
        """Pay."""
        stored.append(b"started:" in journal(tmp_path / "db"))
        return "paid"

    def with_no_id(_):
        return {"messages": [ToolMessage(pay.invoke({}), tool_call_id="c")]}

    async def on_the_loop(state):
        return with_no_id(state)

    async def with_no_callbacks(_):
        result = await pay.ainvoke({}, {"callbacks": []})
        return {"messages": [ToolMessage(result, tool_call_id="c")]}

    async def in_a_batch(_):
        return {"messages": [ToolMessage(pay.batch([{}, {}])[0], tool_call_id="c")]}

    graph = {
        "in a subgraph": chain(chain(calling("pay"), ToolNode([pay]))),
        "with no id": chain(calling("pay"), with_no_id),
        "with no callbacks": chain(calling("pay"), with_no_callbacks),
        "on the loop": chain(calling("pay"), on_the_loop),
        "in a blocking batch": chain(calling("pay"), in_a_batch),
    }[how]
    async with live(from_langgraph(graph), store=tmp_path / "db") as server:
        assert [call["output"] for call in calls_of(await say(server, "c", "Go"))] == ["paid"]
    assert stored[0] is (how not in ("on the loop", "in a blocking batch"))


@both
async def test_continue_after_a_failure_goes_on_from_an_approved_calls_result(build):
    replies = wants(("wipe", {"path": "a"})), refusal(500, "Down"), answers("Done.")
    async with scene(build, *replies) as it, live(it.handler()) as server:
        failed = await decide(server, "c", await say(server, "c", "Go"), True)
        assert failed["metadata"]["outcome"] == "failed"
        answer = await go_on(server, failed)
    assert (text_of(answer), states_of(answer), it.tools.ran) == (
        "Done.",
        ["output-available"],
        ["a"],
    )
    assert shown(it.model)[-1] == ("tool", "wiped")


@both
async def test_continue_after_a_stop_does_not_run_the_call_that_was_in_flight(build):
    async with scene(build, OSLO, SLOW, answers("Done.")) as it, live(it.handler()) as server:
        events = await server.send("c", "Go")
        await until(lambda: "Slow" in it.tools.ran)
        await server.stop("c")
        await events.rest()
        answer = await go_on(server, await ended(server))
    assert (text_of(answer), it.tools.ran) == ("Done.", ["Oslo", "Slow"])
    assert states_of(answer) == ["output-available", "output-error"]
    assert "may have taken effect" in shown(it.model)[-1][1]


async def test_a_call_that_a_failure_kept_from_starting_is_on_record_when_it_runs():
    ran = []

    @tool
    def pay() -> str:
        """Pay."""
        ran.append("pay")
        return "paid"

    def flaky(_):
        ran.append("flaky")
        assert len(ran) > 1

    async with live(from_langgraph(chain(calling("pay"), flaky, ToolNode([pay])))) as server:
        answer = await go_on(server, await say(server, "c", "Go"))
    assert states_of(answer) == ["output-error", "output-available"]
    assert ran == ["flaky", "flaky", "pay"]


async def test_continue_does_not_pass_a_breakpoint_that_was_never_asked_about():
    ran = []

    def draft(_):
        ran.append("draft")
        # This message is first read from the state, after the checkpoint. It cannot be shown.
        return {"messages": [{"role": "assistant", "content": "x" * 2000 * (len(ran) == 1)}]}

    builder = StateGraph(MessagesState).add_sequence(
        [draft, ("send", lambda _: ran.append("send"))]
    )
    stage = from_langgraph(builder.add_edge(START, "draft").compile(interrupt_before=["send"]))
    async with live(stage, limits=Limits(answer_size=1500)) as server:
        answer = await go_on(server, await say(server, "c", "Go"))
    assert (answer["metadata"]["outcome"], "send" in ran) == ("paused", False)


async def test_continue_repeats_no_finished_node_or_approval():
    ran = []

    def charge(_):
        interrupt("Charge?")
        ran.append("charge")

    def thank(_):
        ran.append("thank")
        return {"messages": [AIMessage(f"Thanks {1 // (len(ran) - 2)}")]}

    async with live(from_langgraph(chain(charge, thank))) as server:
        failed = await decide(server, "c", await say(server, "c", "Go"), True)
        assert text_of(await go_on(server, failed)) == "Thanks 1"
    assert ran == ["charge", "thank", "thank"]


async def test_a_graph_that_a_restart_cut_off_is_interrupted_and_repeats_no_tool(tmp_path):
    ran = []

    @tool
    async def pay() -> str:
        """Pay."""
        ran.append("pay")
        return "paid"

    async def wait(state):
        ran.append("wait")
        if ran.count("wait") == 1:
            await anyio.sleep_forever()
        return {"messages": [AIMessage(state["messages"][-1].text)]}

    handler = from_langgraph(chain(calling("pay"), ToolNode([pay]), wait))
    async with live(handler, store=tmp_path / "db") as server:
        events = await server.send("c", "Go")
        await until(lambda: "wait" in ran)
        events.drop()
    async with live(handler, store=tmp_path / "db") as server:
        assert (cut := await ended(server))["metadata"]["outcome"] == "interrupted"
        assert text_of(await go_on(server, cut)).endswith("paid")
    assert ran == ["pay", "wait", "wait"]


@pytest.mark.parametrize("during", ["a tool", "a model call"])
async def test_a_pydantic_ai_agent_goes_on_by_itself_after_a_restart(during, tmp_path):
    stalls = [delta(role="assistant"), delta(content="Half"), anyio.sleep_forever]
    first = [*OSLO[:-1], answers()[-2], OSLO[-1]]
    replies = first, SLOW if during == "a tool" else stalls, answers("Done.")
    async with scene(with_pydantic_ai, *replies) as it:
        async with live(it.handler(), store=tmp_path / "db") as server:
            events = await server.send("c", "Go")
            if during == "a tool":
                await until(lambda: "Slow" in it.tools.ran)
            else:
                await events.until("text-delta")
            events.drop()
        async with live(it.handler(), store=tmp_path / "db") as server:
            answer = await ended(server)
    assert (answer["metadata"]["outcome"], text_of(answer)) == ("completed", "Done.")
    assert answer["metadata"]["usage"]["inputTokens"] == 14
    assert it.tools.ran == (["Oslo", "Slow"] if during == "a tool" else ["Oslo"])
    assert ("may have taken effect" if during == "a tool" else "21") in shown(it.model)[-1][1]


def held_weather():
    """Return a tool, an event that it sets when it begins, and one that lets it end."""
    began, release = anyio.Event(), anyio.Event()

    async def weather(city: str) -> str:
        """Give the weather."""
        began.set()
        await release.wait()
        return "drizzle"

    return weather, began, release


async def test_a_pydantic_ai_agent_is_handed_over_once_its_tool_has_ended(tmp_path):
    weather, began, release = held_weather()

    async with scene(with_pydantic_ai, OSLO, answers("Done.")) as it:
        it.tools.weather = weather
        async with live(it.handler(), store=tmp_path / "db") as server:
            (await server.send("c", "Go")).drop()
            await began.wait()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lambda: server.runtime.chats.shut_down(grace=60))
                await anyio.wait_all_tasks_blocked()
                release.set()
        assert len(it.model.bodies) == 1
        async with live(it.handler(), store=tmp_path / "db") as server:
            answer = await ended(server)
    assert (calls_of(answer)[0]["output"], text_of(answer)) == ("drizzle", "Done.")


@both
async def test_steering_keeps_the_steps_tool_result_and_takes_no_further_step(build):
    weather, began, release = held_weather()

    def reply(body):
        return answers("Steered.") if "Rather" in str(body) else OSLO

    async with scene(build, reply) as it:
        it.tools.weather = weather
        async with live(it.handler()) as server:
            first = await server.send("c", "Go")
            await began.wait()
            second = await server.send("c", "Rather this", whenBusy="steer")
            release.set()
            await first.rest()
            assert text_of(await second.rest()) == "Steered."
            steered = (await server.history("c"))[1]
    assert [call["output"] for call in calls_of(steered)] == ["drizzle"]


class Defaults:
    def __init__(self):
        self.ran = []

    async def weather(self, city: str = "nowhere") -> str:
        """Give the weather."""
        self.ran.append(city)
        return "drizzle"


@both
@pytest.mark.parametrize("text", ["", "{}", '{"city": "Os'])
@pytest.mark.parametrize("reason", ["length", "sensitive", "something_new"])
async def test_a_call_whose_input_may_be_cut_does_not_run(build, text, reason):
    cut = calls(delta(role="assistant"), call("weather", text, id="a", index=0), finish=reason)
    async with scene(build, cut, answers("Sorry.")) as it:
        it.tools.weather = (tools := Defaults()).weather
        async with live(it.handler()) as server:
            assert states_of(await say(server, "c", "Go")) == ["output-error"]
    assert tools.ran == []


def forcing_in_pydantic_ai(client, tools):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))

    def settings(ctx):
        return {"tool_choice": ["wipe"] if ctx.run_step == 1 else "auto"}

    agent = pydantic_ai.Agent(model, tools=[tools.weather, tools.wipe], model_settings=settings)
    return from_pydantic_ai(agent)


def forcing_in_langgraph(client, tools):
    @wrap_model_call
    async def force(request, handler):
        return await handler(request.override(tool_choice="wipe"))

    graph = create_agent(chat_model(client), [tools.weather, tools.wipe], middleware=[force])
    return from_langgraph(graph)


@pytest.mark.parametrize("build", [forcing_in_pydantic_ai, forcing_in_langgraph])
async def test_only_the_tool_that_a_step_allows_can_run(build):
    async with scene(build, OSLO, answers("Sorry.")) as it, live(it.handler()) as server:
        assert states_of(await say(server, "c", "Go")) == ["output-error"]
    assert it.tools.ran == []
