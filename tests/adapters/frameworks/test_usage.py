"""A hosted framework's model calls are each on record once."""

import threading

import anyio
import pydantic_ai
import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from support.chatting import decide, say
from support.frameworks import answers, scene, wants, with_langgraph, with_pydantic_ai
from support.mock_openai import CUT, delta, refusal
from support.servers import live
from support.usage import counts, recorded, until_estimate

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
        assert counts(await recorded(server)) == [BILLED] * 3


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
