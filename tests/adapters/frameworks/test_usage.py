"""A hosted framework's model calls are each on record once."""

import asyncio
import copy
import threading

import anyio
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai import ModelResponse, RequestUsage, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from support.chatting import decide, say
from support.files import until
from support.frameworks import answers, chat_model, scene, wants, with_langgraph, with_pydantic_ai
from support.mock_openai import CUT, delta, refusal
from support.servers import live
from support.usage import counts, recorded, until_estimate
from support.wire import text_of

pytestmark = pytest.mark.anyio
both = pytest.mark.parametrize("build", [with_pydantic_ai, with_langgraph])
LONG = "some plain words " * 200
HALF = [delta(role="assistant"), delta(content=LONG)]
BILLED = (7, 2, False)


def billed_call(name, **arguments):
    events = wants((name, arguments))
    return [*events[:-1], answers()[-2], events[-1]]


@both
async def test_each_step_counts_once_across_a_pause(build):
    last = answers("Done.")
    last[-2]["usage"] |= {
        "prompt_tokens_details": {"cached_tokens": 5},
        "completion_tokens_details": {"reasoning_tokens": 1},
    }
    replies = billed_call("weather", city="Oslo"), billed_call("wipe", path="/"), last
    async with scene(build, *replies) as it, live(it.handler()) as server:
        answer = await decide(server, "c", await say(server, "c", "Go"), True)
        calls = await recorded(server)
    assert counts(calls) == [BILLED] * 3 and answer["metadata"]["usage"]["totalTokens"] == 27
    assert (calls[2].model, calls[2].cached_tokens, calls[2].reasoning_tokens) == ("mock-1", 5, 1)


@both
async def test_a_stopped_or_broken_call_is_estimated_and_a_refused_one_is_free(build):
    replies = [*HALF, anyio.sleep_forever], [*HALF, CUT], refusal(401, "No")
    async with scene(build, *replies) as it, live(it.handler()) as server:
        await server.send("a", LONG)
        await until_estimate(server, 500)
        await server.stop("a")
        await say(server, "b", LONG)
        await say(server, "c", LONG)
        calls = await recorded(server)
    assert [(call.chat_id, call.estimated) for call in calls] == [("a", True), ("b", True)]
    assert all(500 < c.input_tokens < 1200 and 500 < c.output_tokens < 900 for c in calls)


async def test_an_agent_that_a_tool_passes_the_usage_to_is_counted():
    def build(client, tools):
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))

        async def delegate(ctx: pydantic_ai.RunContext) -> str:
            async with pydantic_ai.Agent(model).run_stream("Help", usage=ctx.usage) as run:
                return await run.get_output()

        return from_pydantic_ai(pydantic_ai.Agent(model, tools=[delegate]))

    replies = billed_call("delegate"), answers("Helped."), answers("Done.")
    async with scene(build, *replies) as it, live(it.handler()) as server:
        await say(server, "c", "Go")
        calls = await recorded(server)
    assert counts(calls) == [BILLED] * 3 and calls[1].model == "m"


@pytest.mark.parametrize("way", ["run", "stream", "thread", "added", "nested", "copy"])
async def test_an_agent_that_is_not_passed_the_usage_is_counted_once(way):
    def reply(messages, info):
        return ModelResponse(
            [TextPart("Ok")], usage=RequestUsage(input_tokens=30, output_tokens=20)
        )

    def build(client, tools):
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
        helper = pydantic_ai.Agent(FunctionModel(reply, model_name="small"))

        async def delegate(ctx: pydantic_ai.RunContext) -> None:
            match way:
                case "run":
                    await helper.run("Help")
                case "stream":
                    async with pydantic_ai.Agent(model).run_stream("Help") as run:
                        await run.get_output()
                case "thread":
                    await anyio.to_thread.run_sync(lambda: asyncio.run(helper.run("Help")))
                case "added":
                    ctx.usage.incr((await helper.run("Help")).usage)
                case "copy":
                    await helper.run("Help", usage=copy.deepcopy(ctx.usage))
                case "nested":
                    middle = pydantic_ai.Agent(FunctionModel(reply, model_name="small"))

                    @middle.instructions
                    async def ask() -> str:
                        return (await helper.run("Help")).output

                    await middle.run("Help", usage=ctx.usage)

        return from_pydantic_ai(pydantic_ai.Agent(model, tools=[delegate]))

    inner = {"stream": [("m", 9)], "nested": [("small", 50)] * 2}.get(way, [("small", 50)])
    replies = billed_call("delegate"), *[answers("Done.")] * (2 if way == "stream" else 1)
    async with scene(build, *replies) as it, live(it.handler()) as server:
        answer = await say(server, "c", "Go")
        calls = await recorded(server)
    assert [(c.model, c.total_tokens) for c in calls] == [("mock-1", 9), *inner, ("mock-1", 9)]
    assert answer["metadata"]["usage"]["totalTokens"] == sum(c.total_tokens for c in calls)


