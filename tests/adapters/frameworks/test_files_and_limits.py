"""The files that a framework's tools return, and the limits that end its answers."""

import base64
import datetime
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware, before_model
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import AsyncOpenAI
from pydantic_ai import BinaryContent, ToolReturn, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.core import File
from support.chatting import calls_of, decide, say
from support.files import bytes_of, files_of, photo
from support.frameworks import answers, chat_model, wants
from support.mock_openai import DONE, call, delta, mock_openai
from support.servers import live
from support.windows import codes, size_of, windowed
from support.wire import text_of

pytestmark = pytest.mark.anyio

PHOTO = photo(30_000)
BASE64 = base64.b64encode(PHOTO).decode()
FILE = File(PHOTO, filename="it's.png")
BINARY = BinaryContent(PHOTO, media_type="image/png")
BLOCK = {"type": "image", "base64": BASE64, "mime_type": "image/png"}


def pydantic(client, tool, output_type=str, **options):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
    tools = [tool, pydantic_ai.Tool(wipe, requires_approval=True)]
    agent = pydantic_ai.Agent(model, tools=tools, output_type=output_type)
    return from_pydantic_ai(agent, **options)


def agent_graph(client, tool, *middleware):
    middleware = [HumanInTheLoopMiddleware({"wipe": True}), *middleware]
    return create_agent(chat_model(client), [tool, wipe], middleware=middleware)


def graph(client, tool, middleware=(), **options):
    return from_langgraph(agent_graph(client, tool, *middleware), **options)


def retrying_graph(client, tool, **options):
    return graph(client, tool, [ModelRetryMiddleware(initial_delay=0)], **options)


def subgraph(client, tool, **options):
    builder = StateGraph(MessagesState).add_node("inner", agent_graph(client, tool))
    return from_langgraph(builder.add_edge(START, "inner").compile(), **options)


def sync_graph(client, tool, **options):
    model = ChatOpenAI(model="m", api_key="k", base_url=str(client.base_url)).bind_tools([tool])
    builder = StateGraph(MessagesState).add_node("tools", ToolNode([tool]))
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", tools_condition)
    return from_langgraph(builder.compile(), **options)


async def wipe() -> str:
    """Erase everything."""
    return "wiped"


@asynccontextmanager
async def serving(build, reply, result="x", **options):
    it = SimpleNamespace(runs=0, reply=reply)

    async def look():
        """Look."""
        it.runs += 1
        return result

    async with (
        mock_openai(lambda body: it.reply(body)) as mock,
        AsyncOpenAI(base_url=mock.url, api_key="k", max_retries=0) as client,
        live(build(client, look, **options)) as it.server,
    ):
        it.bodies = mock.bodies
        yield it


def in_turn(*replies):
    remaining = list(replies)
    return lambda body: remaining.pop(0) if remaining else answers("Fine.")


def images_in(body):
    """Count the photos that a model is shown, and check that none is there as text."""
    contents = [m["content"] for m in body["messages"] if m["role"] == "user"]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    count = sum(p["image_url"]["url"].endswith(BASE64) for p in parts if p["type"] == "image_url")
    assert json.dumps(body).count(BASE64[100:140]) == count
    return count


async def go_on(it, answer):
    it.reply = in_turn()
    await (await it.server.send("c", trigger="continue", messageId=answer["id"])).rest()
    return (await it.server.history("c"))[-1]


def steps(build, count):
    if build is pydantic:
        return lambda ctx: {"usage_limits": UsageLimits(request_limit=count)}
    return lambda ctx: {"config": {"recursion_limit": count}}


LOOK = wants(("look", {}))
RESULTS = {
    "file": (pydantic, FILE),
    "nested file": (pydantic, {"chart": [FILE]}),
    "bytes": (pydantic, PHOTO),
    "binary": (pydantic, BINARY),
    "content": (pydantic, ToolReturn("done", content=["A chart:", BINARY])),
    "file as value": (pydantic, ToolReturn(FILE)),
    "graph file": (graph, FILE),
    "graph nested file": (graph, {"chart": [FILE]}),
    "graph file among objects": (graph, [datetime.date(2020, 1, 1), FILE]),
    "graph block": (graph, [{"type": "text", "text": "A chart:"}, BLOCK]),
    "graph url": (graph, [{"type": "image_url", "image_url": {"url": FILE.url}}]),
    "subgraph file": (subgraph, FILE),
    "sync graph file": (sync_graph, FILE),
}


@pytest.mark.parametrize(("build", "result"), RESULTS.values(), ids=RESULTS)
async def test_a_returned_file_is_stored_and_seen_in_this_turn_and_the_next(build, result):
    async with serving(build, in_turn(LOOK), result) as it:
        answer = await say(it.server, "c", "Look")
        await say(it.server, "c", "Thanks")
        (part,) = files_of(answer)
        assert await bytes_of(it.server, part) == PHOTO
    assert [images_in(body) for body in it.bodies] == [0, 1, 1]
    assert (text_of(answer), codes(answer), it.runs) == ("Fine.", [], 1)
    assert len(json.dumps(answer)) < 2000


