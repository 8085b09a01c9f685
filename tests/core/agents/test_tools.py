"""Tools as they run: in parallel, in threads, failing, slow, and as agents."""

import dataclasses
import datetime
import functools
import math
import threading
from typing import Annotated

import anyio
import anyio.to_thread
import attrs
import pydantic
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import (
    Abort,
    Agent,
    Context,
    Data,
    Message,
    ModelError,
    ToolError,
    ToolOutputAvailable,
    tool,
)
from support.runs import play

pytestmark = pytest.mark.anyio


async def use(tools, *calls):
    """Make the calls in one step. Gives them as the model is then shown them, and the writer."""
    model = ScriptedModel([list(calls), "Done."])
    result, writer = await play(Agent(model, tools=tools))
    assert (result.outcome, result.message.text) == ("completed", "Done.")
    return model.requests[1].messages[-1].tool_calls, writer


def outputs(writer):
    return [(c.output, c.preliminary) for c in writer.chunks if isinstance(c, ToolOutputAvailable)]


async def test_calls_run_at_once_and_the_model_gets_their_results_in_call_order():
    barrier, last = threading.Barrier(2, timeout=10), anyio.Event()

    async def waits():
        await last.wait()
        await anyio.wait_all_tasks_blocked()
        return "first"

    def blocks(ctx: Context):
        barrier.wait()
        ctx.write(Data("thread", threading.current_thread() is not threading.main_thread()))
        return "thread"

    async def frees():
        last.set()
        return "last"

    calls, writer = await use(
        [waits, blocks, frees], *map(Call, ["waits", "blocks", "blocks", "frees"])
    )
    assert [call.output for call in calls] == ["first", "thread", "thread", "last"]
    assert [output for output, _ in outputs(writer) if output != "thread"] == ["last", "first"]
    assert writer.chunks.count(Data("thread", True)) == 2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (Call("repeat", {"times": "many"}), "times: Input should be a valid integer"),
        (Call("repeat", {}), "times: Field required"),
        (Call("repeat", {"times": 1, "loud": True}), "loud: Extra inputs"),
        (Call("repeat", '{"times": 1'), "not valid JSON"),
        (Call("repeat", '{"times": NaN}'), "not valid JSON"),
        (Call("repeat", '{"__proto__": 1}'), "__proto__"),
        (Call("repeat", '{"times":' + "[" * 99 + "]" * 99 + "}"), "nested"),
        (Call("repeat", "[1]"), "expected a JSON object"),
        (Call("repaet", {"times": 1}), "The tools are: repeat"),
    ],
)
async def test_the_model_is_told_why_its_input_was_invalid(call, cause):
    (told,), _ = await use([repeat], call)
    assert cause in told.error_text


def repeat(times: int):
    raise AssertionError("invalid input reached the tool")


async def test_only_the_text_of_a_tool_error_reaches_the_model_and_the_client(logs):
    async def polite():
        raise ToolError("No such city.")

    def rude():
        raise OSError("secret-marker")

    def exits():
        raise SystemExit("secret-marker")

    calls, writer = await use([polite, rude, exits], Call("polite"), Call("rude"), Call("exits"))
    references = {entry["tool"]: entry["reference"] for entry in logs}
    assert [call.error_text for call in calls] == [
        "No such city.",
        f"An error occurred (reference {references['rude']}).",
        f"An error occurred (reference {references['exits']}).",
    ]
    assert not any(b"secret-marker" in chunk.json for chunk in writer.chunks)


async def test_results_become_strict_json_and_what_cannot_fails_that_call_alone(fold):
    values = [[math.nan, -math.inf], datetime.datetime(2030, 1, 2), {1: {2}}, object(), None]

    async def give(n: int):
        return values[n]

    calls, writer = await use([give], *(Call("give", {"n": n}) for n in range(5)))
    assert calls.pop(3).state == "output-error"
    assert [call.output for call in calls] == [
        [None, None],
        "2030-01-02T00:00:00",
        {"1": [2]},
        None,
    ]
    assert fold([writer.chunks])[0]["messages"][-1] == writer.message.to_wire()


async def test_private_and_excluded_fields_stay_out_of_a_result():
    @pydantic.dataclasses.dataclass
    class Checked:
        shown: int = 1
        hidden: str = pydantic.Field("secret", exclude=True)

    class Plain:
        shown: int = 1
        _hidden: str = "secret"

    rows = [Checked(), attrs.define(Plain)(), dataclasses.dataclass(Plain)()]
    tools = [tool(lambda: rows, name="listed"), tool(lambda: {1: rows}, name="keyed")]
    calls, _ = await use(tools, Call("listed"), Call("keyed"))
    assert [call.output for call in calls] == [[{"shown": 1}] * 3, {"1": [{"shown": 1}] * 3}]


async def test_a_generators_return_value_is_its_result_and_a_field_may_hold_the_default():
    def count(end: Annotated[int, pydantic.Field(default=2)]):
        yield from range(end)
        return f"counted to {end}"

    (call,), _ = await use([count], Call("count"))
    assert call.output == "counted to 2"


async def test_sync_tools_do_not_compete_for_the_apps_threads():
    def shared_threads_in_use():
        return limiter.borrowed_tokens

    limiter = anyio.to_thread.current_default_thread_limiter()
    (call,), _ = await use([shared_threads_in_use], Call("shared_threads_in_use"))
    assert call.output == 0


async def test_large_integers_go_in_and_out_exactly():
    async def successor(n: int):
        return n + 1

    (call,), _ = await use([successor], Call("successor", {"n": 10**30}))
    assert call.output == 10**30 + 1


