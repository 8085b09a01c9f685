"""The traps of the AI SDK's `createUIMessageStream`, each shown not to exist here."""

import contextvars

import anyio
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import (
    Agent,
    ChunkError,
    Data,
    Limits,
    MessageMetadata,
    RecordingWriter,
    TextDelta,
    TextStart,
    run_handler,
)
from support.runs import check_stream, play

pytestmark = pytest.mark.anyio


def add(a: int, b: int) -> int:
    return a + b


def two_steps():
    return Agent(ScriptedModel([Call("add", {"a": 1, "b": 2}), "Three."]), tools=[add])


async def test_work_that_nobody_awaits_is_waited_for_and_its_failure_fails_the_run():
    async def late(ctx):
        await anyio.sleep(0)
        ctx.write(TextDelta("t", "late"))
        raise KeyError("lost?")

    async def handler(ctx):
        ctx.write(TextStart("t"))
        ctx.start_soon(late, ctx)

    result, _ = await play(handler)
    assert (result.outcome, type(result.error), result.message.text) == ("failed", KeyError, "late")


async def test_a_stop_reaches_every_source_and_closes_each_in_its_own_task(logs):
    variable, closed, results = contextvars.ContextVar("variable"), [], []

    async def hold(name):
        task = anyio.get_current_task().id
        try:
            await anyio.sleep_forever()
        finally:
            closed.append((name, anyio.get_current_task().id == task))

    async def generator():
        token = variable.set(1)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(hold, "generator's child")
                while True:
                    yield MessageMetadata({})
        finally:
            variable.reset(token)  # This raises in any other task.
            closed.append(("generator", True))

    class Response:
        def __aiter__(self):
            return self

        async def __anext__(self):
            await anyio.sleep_forever()

        async def aclose(self):
            await anyio.sleep(0)
            closed.append(("iterator", True))

    async def slow():
        await hold("tool")

    async def handler(ctx):
        ctx.merge(Agent(ScriptedModel([["Hm", lambda: hold("model")]])))
        ctx.merge(Agent(ScriptedModel([Call("slow")]), tools=[slow]))
        ctx.merge(Response())
        ctx.start_soon(hold, "task")
        await anyio.wait_all_tasks_blocked()
        ctx.merge(generator())
        scope.deadline = anyio.current_time() + 0.01
        await hold("handler")

    before, writer = len(anyio.get_running_tasks()), RecordingWriter()
    with anyio.CancelScope() as scope:
        await run_handler(handler, writer, "hi", on_finish=results.append)
    names = ["generator", "generator's child", "handler", "iterator", "model", "task", "tool"]
    assert sorted(closed) == [(name, True) for name in names]
    assert (len(anyio.get_running_tasks()), logs) == (before, [])
    check_stream(writer, results[0])
    assert writer.types[-1] == "abort"


@pytest.mark.parametrize("fault", ["raises", "exits", "hangs"])
async def test_a_failing_on_finish_is_logged_and_the_stream_still_ends(logs, fault):
    async def on_finish(result):
        if fault == "hangs":
            await anyio.sleep_forever()
        raise SystemExit if fault == "exits" else OSError

    result, writer = await play(two_steps(), on_finish=on_finish, limits=Limits(hook_timeout=0.01))
    assert (result.outcome, writer.types[-1]) == ("completed", "finish")
    assert [entry["event"] for entry in logs] == ["on_finish failed"]


async def test_the_first_error_wins(logs):
    errors = []

    async def second(ctx):
        try:
            await anyio.sleep_forever()
        finally:
            raise ValueError("second")

    async def handler(ctx):
        ctx.merge(second)
        ctx.merge(second)
        await anyio.wait_all_tasks_blocked()
        raise KeyError("first")

    _, writer = await play(handler, on_error=lambda error: errors.append(error) or "Sorry.")
    assert [type(error) for error in errors] == [KeyError]
    assert [entry["event"] for entry in logs] == ["run failed"]
    assert writer.chunks[-1].error_text == "Sorry."


async def test_nested_handlers_call_each_hook_once_and_any_of_them_may_add_metadata():
    steps, finishes = [], []

    async def inner(ctx):
        ctx.write(MessageMetadata({"by": {"inner": True}}))
        ctx.merge(two_steps())

    async def outer(ctx):
        ctx.write(MessageMetadata({"by": {"outer": True}}))
        ctx.merge(inner)

    result, _ = await play(outer, on_step_finish=steps.append, on_finish=finishes.append)
    assert [(m.tool_calls[0].output, m.text) for m in steps] == [(3, ""), (3, "Three.")]
    assert finishes == [result]
    assert result.message.metadata["by"] == {"outer": True, "inner": True}


async def test_a_failing_on_step_finish_is_logged_and_the_run_goes_on(logs):
    result, _ = await play(two_steps(), on_step_finish=lambda message: 1 / 0)
    assert (result.outcome, result.message.text) == ("completed", "Three.")
    assert [entry["event"] for entry in logs] == ["on_step_finish failed"] * 2


async def test_transient_data_is_shown_and_never_kept():
    async def handler(ctx):
        ctx.write(Data("task", "kept", id="1"))
        ctx.write_transient(Data("task", "shown", id="1"))
        ctx.write({"type": "data-task", "data": "raw", "transient": True})

    finishes = []
    _, writer = await play(handler, on_finish=finishes.append)
    assert [data.data for data in writer.transient] == ["shown", "raw"]
    assert finishes[0].message.parts == (Data("task", "kept", id="1"),)


@pytest.mark.parametrize(
    "name", ["AgentState", "agentState", "agent.state", "agent_state", "data-agent-state"]
)
def test_data_suggests_the_kebab_case_name(name):
    with pytest.raises(ChunkError, match="write 'agent-state'"):
        Data(name, {})


async def test_a_raw_chunk_may_have_any_data_name():
    async def handler(ctx):
        ctx.write({"type": "data-Agent.状态", "data": None})

    result, _ = await play(handler)
    assert result.message.to_wire()["parts"] == [{"type": "data-Agent.状态", "data": None}]
