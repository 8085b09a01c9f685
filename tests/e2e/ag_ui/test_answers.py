"""What an answer holds reaches the real clients, and is the same after a reload."""

import base64

import anyio
import pytest

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import (
    Agent,
    Context,
    Data,
    File,
    ModelError,
    ResetStep,
    SourceUrl,
    StartStep,
    TextDelta,
    TextStart,
    ToolError,
    tool,
)
from support.ag_ui import said
from support.servers import live

pytestmark = pytest.mark.anyio
PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)


@tool
async def weather(ctx: Context, city: str):
    ctx.progress("asking")
    await anyio.wait_all_tasks_blocked()
    if city == "Atlantis":
        raise ToolError("No such city.")
    return {"degrees": 21}


async def test_text_reasoning_and_tools_stream_with_no_snapshot(clients, client, assert_as_stored):
    calls = [Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Atlantis"})]
    model = ScriptedModel(
        [[Reasoning("Let me see."), "One moment.", *calls], 'It is "21°".', "Bye."]
    )
    async with live(Agent(model, tools=[weather])) as ann:
        thread = await (await clients.thread("c", ann, client)).run("Weather?")
        assert thread.texts == ["Weather?", "One moment.", 'It is "21°".']
        assert thread.messages[1]["content"] == "Let me see."
        assert thread.calls == [
            ("weather", {"city": "Oslo"}, '{"degrees":21}'),
            ("weather", {"city": "Atlantis"}, "No such city."),
        ]
        assert [e["value"]["output"] for e in thread.of_type("CUSTOM")] == ["asking"] * 2
        assert thread.messages[2]["id"] == (await ann.history("c"))[1]["id"]
        assert not thread.of_type("MESSAGES_SNAPSHOT")
        await thread.run("Thanks")
        assert not thread.of_type("MESSAGES_SNAPSHOT")
        await assert_as_stored(thread, ann)


async def test_data_files_sources_notices_and_state(clients, client, assert_as_stored):
    async def handler(ctx):
        ctx.write(Data("plan", {"done": 0}, id="p"))
        ctx.write_transient(Data("status", None))
        ctx.write(Data("shared-state", {"count": ctx.body["state"]["count"] + 1}, id="s"))
        ctx.write(SourceUrl("s", "https://example.com", "Example"))
        ctx.write(File(PNG, "image/png", "dot.png"))
        ctx.write(Data("plan", {"done": 1}, id="p"))
        ctx.write(Data("score", 7))
        ctx.add_notice("guess", "I guessed.")

    async with live(handler) as ann:
        thread = await (await clients.thread("c", ann, client)).run("Go", state={"count": 1})
        shown = {m["activityType"]: m["content"] for m in thread.messages[1:]}
        assert [*shown] == ["plan", "source-url", "file", "score"]
        assert (shown["plan"], shown["score"]) == ({"done": 1}, {"value": 7})
        async with ann.session.get(ann.url + shown["file"]["url"]) as response:
            assert await response.read() == PNG
        notice = ("notice", {"code": "guess", "text": "I guessed."})
        assert [(e["name"], e["value"]) for e in thread.of_type("CUSTOM")] == [
            ("status", None),
            notice,
        ]
        await assert_as_stored(thread, ann)
        reloaded = await (await clients.thread("c", ann, "copilotkit")).connect()
        assert thread.state == reloaded.state == {"count": 2}
        assert [(e["name"], e["value"]) for e in reloaded.of_type("CUSTOM")] == [notice]


async def test_an_attachment_reaches_the_model_and_the_client_keeps_a_link(clients, client):
    model = ScriptedModel(["A dot.", "Still a dot."])
    source = {"type": "data", "value": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    image = {"type": "image", "source": source, "metadata": {"filename": "dot.png"}}
    async with live(Agent(model)) as ann:
        thread = await clients.thread("c", ann, client)
        await thread.run(said([{"type": "text", "text": "What?"}, image]))
        assert thread.messages[0]["content"][1]["source"]["value"].startswith("/api/chat/files/")
        await thread.run(messages=thread.messages[:1])
        question, _ = await ann.history("c")
    assert "version" not in question["metadata"] and thread.texts[-1] == "Still a dot."
    file = model.requests[0].messages[0].parts[-1]
    assert (file.filename, file.url) == ("dot.png", f"data:image/png;base64,{source['value']}")


@pytest.mark.parametrize("count", [1, 2])
async def test_sub_agents_have_their_own_messages(clients, client, assert_as_stored, count):
    def steps(request):
        return "It is 21." if len(request.messages) > 1 else Call("weather", {"city": "Oslo"})

    helper = Agent(ScriptedModel(steps, delay=0.06), tools=[weather]).as_tool("helper", "Helps.")
    model = ScriptedModel([[Call("helper", {"task": "Look"})] * count, "Done."])
    async with live(Agent(model, tools=[helper])) as ann:
        thread = await (await clients.thread("c", ann, client)).run("Go")
        await assert_as_stored(thread, ann)
    assert [event["name"] for event in thread.of_type("SUBAGENT_STARTED")] == ["helper"] * count
    assert len(thread.of_type("SUBAGENT_FINISHED")) == count
    assert [(name, result) for name, _, result in thread.calls] == [
        ("helper", "It is 21."),
        ("weather", '{"degrees":21}'),
    ] * count
    assert thread.texts == ["Go", "Done."]
    assert count > 1 or not thread.of_type("MESSAGES_SNAPSHOT")


async def test_a_failure_has_its_code_and_can_be_continued(clients, assert_as_stored):
    model = ScriptedModel([["Half ", ModelError("key sk-1", kind="auth")], "done."])
    async with live(Agent(model)) as ann:
        thread = await (await clients.thread("c", ann)).run("Go")
        ending = thread.events[-1]
        assert (ending["type"], ending["code"]) == ("RUN_ERROR", "auth")
        assert "sk-1" not in ending["message"]
        reloaded = await (await clients.thread("c", ann, "copilotkit")).connect()
        assert reloaded.events[-1]["type"] == "RUN_FINISHED"
        await thread.run(forwardedProps={"trigger": "continue"})
        assert thread.texts == ["Go", "Half ", "done."]
        await assert_as_stored(thread, ann)


async def test_a_step_that_is_reset_is_taken_back(clients, client, assert_as_stored):
    seen = anyio.Event()

    async def handler(ctx):
        ctx.write_text("Kept.")
        ctx.write(StartStep())
        ctx.write({"type": "reasoning-start", "id": "r"})
        ctx.write(TextStart("t"))
        ctx.write(TextDelta("t", "Wrong"))
        await seen.wait()
        ctx.write(ResetStep())
        ctx.write_text("Right.")

    async with live(handler) as ann:
        thread = await (await (await clients.thread("c", ann, client)).start("Go")).until("Wrong")
        seen.set()
        await thread.settle()
        assert [message["content"] for message in thread.messages] == ["Go", "Kept.", "Right."]
        await assert_as_stored(thread, ann)
