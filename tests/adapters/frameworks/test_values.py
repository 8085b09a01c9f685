"""Values that a user gives a graph, and that an agent gives the user."""

import json

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import Agent
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from support.chatting import assert_done, calls_of, click
from support.runs import play
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio


def graph_of(*nodes):
    named = [(f"n{number}", node) for number, node in enumerate(nodes)]
    return from_langgraph(
        StateGraph(MessagesState).add_sequence(named).add_edge(START, "n0").compile()
    )


def asking_a_human():
    @tool
    def human_assistance(query: str) -> str:
        """Ask a person."""
        return interrupt({"query": query})["data"]

    call = {"name": "human_assistance", "args": {"query": "Which?"}, "id": "c1"}
    return graph_of(
        lambda _: {"messages": [AIMessage("", tool_calls=[call])]},
        ToolNode([human_assistance]),
        lambda state: {"messages": [AIMessage(state["messages"][-1].content)]},
    )


@pytest.mark.parametrize("version", ["6.0.0", "7.1.21"])
@pytest.mark.parametrize("approves_first", [False, True])
async def test_an_interrupt_in_a_tool_is_answered_with_a_value(oracle, version, approves_first):
    async with live(asking_a_human()) as server:
        chat = await oracle.chat("c", server, version=version, auto=True)
        state = await chat.send("Go")
        if approves_first:
            state = await click(chat, state, True)
        asked = calls_of(state["messages"][-1])[-1]
        assert asked["input"]["value"] == {"query": "Which?"}
        assert asked["state"] == ("input-available" if approves_first else "approval-requested")
        answer = {"tool": "interrupt", "toolCallId": asked["toolCallId"], "output": {"data": "Red"}}
        state = await chat.do("addToolOutput", answer)
        assert (state["error"], text_of(state["messages"][-1])) == (None, "Red")
        assert calls_of((await server.history("c"))[-1])[0]["output"] == "Red"
        if approves_first:
            assert_done(state, await server.history("c"), "Red")
        assert (await chat.send("Again"))["error"] is None


@pytest.mark.parametrize(("answer", "got"), [(True, [True]), (False, []), ("Later", ["Later"])])
async def test_an_interrupt_takes_a_decision_or_a_value(answer, got):
    values = []
    handler = graph_of(lambda _: values.append(interrupt("Publish?")))
    paused, _ = await play(handler)
    result, _ = await play(handler, paused.answer(interrupt=answer))
    assert (result.outcome, values) == ("completed", got)


async def test_a_graph_that_has_gone_past_its_interrupt_is_not_taken_back():
    values = []
    handler = graph_of(lambda _: values.append(interrupt("Publish?")), lambda _: values[0]["data"])
    paused, _ = await play(handler)
    result, _ = await play(handler, paused.answer(interrupt=True))
    assert (result.outcome, values) == ("failed", [True])


class Account(BaseModel):
    name: str
    key: SecretStr
    pin: str = Field(exclude=True)


def greet(name: str, key: str, pin: str) -> str:
    return f"Hello, {name}."


@pytest.mark.parametrize(
    ("output_type", "text"),
    [(Account, '{"name":"Ann","key":"**********"}'), (greet, "Hello, Ann.")],
)
async def test_an_output_tools_value_is_shown_unless_a_handler_takes_it(output_type, text):
    async def stream(_, info):
        given = json.dumps({"name": "Ann", "key": "hunter2", "pin": "hunter2"})
        yield {0: DeltaToolCall(info.output_tools[0].name, given)}

    stage = from_pydantic_ai(Agent(FunctionModel(stream_function=stream), output_type=output_type))
    result, writer = await play(stage)
    assert result.message.text == text
    assert output_type is greet or "hunter2" not in str(writer.chunks)

    async def handler(ctx):
        await stage(ctx)

    assert (await play(handler))[0].message.text == ""
