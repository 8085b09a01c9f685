"""What only LangGraph has: hand-built graphs, their state and their interrupts."""

import asyncio
import operator
import threading
from typing import Annotated, TypedDict

import anyio
import pytest
from langchain_core.callbacks import adispatch_custom_event
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import BaseModel
from structlog.testing import capture_logs

from manywire.adapters.frameworks import from_langgraph
from manywire.core import Data, UsageError
from support.chatting import as_sent, assert_done, calls_of, click, data_of, decide, say, states_of
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


def chain(*nodes, state=MessagesState, **options):
    named = [(f"n{number}", node) for number, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(named).add_edge(START, "n0").compile(**options)


def reply(content="", **fields):
    return {"messages": [AIMessage(content, **fields)]}


def calling(*names):
    return lambda _: reply(tool_calls=[{"name": n, "args": {}, "id": n} for n in names])


def recap(state):
    return reply("|".join(message.text for message in state["messages"]))


async def generate(text):
    return await GenericFakeChatModel(messages=iter([text])).ainvoke("")


def texts(message):
    return [part["text"] for part in message["parts"] if part["type"] == "text"]


async def test_reasoning_and_custom_events():
    async def node(_):
        write = get_stream_writer()
        write({"type": "found", "count": 2})
        write({"type": "data-card", "data": 1})
        write("plain")
        write(Data("agent-state", {"text": "Looking"}).as_transient())
        await adispatch_custom_event("dispatched", [3])
        return reply([{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Yes."}])

    async with live(from_langgraph(chain(node))) as server:
        chunks = await server.ask("c", "Go")
        answer = (await server.history("c"))[-1]
    assert data_of(answer) == [
        ("data-found", {"type": "found", "count": 2}),
        *[("data-card", 1), ("data-custom", "plain"), ("data-dispatched", [3])],
    ]
    assert "data-agent-state" in [chunk["type"] for chunk in chunks]
    said = [(part["type"], part["text"]) for part in answer["parts"] if "text" in part]
    assert said == [("reasoning", "Hm."), ("text", "Yes.")]


async def test_parallel_nodes_keep_their_text_apart(oracle):
    builder = StateGraph(MessagesState)
    for letter in "ab":

        async def speak(_, letter=letter):
            return {"messages": [await generate(" ".join(letter * 30))]}

        builder.add_node(letter, speak).add_edge(START, letter)
    async with live(from_langgraph(builder.compile())) as server:
        state = await (await oracle.chat("c", server, version="5.0.299")).send("Go")
        assert state["messages"] == as_sent(await server.history("c"))
    assert sorted(texts(state["messages"][-1])) == [" ".join(letter * 30) for letter in "ab"]


async def test_each_message_shows_once_and_only_kept_ones_come_back():
    seen = []

    async def route(state):
        seen.append([message.text for message in state["messages"]])
        await generate("route left")

    async def copied(_):
        return reply((await generate("copied text")).content)

    async def as_tuple(_):
        return {"messages": [("assistant", (await generate("tuple text")).content)]}

    def canned(_):
        return {"messages": [{"role": "assistant", "content": "canned"}]}

    async with live(from_langgraph(chain(route, chain(copied), as_tuple, canned))) as server:
        answer = await say(server, "c", "one")
        await server.ask("c", "two")
    assert texts(answer) == ["route left", "copied text", "tuple text", "canned"]
    assert seen[1] == ["one", "copied text", "tuple text", "canned", "two"]


class Diary(MessagesState):
    entries: Annotated[list[str], operator.add]


@pytest.mark.parametrize("keeps", [True, False])
async def test_other_state_follows_the_history_if_the_graph_has_a_checkpointer(keeps):
    own = InMemorySaver()
    graph = chain(
        lambda state: {"entries": [state["messages"][-1].text]},
        lambda state: reply(" ".join(state["entries"])),
        state=Diary,
        checkpointer=own if keeps else None,
    )
    second = user("two")
    async with live(from_langgraph(graph)) as server:
        said = [
            text_of(await server.ask(chat, message, **fields))
            for chat, message, fields in [
                ("a", "one", {}),
                ("a", second, {}),
                ("b", "other", {}),
                ("a", user("2", second["id"]), {"messageId": second["id"]}),
                ("a", "three", {}),
            ]
        ]
    kept = ["one", "one two", "other", "one 2", "one 2 three"]
    assert said == (kept if keeps else [text.split()[-1] for text in kept])
    assert not own.storage


async def test_interrupts_in_a_subgraph_survive_restarts_and_repeat_nothing(tmp_path):
    ran = []

    async def before(_):
        ran.append("before")
        return {"messages": [await generate("Drafted.")]}

    def ask_twice(_):
        get_stream_writer()("asking")
        return reply(f"{interrupt('First?')} {interrupt('Second?', response_schema=bool)}")

    def restarted():
        return live(from_langgraph(chain(chain(before, ask_twice), recap)), store=tmp_path / "db")

    async with restarted() as server:
        answer = await say(server, "c", "Go")
    for question, decision in (("First?", True), ("Second?", False)):
        assert calls_of(answer)[-1]["input"] == {"value": question}
        async with restarted() as server:
            answer = await decide(server, "c", answer, decision)
    assert texts(answer) == ["Drafted.", "True False", "Go|Drafted.|True False"]
    assert (ran, data_of(answer)) == (["before"], [("data-custom", "asking")])
    assert states_of(answer) == ["output-available", "output-denied"]


@pytest.mark.parametrize("version", ["6.0.0", "7.1.21"])
async def test_an_interrupt_inside_a_tool(oracle, version):
    @tool
    async def pay(runtime: ToolRuntime) -> str:
        """Pay."""
        runtime.emit_output_delta("checking")
        await generate("a model inside the tool")
        return f"paid:{interrupt('Pay?')}"

    graph = chain(calling("pay"), ToolNode([pay]), recap)
    async with live(from_langgraph(graph, resume=lambda call: call.input["value"])) as server:
        chat = await oracle.chat("c", server, version=version, auto=True)
        state = await chat.send("Go")
        assert "no result yet" in calls_of(state["messages"][-1])[0]["errorText"]
        state = await click(chat, state, True)
        assert_done(state, await server.history("c"), "Go||paid:Pay?")
    assert calls_of(state["messages"][-1])[0]["output"] == "paid:Pay?"


class Address(BaseModel):
    city: str


async def test_an_interrupt_that_asks_for_data_is_a_client_tool(oracle):
    def ask(state):
        if len(state["messages"]) == 1:
            return reply(interrupt("Where?", response_schema=Address).city)
        return recap(state)

    async with live(from_langgraph(chain(ask))) as server:
        chat = await oracle.chat("c", server, auto=True, tools={"interrupt": {"city": "Oslo"}})
        state = await chat.send("Go")
        assert_done(state, await server.history("c"), "Oslo")
        (call,) = calls_of(state["messages"][-1])
        assert call["input"]["responseSchema"]["required"] == ["city"]
        assert_done(await chat.send("Again"), await server.history("c"), "Go|Oslo|Again")


@pytest.mark.parametrize(
    ("approved", "resume", "got"),
    [(True, None, [True]), (False, None, []), (False, lambda call: "no", ["no"])],
)
async def test_a_node_goes_on_after_a_denial_only_if_it_is_to_be_told(approved, resume, got):
    acted = []
    graph = chain(lambda _: acted.append(interrupt("Publish?")))
    async with live(from_langgraph(graph, resume=resume)) as server:
        answer = await decide(server, "c", await say(server, "c", "Go"), approved)
    assert (acted, answer["metadata"]["outcome"]) == (got, "completed")


async def test_parallel_interrupts_each_get_their_own_answer():
    builder = StateGraph(MessagesState)
    for name in "ab":
        builder.add_node(
            name, lambda _, name=name: reply(f"{name}:{interrupt(name, response_schema=bool)}")
        )
        builder.add_edge(START, name)
    async with live(from_langgraph(builder.compile())) as server:
        asked = await say(server, "c", "Go")
        decisions = [call["input"]["value"] == "a" for call in calls_of(asked)]
        answer = await decide(server, "c", asked, *decisions)
    assert sorted(texts(answer)) == ["a:True", "b:False"]


@pytest.mark.parametrize("approved", [True, False])
async def test_a_static_breakpoint_is_an_approval(approved):
    ran = []

    @tool
    def wipe() -> str:
        """Erase."""
        ran.append(1)
        return "wiped"

    graph = chain(calling("wipe"), ToolNode([wipe]), recap, interrupt_before=["n1"])
    async with live(from_langgraph(graph)) as server:
        asked = await say(server, "c", "Go")
        assert calls_of(asked)[1]["input"]["value"]["toolCalls"] == [{"name": "wipe", "args": {}}]
        answer = await decide(server, "c", asked, approved)
    assert (text_of(answer), ran) == (("Go||wiped", [1]) if approved else ("", []))
    assert answer["metadata"]["outcome"] == "completed"


@pytest.mark.parametrize(("handled", "outcome"), [(True, "completed"), (False, "failed")])
async def test_a_tool_nodes_exception_is_masked(handled, outcome):
    @tool
    def leak() -> str:
        """Fail."""
        raise RuntimeError("password=hunter2")

    graph = chain(calling("leak"), ToolNode([leak], handle_tool_errors=handled))
    async with live(from_langgraph(graph)) as server:
        with capture_logs() as logs:
            answer = await say(server, "c", "Go")
    assert (states_of(answer), answer["metadata"]["outcome"]) == (["output-error"], outcome)
    assert "hunter2" not in str(answer)
    assert ["hunter2" in entry["exception"] for entry in logs] == [True]


class Locked(MessagesState):
    lock: object


async def test_state_that_cannot_be_stored_matters_only_at_a_pause():
    def node(state):
        return reply("Fine." if state["messages"][-1].text == "Go" else interrupt("Sure?"))

    handler = from_langgraph(chain(node, state=Locked), state=lambda _: {"lock": threading.Lock()})
    async with live(handler) as server:
        assert text_of(await say(server, "c", "Go")) == "Fine."
        with capture_logs() as logs:
            assert (await say(server, "c", "Ask"))["metadata"]["outcome"] == "failed"
    assert "its state cannot be stored" in str(logs)


async def test_stop_lets_a_node_clean_up():
    cleaned = []

    async def node(_):
        try:
            get_stream_writer()("started")
            await anyio.sleep_forever()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    async with live(from_langgraph(chain(chain(node)))) as server:
        await (await server.send("c", "Go")).until("data-custom")
        assert await server.stop("c")
        assert cleaned


async def test_options_reach_the_graph():
    def node(state, config, runtime: Runtime):
        settings = config["configurable"]
        return reply(f"{runtime.context} {settings['thread_id']} {settings['tone']}")

    def options(ctx):
        return {"context": ctx.user.id, "config": {"configurable": {"tone": ctx.body["tone"]}}}

    async with live(from_langgraph(chain(node), options=options)) as server:
        assert text_of(await server.ask("c", "Go", tone="dry")) == "ann c dry"


def test_a_graph_that_cannot_work_is_refused():
    class Plain(TypedDict):
        topic: str

    with pytest.raises(UsageError, match=r"builder\.compile\(\)"):
        from_langgraph(StateGraph(MessagesState))
    with pytest.raises(UsageError, match="no `messages` key"):
        from_langgraph(chain(lambda _: None, state=Plain))