@pytest.mark.parametrize("in_thread", [False, True])
async def test_each_call_of_an_agent_in_a_tool_is_on_record_before_the_tool_ends(in_thread):
    def build(client, tools):
        def reply(messages, info):
            part = TextPart("Helped.") if len(messages) > 1 else ToolCallPart("look")
            return ModelResponse([part], usage=RequestUsage(input_tokens=30, output_tokens=20))

        def look() -> str:
            return "Seen."

        helper = pydantic_ai.Agent(FunctionModel(reply, model_name="small"), tools=[look])

        async def delegate(ctx: pydantic_ai.RunContext) -> None:
            if in_thread:
                await anyio.to_thread.run_sync(
                    lambda: asyncio.run(helper.run("Help", usage=ctx.usage))
                )
            else:
                await helper.run("Help", usage=ctx.usage)
            copy.deepcopy(ctx.usage).incr(RequestUsage(input_tokens=1000))
            await tools.weather("Slow")

        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
        agent = pydantic_ai.Agent(model, tools=[delegate])
        return from_pydantic_ai(agent, options=lambda ctx: {"usage": total})

    total = pydantic_ai.RunUsage(input_tokens=1)
    async with scene(build, billed_call("delegate")) as it, live(it.handler()) as server:
        await server.send("c", "Go")
        await until(lambda: it.tools.ran)
        before = await recorded(server)
        await server.stop("c")
        assert await recorded(server) == before
    assert [(c.model, c.total_tokens) for c in before] == [("mock-1", 9), *[("small", 50)] * 2]
    assert total.total_tokens == 110


async def test_a_graph_counts_what_only_the_total_has_and_the_details_of_any_tier():
    last = answers("Done.")
    last[-2] |= {"service_tier": "flex"}
    last[-2]["usage"] |= {"total_tokens": 909, "prompt_tokens_details": {"cached_tokens": 5}}
    async with scene(with_langgraph, last) as it, live(it.handler()) as server:
        await say(server, "c", "Go")
        [call] = await recorded(server)
    assert (call.output_tokens, call.reasoning_tokens, call.cached_tokens) == (902, 900, 5)


async def test_an_answer_from_langchains_cache_is_free():
    def build(client, tools):
        model = chat_model(client)
        model.cache = InMemoryCache()
        return from_langgraph(create_agent(model))

    async with scene(build, answers("Done.")) as it, live(it.handler()) as server:
        assert [text_of(await say(server, chat, "Go")) for chat in "ab"] == ["Done."] * 2
        assert counts(await recorded(server)) == [BILLED]


async def test_a_call_that_a_nodes_thread_finishes_after_a_stop_gets_its_real_count():
    stopped = threading.Event()

    def slowly():
        stopped.wait(30)
        used = {"input_tokens": 7, "output_tokens": 2000, "total_tokens": 2007}
        yield AIMessage("Late.", usage_metadata=used)

    model = GenericFakeChatModel(messages=slowly(), disable_streaming=True)
    graph = StateGraph(MessagesState)
    graph.add_node("answer", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_edge(START, "answer")
    async with live(from_langgraph(graph.compile())) as server:
        await server.send("c", "Go")
        await until_estimate(server, -1)
        await server.stop("c")
        stopped.set()
        await until_estimate(server, 1000)
        assert counts(await recorded(server)) == [(7, 2000, False)]