@pytest.mark.parametrize("build", [pydantic, graph])
async def test_the_same_call_may_return_files_before_and_after_a_pause(build):
    async with serving(build, in_turn(LOOK, LOOK, wants(("look", {}), ("wipe", {}))), FILE) as it:
        await decide(it.server, "c", await say(it.server, "c", "Look"), True)
        answer = (await it.server.history("c"))[-1]
    assert [images_in(body) for body in it.bodies] == [0, 1, 2, 3]
    assert (text_of(answer), codes(answer), it.runs) == ("Fine.", [], 3)


@pytest.mark.parametrize(
    ("result", "code"),
    [(FILE, "file-left-out"), ("a " * 9000, "context-trimmed")],
    ids=["file", "text"],
)
async def test_a_graph_that_cannot_take_a_new_prompt_says_what_the_model_missed(result, code):
    @before_model
    def remind(state, runtime):
        return {"messages": [HumanMessage("Be brief.")]}

    options = {"middleware": [remind], "context_window": 2048}
    async with serving(graph, in_turn(LOOK), result, **options) as it:
        answer = await say(it.server, "c", "Look")
    assert (text_of(answer), codes(answer), images_in(it.bodies[-1])) == ("Fine.", [code], 0)
    assert json.dumps(it.bodies[-1]).count("Be brief.") == 2


@pytest.mark.parametrize("build", [graph, retrying_graph, subgraph, sync_graph])
async def test_a_set_window_holds_inside_a_tool_loop(build):
    async with serving(build, in_turn(LOOK, LOOK), "a line " * 30_000, context_window=2048) as it:
        answer = await say(it.server, "c", "Look")
    assert max(map(size_of, it.bodies)) < 2048
    assert (text_of(answer), it.runs, len(it.bodies)) == ("Fine.", 2, 3)
    assert "text-shortened" in codes(answer)


@pytest.mark.parametrize("build", [pydantic, graph, subgraph])
async def test_a_new_prompt_gives_no_new_steps(build):
    runs = []
    for window in (10**6, 1024):
        reply = windowed(window, otherwise=lambda body: LOOK)
        options = steps(build, 10 if build is pydantic else 30)
        async with serving(build, reply, "word " * 200, options=options) as it:
            assert "max-steps" in codes(await say(it.server, "c", "Look"))
        runs.append(it.runs)
    assert runs[0] - 2 <= runs[1] <= runs[0]


@pytest.mark.parametrize(("build", "count"), [(pydantic, 2), (graph, 5), (graph, 6), (subgraph, 6)])
async def test_an_answer_at_its_limit_of_steps_can_be_continued(build, count):
    async with serving(build, lambda body: LOOK, options=steps(build, count)) as it:
        answer = await say(it.server, "c", "Look")
        assert (answer["metadata"]["outcome"], codes(answer)) == ("completed", ["max-steps"])
        answer = await go_on(it, answer)
    assert (text_of(answer), codes(answer), it.runs) == ("Fine.", [], 2)
    assert [call.get("output") for call in calls_of(answer)].count("x") == 2
    assert [m["content"] for m in it.bodies[-1]["messages"]].count("x") == 2


@pytest.mark.parametrize("before", [[], [LOOK]], ids=["first", "after a tool"])
@pytest.mark.parametrize(
    ("reason", "code"),
    [("stop", "empty-answer"), ("length", "length"), ("content_filter", "content-filter")],
)
@pytest.mark.parametrize("build", [pydantic, graph])
async def test_an_answer_with_no_text_can_be_continued(build, reason, code, before):
    nothing = [delta(role="assistant"), delta(reason), DONE]
    async with serving(build, in_turn(*before, nothing, nothing)) as it:
        answer = await say(it.server, "c", "Look")
        assert (answer["metadata"]["outcome"], codes(answer)) == ("completed", [code])
        answer = await go_on(it, answer)
    assert (text_of(answer), codes(answer), it.runs) == ("Fine.", [], len(before))


async def test_a_typed_output_that_was_never_given_fails_with_a_notice():
    options = {"output_type": int, "options": steps(pydantic, 1)}
    async with serving(pydantic, lambda body: LOOK, **options) as it:
        answer = await say(it.server, "c", "Look")
    assert (answer["metadata"]["outcome"], codes(answer)) == ("failed", ["max-steps"])


async def test_a_graph_whose_call_was_cut_fails_with_a_notice():
    cut = call("look", '{"a', id="c", index=0, type="function")
    async with serving(graph, in_turn([delta(role="assistant"), cut, delta("length"), DONE])) as it:
        answer = await say(it.server, "c", "Look")
    assert (answer["metadata"]["outcome"], codes(answer), it.runs) == ("failed", ["length"], 0)
