"""Tools and handlers read files and make them."""

import base64
import dataclasses
import json

import anyio
import anyio.from_thread
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Context, File, Limits, Message, tool
from support.chatting import calls_of, decide, say
from support.files import (
    attached,
    bytes_of,
    files_of,
    inline,
    on_disk,
    photo,
    shown_to,
    stored_bytes,
)
from support.runs import play
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio
CHART = photo(30_000)
BASE64 = base64.b64encode(CHART).decode()[200:260]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@dataclasses.dataclass
class Report:
    pages: list


def result_of(model):
    (call,) = [call for message in model.requests[-1].messages for call in message.tool_calls]
    return json.dumps(call.output) if call.state == "output-available" else call.error_text


RESULTS = {
    "bytes": CHART,
    "file of bytes": File(CHART),
    "data URL": File(inline(CHART)["url"], "image/gif", "chart.png"),
    "nested": {"rows": 3, "charts": [CHART, CHART], "log": b"fine"},
    "dataclass": Report([File(CHART)]),
}


@pytest.mark.parametrize("kind", RESULTS)
async def test_a_returned_file_is_stored_and_shown(kind, tmp_path):
    model = ScriptedModel([Call("draw"), "Done."])
    agent = Agent(model, tools=[tool(lambda: RESULTS[kind], name="draw")])
    async with live(agent, store=tmp_path / "db") as ann:
        chunks = await ann.ask("c", "Draw")
        (part,) = files_of(answer := (await ann.history("c"))[-1])
        assert part["mediaType"] == "image/png" and await bytes_of(ann, part) == CHART
        assert part in chunks and part["url"] in json.dumps(calls_of(answer))
        assert "image/png" in result_of(model) and "url" not in result_of(model)
        assert shown_to(model) == [CHART] and BASE64 not in json.dumps(chunks)
        assert BASE64.encode() not in on_disk(tmp_path)


@pytest.mark.parametrize("kind", RESULTS)
async def test_with_no_store_the_answer_holds_the_file(kind):
    model = ScriptedModel([Call("draw"), "Done."])
    result, _ = await play(Agent(model, tools=[tool(lambda: RESULTS[kind], name="draw")]))
    (part,) = files_of(result.message.to_wire())
    assert part["url"] == inline(CHART)["url"] and BASE64 not in result_of(model)
    assert shown_to(model) == [CHART]


async def test_a_tool_reads_by_name_and_is_told_what_there_is():
    def count(ctx: Context, name: str):
        return len(anyio.from_thread.run(ctx.files.read, ctx.files.find(name)))

    child = ScriptedModel(
        [Call("count", {"name": "b.png"}), Call("count", {"name": "a.png"}), "ok"]
    )
    helper = Agent(child, tools=[count]).as_tool("helper", "Counts.")
    agent = Agent(ScriptedModel([Call("helper", {"task": "Count"}), "Done."]), tools=[helper])
    async with live(agent) as ann:
        answer = await say(ann, "c", attached(inline(CHART)))
        missing, found = calls_of(calls_of(answer)[0]["output"])
        assert "'a.png'" in missing["errorText"] and found["output"] == len(CHART)


async def test_files_outlast_a_pause_and_are_not_doubled(tmp_path):
    async def handler(ctx):
        ctx.write(File(photo(seed=1), filename="cover.png"))
        await agent(ctx)

    draw, pay = tool(lambda: CHART, name="draw"), tool(lambda: 1, name="pay", needs_approval=True)
    child = ScriptedModel([Call("draw"), Call("pay"), "Drawn."])
    helper = Agent(child, tools=[draw, pay]).as_tool("helper", "Draws.")
    agent = Agent(ScriptedModel([Call("helper", {"task": "Draw"}), "Done."]), tools=[helper])
    async with live(handler, store=tmp_path / "db") as ann:
        paused = await say(ann, "c", "Draw")
    async with live(handler, store=tmp_path / "db") as ann:
        answer = await decide(ann, "c", paused, True)
        assert [await bytes_of(ann, part) for part in files_of(answer)] == [photo(seed=1), CHART]
        assert text_of(answer) == "Done." and "base64" not in json.dumps([paused, answer])
        assert stored_bytes(tmp_path / "db") == len(photo()) + len(CHART)
        assert shown_to(child) == [CHART]


async def test_a_written_file_loads_at_once_and_outlasts_a_stop():
    async def handler(ctx):
        ctx.write(File(data))
        await anyio.sleep_forever()

    data = photo(5_000_000)
    async with live(handler) as ann:
        part = await (await ann.send("c", "Draw")).until("file")
        assert await bytes_of(ann, part) == data
        part = await (await ann.send("d", "Draw")).until("file")
        await ann.stop("d")
        assert files_of((await ann.history("d"))[-1]) == [part]
        assert await bytes_of(ann, part) == data


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (CHART, "file_size"),
        (photo(2_000_000), "file_size"),
        (File("data:;base64,A", "image/png"), "base64"),
    ],
    ids=["large", "very large", "damaged"],
)
async def test_a_file_that_cannot_be_kept_fails_only_its_call(result, cause):
    model = ScriptedModel([Call("draw"), "Sorry."])
    agent = Agent(model, tools=[tool(lambda: result, name="draw")])
    async with live(agent, limits=Limits(file_size=1000)) as ann:
        assert text_of(await say(ann, "c", "Draw")) == "Sorry."
        assert "The tool ran" in result_of(model) and cause in result_of(model)


async def test_a_handler_that_writes_past_its_users_total_fails():
    async def handler(ctx):
        ctx.write(File(CHART))

    async with live(handler, limits=Limits(user_files_size=1000)) as ann:
        assert "user_files_size" in (await ann.ask("c", "Draw"))[-1]["errorText"]


async def test_other_tasks_run_while_an_inline_file_is_read():
    async def handler(ctx):
        async def count():
            while True:
                turns.append(await anyio.lowlevel.checkpoint())

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(count)
            assert await ctx.files.read(ctx.files.list()[0]) == b"A" * 1_000_000
            tasks.cancel_scope.cancel()

    turns, file = [], File("data:," + "%41" * 1_000_000, "text/plain")
    result, _ = await play(handler, [Message("m", "user", [file])])
    assert result.outcome == "completed" and len(turns) > 50


async def test_large_files_are_stored_like_small_ones():
    first, second, text = photo(2_000_000), photo(2_000_000, seed=1), b"log " * 300_000
    result = {"files": (File(first, filename="a.png"), second), "log": text}
    model = ScriptedModel([Call("draw"), "Done."])
    async with live(Agent(model, tools=[tool(lambda: result, name="draw")])) as ann:
        answer = await say(ann, "c", "Draw")
        assert [await bytes_of(ann, part) for part in files_of(answer)] == [first, second]
    assert calls_of(answer)[0]["output"] == {"files": files_of(answer), "log": text.decode()}
    assert files_of(answer)[0]["filename"] == "a.png" and shown_to(model) == [first, second]
