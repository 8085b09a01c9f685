"""`runtime.chats.run`, which stores no chat."""

import anyio
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.composition import Runtime
from manywire.core import Agent, Limits, RecordingWriter, User, tool
from manywire.core.protocol.chunks import Ending, Start
from manywire.core.protocol.errors import Forbidden, NotFound, TooLarge, TooMany
from manywire.core.protocol.reducer import Reducer

pytestmark = pytest.mark.anyio

ANN = User("ann")


async def test_a_declined_pause_leaves_one_stream_and_one_sum_of_usage():
    @tool(needs_approval=True)
    async def wipe() -> None:
        """Wipe."""
        raise AssertionError("it was not approved")

    agent, writer = (
        Agent(ScriptedModel([Call("wipe"), "Not done."]), tools=[wipe]),
        RecordingWriter(),
    )
    async with Runtime(agent, store="memory") as runtime:
        result = await runtime.chats.run("go", user=ANN, writer=writer)
        calls = [call async for call in runtime.chats.usage(user="ann")]
        assert (await runtime.chats.list_chats(ANN))["chats"] == []
    assert (result.outcome, result.message.tool_calls[0].state) == ("completed", "output-denied")
    assert (
        len(calls) == 2 and result.usage.output_tokens == sum(c.output_tokens for c in calls) == 3
    )
    frames = [chunk for chunk in writer.chunks if isinstance(chunk, Start | Ending)]
    assert frames == [writer.chunks[0], writer.chunks[-1]]
    reducer = Reducer()
    for chunk in writer.chunks:
        reducer.apply(chunk)
    assert reducer.message == result.message


async def test_a_refusal_comes_before_anything_is_written():
    def before_send(send):
        return send.text != "rude"

    model, writer = ScriptedModel(["Hi"]), RecordingWriter()
    options = {"before_send": before_send, "limits": Limits(chat_size=5000, user_runs=1)}
    async with Runtime(Agent(model), store="memory", **options) as runtime:
        for refusal, text, agent in [
            (Forbidden, "rude", None),
            (TooLarge, "x" * 5000, None),
            (NotFound, "hi", "other"),
        ]:
            with pytest.raises(refusal):
                await runtime.chats.run(text, user=ANN, agent=agent, writer=writer)
        assert not writer.chunks and not model.requests
        assert (await runtime.chats.run("hi", user=ANN)).message.text == "Hi"


async def test_runs_count_against_the_users_memory_and_get_the_grace_of_a_shutdown():
    started, may_end, results = anyio.Event(), anyio.Event(), []

    async def handler(ctx):
        started.set()
        await may_end.wait()
        ctx.write_text("Done.")

    async def run():
        results.append(await runtime.chats.run("x" * 3000, user=ANN))

    runtime = Runtime(handler, store="memory", limits=Limits(user_run_memory=5000))
    async with runtime, anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        await started.wait()
        with pytest.raises(TooMany, match="user_run_memory"):
            await run()
        tasks.start_soon(runtime.chats.shut_down)
        await anyio.wait_all_tasks_blocked()
        may_end.set()
    assert [(result.outcome, result.message.text) for result in results] == [("completed", "Done.")]