def decorated(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


async def by_hand(ctx):
    ctx.progress(1)
    ctx.progress(2)
    return 2


async def by_yield():
    yield 1
    yield 2


def by_yield_in_a_thread():
    yield from (1, 2)


@pytest.mark.parametrize("wrap", [tool, decorated])
@pytest.mark.parametrize("function", [by_hand, by_yield, by_yield_in_a_thread])
async def test_progress_streams_and_the_model_sees_the_last_value(function, wrap):
    (call,), writer = await use([wrap(function)], Call(function.__name__))
    assert (outputs(writer), call.output) == ([(1, True), (2, True), (2, None)], 2)


async def test_to_model_trims_what_the_model_sees_in_this_turn_and_later_ones():
    rows = tool(lambda: [1, 2, 3], name="rows", to_model=len)
    model = ScriptedModel([Call("rows"), "Three.", "Yes."])
    result, _ = await play(agent := Agent(model, tools=[rows]))
    await play(agent, [*result.messages, Message.user("Sure?")])
    assert result.message.tool_calls[0].output == [1, 2, 3]
    assert [model.requests[n].messages[1].tool_calls[0].output for n in (1, 2)] == [3, 3]


async def test_a_timeout_fails_the_call_and_silences_its_thread():
    release, done, saw = threading.Event(), threading.Event(), []

    @tool(timeout=0.05)
    def slow(ctx: Context):
        release.wait(10)
        saw.append(ctx.stopped)
        ctx.write_text("late")
        ctx.progress("late")
        done.set()

    async def until_it_wrote():
        release.set()
        await anyio.to_thread.run_sync(done.wait, 10)

    model = ScriptedModel([Call("slow"), [until_it_wrote, "Too slow."]])
    result, _ = await play(Agent(model, tools=[slow]))
    assert "timeout of 0.05 s" in result.message.tool_calls[0].error_text
    assert (result.message.text, saw) == ("Too slow.", [True])


async def test_a_stop_interrupts_async_and_blocking_tools_and_the_next_turn_is_valid():
    started, release, done, saw = threading.Event(), threading.Event(), threading.Event(), []

    def blocks(ctx: Context):
        started.set()
        release.wait(10)
        saw.append(ctx.stopped)
        ctx.write(Data("late", 1))
        done.set()

    async def sleeps():
        await anyio.sleep_forever()

    async def handler(ctx):
        ctx.merge(agent)
        await anyio.to_thread.run_sync(started.wait, 10)
        ctx.write(Abort())

    async def on_finish(_):
        release.set()
        await anyio.to_thread.run_sync(done.wait, 10)

    model = ScriptedModel([[Call("sleeps"), Call("blocks")], "Again."])
    agent = Agent(model, tools=[blocks, sleeps])
    result, writer = await play(handler, on_finish=on_finish)
    assert (result.outcome, saw, "data-late" in writer.types) == ("stopped", [True], False)
    await play(agent, [*result.messages, Message.user("Go on")])
    calls = model.requests[1].messages[1].tool_calls
    assert ["interrupted" in call.error_text for call in calls] == [True, True]


async def test_an_agent_as_a_tool_streams_its_progress_and_the_parent_sees_its_result():
    async def shown():
        while not any("Looking" in str(call.output) for call in parent[0].message.tool_calls):
            await anyio.sleep(0.01)

    async def search(ctx: Context):
        ctx.write_transient(Data("searching", {}))
        return "private notes"

    async def handler(ctx):
        parent.append(ctx)
        await Agent(model, tools=[Agent(child, tools=[search]).as_tool("research", "Digs.")])(ctx)

    parent, child = [], ScriptedModel([["Looking", shown, Call("search")], "It is \ud83d."])
    model = ScriptedModel([Call("research", {"task": "Find it"}), "Done."])
    result, writer = await play(handler)
    assert [message.text for message in child.requests[0].messages] == ["Find it"]
    assert model.requests[1].messages[-1].tool_calls[0].output == "It is \ufffd."
    whole = Message.from_wire(result.message.tool_calls[0].output)
    assert (whole.tool_calls[0].output, result.message.text) == ("private notes", "Done.")
    assert writer.transient == [Data("searching", {})]
    assert result.message.metadata["usage"]["outputTokens"] == 5 + 3


async def test_an_agent_as_a_tool_fails_or_times_out_as_that_call_alone():
    broken = Agent(ScriptedModel([["Half", ModelError("secret")]])).as_tool("broken", "Fails.")
    slow = Agent(ScriptedModel([anyio.sleep_forever])).as_tool("slow", "Hangs.", timeout=0.01)
    calls, _ = await use([broken, slow], Call("broken", {"task": "x"}), Call("slow", {"task": "x"}))
    assert "reference" in calls[0].error_text and "timeout" in calls[1].error_text


@pytest.mark.parametrize("is_nested", [False, True])
async def test_an_agent_that_a_failed_tool_had_merged_ends_alone(is_nested):
    async def fails(ctx: Context):
        ctx.merge(Agent(ScriptedModel([anyio.sleep_forever])))
        await anyio.wait_all_tasks_blocked()
        raise ToolError("No.")

    agent = Agent(ScriptedModel([Call("fails"), "Done."]), tools=[fails])
    if is_nested:
        script = [Call("inner", {"task": "x"}), "Done."]
        agent = Agent(ScriptedModel(script), tools=[agent.as_tool("inner", "Helps.")])
    result, _ = await play(agent)
    assert (result.outcome, result.message.text) == ("completed", "Done.")


async def test_an_agent_cannot_pause_inside_an_ordinary_tool():
    async def nested(ctx: Context):
        model = ScriptedModel([Call("repeat", {"times": 1})])
        await Agent(model, tools=[tool(repeat, needs_approval=True)])(ctx)

    (call,), _ = await use([nested], Call("nested"))
    assert call.state == "output-error"
