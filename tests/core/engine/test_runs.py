"""Both ways to run a handler, and every way that a run can end."""

import asyncio
import subprocess
import sys

import anyio
import anyio.to_thread
import pytest

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import (
    Abort,
    Agent,
    ChunkError,
    Data,
    Error,
    Finish,
    Limits,
    Message,
    PublicError,
    ReasoningStart,
    RecordingWriter,
    Start,
    TextDelta,
    TextStart,
    ToolInputDelta,
    ToolInputStart,
    UsageError,
    User,
    run_handler,
    stream,
    tool,
)
from support.oracle import VERSIONS
from support.runs import check_stream, play

pytestmark = pytest.mark.anyio


async def test_a_handler_knows_the_request():
    seen = []

    async def handler(ctx):
        seen.extend([ctx.chat_id, ctx.user.id, ctx.body, [m.text for m in ctx.messages]])

    question = {"id": "u", "role": "user", "parts": [{"type": "text", "text": "hi"}]}
    result, _ = await play(handler, [question], chat_id="c", user=User("ann"), body={"k": 1})
    assert seen == ["c", "ann", {"k": 1}, ["hi"]]
    assert result.messages == [Message.from_wire(question), result.message]


async def test_the_passive_path_yields_an_agents_chunks_with_metadata():
    def describe(chunk):
        if isinstance(chunk, Start | Finish):
            return {"seen": {chunk.TYPE: True}}
        return None

    agent, writer = Agent(ScriptedModel([[Reasoning("Hm"), "Hello there"]])), RecordingWriter()
    async with stream(agent, "hi", message_metadata=describe) as chunks:
        async for chunk in chunks:
            writer.write(chunk)
    metadata = writer.message.metadata
    assert writer.message.text == "Hello there"
    assert metadata.pop("firstTokenAt") >= metadata.pop("createdAt")
    assert metadata == {
        "seen": {"start": True, "finish": True},
        "outcome": "completed",
        "finishReason": "stop",
        "model": "scripted",
        "usage": {"inputTokens": 1, "outputTokens": 3, "totalTokens": 4},
    }


async def test_leaving_the_passive_path_stops_the_run():
    results, agent = [], Agent(ScriptedModel([["Hello", anyio.sleep_forever]]))
    with pytest.raises(KeyError):
        async with stream(agent, "hi", on_finish=results.append) as chunks:
            async for chunk in chunks:
                if isinstance(chunk, TextDelta):
                    raise KeyError
    assert [(result.outcome, result.message.text) for result in results] == [("stopped", "Hello")]


@pytest.mark.parametrize(
    ("how", "outcome", "ending"),
    [
        ("returns", "completed", "finish"),
        ("raises", "failed", "error"),
        ("exits", "failed", "error"),
        ("is cancelled", "stopped", "abort"),
        (Abort(), "stopped", "abort"),
        (Error("no"), "failed", "error"),
    ],
)
async def test_every_ending_closes_open_parts_and_calls_on_finish_once(fold, how, outcome, ending):
    async def handler(ctx):
        for chunk in (TextStart("t"), ReasoningStart("r"), ToolInputStart("c", "search")):
            ctx.write(chunk)
        ctx.write(TextDelta("t", "partial"))
        ctx.write(ToolInputDelta("c", '{"q":'))
        if how in ("raises", "exits"):
            raise OSError if how == "raises" else SystemExit
        if how == "is cancelled":
            scope.cancel()
        elif how != "returns":
            ctx.write(how)
        await anyio.sleep(0 if how == "returns" else 60)

    async def on_finish(result):
        await anyio.sleep(0)
        results.append(result)

    results, writer = [], RecordingWriter()
    with anyio.CancelScope() as scope:
        await run_handler(handler, writer, on_finish=on_finish)
    (result,) = results
    check_stream(writer, result)
    assert (result.outcome, result.message.text, writer.types[-1]) == (outcome, "partial", ending)
    for version in VERSIONS:
        answer = fold([writer.chunks], version)[0]["messages"][-1]
        assert [part.get("state") for part in answer["parts"][:3]] == [
            "done",
            "done",
            "output-error",
        ]
        assert answer["metadata"]["outcome"] == outcome


async def test_a_failure_shows_as_a_reference_to_the_log(logs):
    result, writer = await play(Agent(ScriptedModel([["One", OSError("secret-marker")]])))
    (entry,) = logs
    assert "secret-marker" in entry["exception"] and entry["chat"] == result.chat_id
    assert writer.chunks[-1].error_text == f"An error occurred (reference {entry['reference']})."
    assert not any(b"secret-marker" in chunk.json for chunk in writer.chunks)


async def test_the_text_of_a_public_error_passes_even_out_of_a_task_group():
    async def refuse():
        raise PublicError("Your quota is used up.")

    async def handler(ctx):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.sleep_forever)
            tasks.start_soon(refuse)

    _, writer = await play(handler)
    assert writer.chunks[-1] == Error("Your quota is used up.")


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_awaiting_a_cancelled_asyncio_task_is_a_failure_and_not_a_stop():
    async def doomed(_=None):
        task = asyncio.ensure_future(asyncio.sleep(60))
        task.cancel()
        await task

    async def steady():
        await anyio.wait_all_tasks_blocked()
        return "done"

    result, _ = await play(doomed, on_finish=doomed)
    assert result.outcome == "failed"
    model = ScriptedModel([[Call("doomed"), Call("steady")], "So."])
    result, _ = await play(Agent(model, tools=[doomed, steady]))
    assert [call.state for call in result.message.tool_calls] == [
        "output-error",
        "output-available",
    ]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_cancelling_the_asyncio_task_again_and_again_still_ends_the_stream():
    async def handler(ctx):
        task.cancel()
        await anyio.sleep_forever()

    async def on_finish(result):
        task.cancel()
        await anyio.wait_all_tasks_blocked()
        results.append(result)

    results, writer = [], RecordingWriter()
    task = asyncio.ensure_future(run_handler(handler, writer, on_finish=on_finish))
    await asyncio.wait([task])
    check_stream(writer, *results)
    assert task.cancelled() and results[0].outcome == "stopped"


