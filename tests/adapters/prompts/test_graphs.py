"""A graph whose prompt is rejected after it has shown something goes on from its checkpoint."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.messages import AIMessage, SystemMessage
from langgraph.graph import START, MessagesState, StateGraph, add_messages

from manywire.adapters.frameworks import from_langgraph
from manywire.core import Message
from support.chatting import decide, say
from support.frameworks import (
    answers,
    chat_model,
    scene,
    wants,
    with_langgraph,
    with_pydantic_ai,
)
from support.mock_openai import refusal
from support.model_runs import png, with_files
from support.runs import play
from support.servers import live
from support.windows import codes, windowed, without_numbers, words
from support.wire import text_of

pytestmark = pytest.mark.anyio

LONG_CHAT = [Message.user(words(number, 900)) for number in range(20)]


def graph_after(first_says, annotation):
    def build(client, tools):
        kept = (lambda state: state["messages"]) if annotation is list else lambda _: []

        def first(state):
            tools.ran.append("first")
            return {"messages": [*kept(state), *first_says]}

        async def second(state):
            return {"messages": [*kept(state), await chat_model(client).ainvoke(state["messages"])]}

        builder = StateGraph(TypedDict("State", {"messages": annotation}))
        return from_langgraph(
            builder.add_sequence([first, second]).add_edge(START, "first").compile()
        )

    return build


@pytest.mark.parametrize(
    "annotation", [Annotated[list, add_messages], Annotated[list, operator.add], list]
)
async def test_no_finished_node_runs_again(annotation):
    build = graph_after([AIMessage("Looking.")], annotation)
    async with scene(build, windowed(2000, without_numbers)) as it:
        result, _ = await play(it.handler(), LONG_CHAT)
    assert (result.message.text, it.tools.ran) == ("Looking.\n\nFine.", ["first"])
    assert len(it.model.bodies) > 2


async def test_what_a_node_has_added_is_never_dropped_and_the_next_turn_fits():
    build = graph_after(
        [SystemMessage("Name no prices."), AIMessage("Looking.")], Annotated[list, add_messages]
    )
    async with scene(build, windowed(2000)) as it:
        result, _ = await play(it.handler(), LONG_CHAT)
        assert result.outcome == "failed"
        result, _ = await play(it.handler(), [*result.messages, Message.user("Hi")])
    assert result.outcome == "completed"
    assert all("Name no prices." in str(body) for body in it.model.bodies)


@pytest.mark.parametrize("build", [with_pydantic_ai, with_langgraph])
async def test_an_overflow_right_after_an_approval_does_not_repeat_the_call(build):
    window = 10**6

    def reply(body):
        asks = body["messages"][-1]["content"] == "Wipe"
        return wants(("wipe", {"path": "/a"})) if asks else windowed(window)(body)

    async with scene(build, reply) as it, live(it.handler()) as server:
        await say(server, "c", words(0, 3000))
        paused, window = await say(server, "c", "Wipe"), 2000
        answer = await decide(server, "c", paused, True)
    assert (text_of(answer), codes(answer), it.tools.ran) == ("Fine.", ["text-shortened"], ["/a"])


async def test_a_graph_that_is_given_another_model_tries_a_refused_file_again():
    def reply(body):
        is_refused = body["model"] == "m" and "base64" in str(body)
        return refusal(400, "Invalid image") if is_refused else answers("Fine.")

    def build(client, _):
        async def ask(state):
            model = chat_model(client).model_copy(update={"model_name": name})
            return {"messages": [await model.ainvoke(state["messages"])]}

        state = TypedDict("State", {"messages": Annotated[list, add_messages]})  # noqa: UP013
        return from_langgraph(StateGraph(state).add_node(ask).add_edge(START, "ask").compile())

    async with scene(build, reply) as it, live(it.handler()) as server:
        name = "m"
        assert codes(await say(server, "c", with_files(png()))) == ["file-left-out"]
        name = "other"
        await say(server, "c", "Now?")
        assert codes(await say(server, "c", "And now?")) == []


async def test_a_subgraph_that_outgrows_the_window_goes_on_and_repeats_no_tool():
    def build(client, tools):
        async def dump() -> str:
            """Dump the database."""
            tools.ran.append("dump")
            return "row " * 50_000

        inner = create_agent(chat_model(client), [dump])
        builder = StateGraph(MessagesState).add_node("inner", inner)
        return from_langgraph(builder.add_edge(START, "inner").compile())

    async with scene(build, wants(("dump", {})), windowed(2000)) as it:
        result, _ = await play(it.handler())
    assert (result.message.text, it.tools.ran, len(it.model.bodies)) == ("Fine.", ["dump"], 3)
    assert [m["role"] for m in it.model.bodies[-1]["messages"]] == ["user", "assistant", "tool"]


async def test_a_graph_that_swallows_the_refusal_gets_a_shorter_prompt_next_turn():
    def build(client, _):
        swallow = ModelRetryMiddleware(max_retries=0, retry_on=(Exception,))
        return from_langgraph(create_agent(chat_model(client), middleware=[swallow]))

    async with scene(build, windowed(2000)) as it:
        result, _ = await play(it.handler(), LONG_CHAT)
        assert result.outcome == "completed" and "reference" in result.message.text
        result, _ = await play(it.handler(), [*result.messages, Message.user("Hi")])
    assert (result.message.text, len(it.model.bodies)) == ("Fine.", 2)
