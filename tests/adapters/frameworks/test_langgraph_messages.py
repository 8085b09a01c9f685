"""A graph's messages: those that it changes, gives as dicts, or keeps to itself."""

import json
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, RemoveMessage, convert_to_openai_messages
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

from manywire.adapters.frameworks import from_langgraph
from support.chatting import as_sent, calls_of, click, decide, say, states_of
from support.mock_openai import call, calls, delta, mock_openai, says
from support.servers import live

pytestmark = pytest.mark.anyio


def chain(*nodes, state=MessagesState):
    named = [(f"n{number}", node) for number, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(named).add_edge(START, "n0").compile()


def texts(message):
    return [part["text"] for part in message["parts"] if part["type"] == "text"]


def recording(graph, outputs):
    async def handler(ctx):
        outputs.append((await from_langgraph(graph)(ctx)).output)

    return handler


def drafting(prompts):
    async def draft(state):
        prompts.append([message.text for message in state["messages"]])
        return {"messages": [await GenericFakeChatModel(messages=iter(["a draft"])).ainvoke("")]}

    return draft


def ask(_):
    interrupt("Sure?")


def replace(state):
    return {"messages": [AIMessage("No.", id=state["messages"][-1].id)]}


def mutate(state):
    state["messages"][-1].content = "No."


def swap(state):
    return {"messages": [RemoveMessage(state["messages"][-1].id), AIMessage("No.")]}


def extend(state):
    state["messages"][-1].content += " [1]"


def trim(state):
    return {"messages": [RemoveMessage(message.id) for message in state["messages"][:-1]]}


@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize(
    ("guard", "added", "final"),
    [
        *[(guard, ["No."], "No.") for guard in (replace, mutate, swap)],
        (extend, [" [1]"], "a draft [1]"),
        (trim, [], "a draft"),
    ],
)
async def test_the_graphs_final_text_is_shown_and_kept(oracle, guard, added, final, pauses):
    prompts, outputs = [], []
    graph = chain(drafting(prompts), *([ask] if pauses else []), guard)
    async with live(recording(graph, outputs)) as server:
        chat = await oracle.chat("c", server, version="6.0.0" if pauses else "5.0.299", auto=True)
        state = await chat.send("one")
        state = await click(chat, state, True) if pauses else state
        assert state["messages"] == as_sent(await server.history("c"))
        await chat.send("two")
    assert texts(state["messages"][-1]) == ["a draft", *added]
    assert (outputs[0], prompts[1]) == (final, ["one", final, "two"])


@pytest.mark.parametrize("last", [lambda _: 1 / 0, ask])
async def test_a_rewrite_holds_though_the_turn_never_completes(last):
    prompts = []
    async with live(from_langgraph(chain(drafting(prompts), replace, last))) as server:
        await server.ask("c", "one")
        await server.ask("c", "two")
    assert prompts[1] == ["one", "No.", "two"]


@pytest.mark.parametrize("kind", ["add", "replace", "convert"])
async def test_dicts_need_no_message_reducer(kind):
    channel = Annotated[list, operator.add] if kind == "add" else list

    class State(TypedDict):
        messages: channel

    def greet(state):
        earlier = convert_to_openai_messages(state["messages"]) if kind == "convert" else []
        return {"messages": [*earlier, {"role": "assistant", "content": "hello"}]}

    outputs = []
    async with live(recording(chain(greet, ask, state=State), outputs)) as server:
        for _ in range(2):
            assert texts(await decide(server, "c", await say(server, "c", "Hi"), True)) == ["hello"]
    assert outputs == ["hello"] * 2


def wants(*named):
    """Every model uses the same ids, as some servers do."""
    events = [
        call(name, json.dumps(arguments), id=f"c{n}", index=n, type="function")
        for n, (name, arguments) in enumerate(named)
    ]
    return calls(delta(role="assistant"), *events)


def answers(text):
    return [delta(role="assistant"), *says(text)]


class Route(BaseModel):
    to: str


async def test_a_structured_answer_is_no_tool_call(model_for):
    async with mock_openai(wants(("Route", {"to": "sales"}))) as mock:
        router = model_for(mock).with_structured_output(Route, method="function_calling")

        async def route(state):
            return {"messages": [AIMessage((await router.ainvoke(state["messages"])).to)]}

        async with live(from_langgraph(chain(route))) as server:
            answer = await say(server, "c", "Go")
    assert (calls_of(answer), texts(answer)) == ([], ["sales"])


@pytest.mark.parametrize("settings", [{}, {"interrupt_mode": "per_call"}])
async def test_a_call_approved_in_a_sub_agent_has_its_result(model_for, settings):
    def reply(body):
        first, last = body["messages"][0]["content"], body["messages"][-1]
        if last["role"] == "tool":
            return answers(f"{first} done")
        if first == "Go":
            return wants(("delegate", {"task": "a"}), ("delegate", {"task": "b"}))
        return wants(("pay", {}))

    paid = []

    @tool
    async def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    @tool
    async def delegate(task: str) -> str:
        """Hand a task over."""
        return (await inner.ainvoke({"messages": [task]}))["messages"][-1].text

    async with mock_openai(reply) as mock:
        approvals = HumanInTheLoopMiddleware({"pay": True}, **settings)
        inner = create_agent(model_for(mock), [pay], middleware=[approvals])
        async with live(from_langgraph(create_agent(model_for(mock), [delegate]))) as server:
            answer = await decide(server, "c", await say(server, "c", "Go"), False, True)
    assert [call.get("output") for call in calls_of(answer)] == ["a done", "b done", None, "paid"]
    assert (states_of(answer)[2], texts(answer), paid) == ("output-denied", ["Go done"], [1])