async def test_work_that_ignores_a_stop_does_not_hold_up_the_ending():
    ended = anyio.Event()

    async def handler(ctx):
        ctx.write(Abort())
        with anyio.CancelScope(shield=True):
            await ended.wait()
        ctx.write_text("too late")

    options = {"on_finish": lambda _: ended.set(), "limits": Limits(stop_grace=0.01)}
    result, _ = await play(handler, **options)
    assert (result.outcome, result.message.parts) == ("stopped", ())


async def test_a_chunk_out_of_order_is_refused_at_its_write_and_the_run_goes_on():
    async def handler(ctx):
        ctx.write(TextStart("t"))
        for chunk in (
            TextStart("t"),
            TextDelta("other", "x"),
            {"type": "tool-output-available", "toolCallId": "none", "output": 1},
            {"type": "message-metadata", "messageMetadata": "not an object"},
        ):
            with pytest.raises(ChunkError):
                ctx.write(chunk)
        ctx.write(TextDelta("t", "fine"))

    result, _ = await play(handler)
    assert (result.outcome, result.message.text) == ("completed", "fine")


async def test_a_thread_may_write_and_is_told_of_its_mistakes():
    def work(ctx):
        ctx.write_text("from a thread")
        ctx.write_transient(Data("state", ctx.message.text))
        with pytest.raises(ChunkError):
            ctx.write(TextDelta("none", "x"))

    result, writer = await play(lambda ctx: anyio.to_thread.run_sync(work, ctx))
    assert (result.outcome, writer.transient[0].data) == ("completed", "from a thread")


async def test_an_endless_answer_meets_its_limit():
    async def endless():
        yield TextStart("t")
        while True:
            yield TextDelta("t", "x" * 100)

    result, writer = await play(lambda ctx: ctx.drain(endless()), limits=Limits(answer_size=1000))
    assert "answer_size" in writer.chunks[-1].error_text and len(result.message.text) == 900


async def test_a_failing_metadata_hook_fails_the_run_cleanly():
    def describe(chunk):
        return {"n": 1 / 0} if isinstance(chunk, TextDelta | Error) else None

    result, _ = await play(Agent(ScriptedModel(["Hello"])), message_metadata=describe)
    assert isinstance(result.error, ZeroDivisionError)


async def test_a_split_surrogate_pair_is_rejoined_and_a_lone_half_is_kept(fold):
    async def handler(ctx):
        ctx.write(TextStart("t"))
        for delta in ("\ud83d", "\ude00", " \ud83d"):
            ctx.write(TextDelta("t", delta))
        ctx.write(Data("echo", ctx.message))

    result, writer = await play(handler)
    assert result.message.text == "😀 \ud83d"
    assert fold([writer.chunks])[0]["messages"][-1] == result.message.to_wire()


async def test_misuse_names_its_cause():
    async def generator(ctx):
        yield TextStart("t")

    async def merges_a_list(ctx):
        ctx.merge([TextStart("t")])

    for handler, cause in ((generator, "async_generator"), (merges_a_list, "got list")):
        result, _ = await play(handler)
        assert isinstance(result.error, UsageError) and cause in str(result.error)
    with pytest.raises(UsageError, match="no option 'onFinish'"):
        await play(generator, onFinish=print)
    with pytest.raises(ChunkError, match="id: missing"):
        async with stream(generator, [{"role": "user", "content": "hi"}]):
            pass


def test_defining_tools_and_agents_imports_nothing_heavy():
    program = """
import sys
from manywire.core import Agent, Context, Model, tool

class Quiet(Model):
    async def generate(self, request, output): ...

@tool
def add(ctx: "Context", a: int, b: "list[int]"):
    "Add."

Agent(Quiet(), tools=[add, Agent(Quiet(), output=int).as_tool("helper", "Helps.")])
print(*{name.split(".")[0] for name in sys.modules})
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"pydantic", "pydantic_core", "structlog", "opentelemetry", "docstring_parser"}
    assert "manywire" in loaded and not heavy & set(loaded)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("has_begun", [False, True])
async def test_an_agent_that_gather_leaves_behind_works_no_further(has_begun):
    ended, behind = anyio.Event(), []
    model = ScriptedModel(lambda _: [ended.wait, Call("mail")])
    mails = tool(lambda: behind.append("a mail"), name="mail")

    async def fail():
        await anyio.wait_all_tasks_blocked()
        raise OSError

    async def handler(ctx):
        async def work():
            behind.append(asyncio.current_task())
            if not has_begun:
                await ended.wait()
            await Agent(model, tools=[mails])(ctx)

        await asyncio.gather(work(), fail())

    result, _ = await play(handler)
    ended.set()
    with pytest.raises(UsageError, match="its run or its caller had ended"):
        await behind[0]
    assert (result.outcome, len(behind), len(model.requests)) == ("failed", 1, has_begun)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_hooks_of_a_failed_run_are_not_in_a_task_that_asyncio_is_cancelling():
    counts = []

    async def handler(ctx):
        await anyio.wait_all_tasks_blocked()
        raise OSError

    await play(handler, on_finish=lambda _: counts.append(asyncio.current_task().cancelling()))
    assert counts == [0]
