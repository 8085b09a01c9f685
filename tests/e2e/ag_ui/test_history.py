"""The client sends its whole chat each time, and the server works out what that means."""

import anyio
import pytest

from manywire.adapters.models import ScriptedModel
from manywire.core import Agent, Data, Limits
from support.ag_ui import said
from support.chatting import say
from support.puppets import texts
from support.servers import live
from support.wire import Events

pytestmark = pytest.mark.anyio


def post(server, path="/ag-ui", **fields):
    body = {"threadId": "c", "runId": "r", "messages": [said("hi")]} | fields
    return server.session.post(server.url + path, json=body, headers=server.headers)


async def test_a_repeat_a_regeneration_and_an_edit(clients, client, puppet, assert_as_stored):
    async with live(puppet) as ann:
        thread = await (await clients.thread("c", ann, client)).run("one")
        await thread.run("two", runId="second")
        *asked, first = thread.messages
        await thread.run(messages=asked, runId="second")
        assert thread.messages[-1] == first and len(puppet.prompts) == 2
        await thread.run(messages=asked)
        assert thread.messages[-1]["id"] != first["id"] and len(puppet.prompts) == 3
        await thread.run(said("same id", asked[-1]["id"]), messages=asked[:-1])
        assert puppet.prompts[3:] == [["one", "re: one", "same id"]]
        assert not thread.of_type("MESSAGES_SNAPSHOT")
        await assert_as_stored(thread, ann)
        assert (await ann.history("c"))[2]["metadata"]["version"] == {"index": 1, "count": 2}


async def test_a_second_tab_that_is_behind_hides_nothing(clients, client, puppet):
    async with live(puppet) as ann:
        first = await (await clients.thread("c", ann, client)).run("one")
        second = await (await clients.thread("c", ann, client)).connect()
        await first.run("two")
        await second.run("three")
        assert second.texts == await texts(ann, "c")
    assert second.texts[::2] == ["one", "two", "three"]


@pytest.mark.parametrize("role", ["system", "developer"])
async def test_instructions_follow_the_agents_own_and_outlast_a_snapshot(clients, client, role):
    model, rule = ScriptedModel(lambda _: "Oui."), said("In French.") | {"role": role}
    async with live(Agent(model, instructions="Be brief.")) as ann:
        thread = await (await clients.thread("c", ann, client)).run(rule, "one")
        assert not thread.of_type("MESSAGES_SNAPSHOT")
        await say(ann, "c", "two")
        await thread.run("three")
        assert thread.messages[0] == rule
        assert thread.texts == await texts(ann, "c")
    assert thread.texts[::2] == ["one", "two", "three"]
    both = "Be brief.\n\nIn French."
    assert [request.instructions for request in model.requests] == [both, "Be brief.", both]


async def test_a_developers_message_within_a_chat_is_answered(
    clients, client, puppet, assert_as_stored
):
    event = said("The cart is empty.") | {"role": "developer"}
    async with live(puppet) as ann:
        thread = await (await (await clients.thread("c", ann, client)).run("one")).run(event)
        assert thread.messages[2] == event and not thread.of_type("MESSAGES_SNAPSHOT")
        await thread.run("two")
        await assert_as_stored(thread, ann)
    assert puppet.prompts[-1][::2] == ["one", "The cart is empty.", "two"]


async def test_turns_from_another_dialect_are_kept_and_shown_in_order(clients, client, puppet):
    async with live(puppet) as ann:
        await say(ann, "c", "one")
        thread = await (await clients.thread("c", ann, client)).connect()
        await thread.run(messages=thread.messages[:1])
        assert "version" not in (await ann.history("c"))[0]["metadata"]
        await say(ann, "c", "two")
        await thread.run("three")
        assert thread.texts == await texts(ann, "c")
    assert thread.texts[::2] == ["one", "two", "three"]


async def test_earlier_turns_give_only_text(clients, assert_as_stored):
    call = {"id": "x", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    earlier = [
        said("Pay"),
        {"id": "r", "role": "reasoning", "content": "Hm."},
        {"id": "a", "role": "assistant", "toolCalls": [call]},
        {"id": "t", "role": "tool", "toolCallId": "x", "content": "paid"},
        {"id": "b", "role": "assistant", "content": "Paid."},
    ]
    model = ScriptedModel(["No.", "Still no."])
    async with live(Agent(model)) as ann:
        thread = await (await clients.thread("c", ann)).run("Did you?", messages=earlier)
        assert thread.of_type("CUSTOM")[0]["value"]["code"] == "import-incomplete"
        assert thread.messages[:2] == [earlier[0], earlier[-1]]
        await thread.run(*earlier[2:4], "And now?")
        await assert_as_stored(thread, ann)
    prompt = model.requests[1].messages
    assert [m.text for m in prompt] == ["Pay", "Paid.", "Did you?", "No.", "And now?"]
    assert not any(message.tool_calls for message in prompt)


@pytest.mark.parametrize("keeps_half", [True, False])
async def test_a_dropped_connection_is_picked_up_again(clients, puppet, keeps_half):
    async with live(puppet) as ann:
        thread = await (await (await clients.thread("c", ann)).start("hold")).until("re: ")
        await thread.stop()
        again = await clients.thread("c", ann)
        await again.start(messages=thread.messages[: 1 + keeps_half])
        watcher = await (await clients.thread("c", ann, "copilotkit")).start(method="connect")
        await again.until_event("TEXT_MESSAGE_CONTENT")
        await watcher.until("re: ")
        puppet.release("hold")
        for each in again, watcher:
            assert (await each.settle()).texts == ["hold", "re: hold"]
    assert len(puppet.prompts) == 1


async def test_copilotkit_stops_a_run(clients, puppet, assert_as_stored):
    async with live(puppet) as ann:
        thread = await (await clients.thread("c", ann, "copilotkit")).connect()
        assert thread.messages == [] and not thread.of_type("RUN_STARTED")
        await (await (await thread.start("hold")).until("re: ")).stop()
        assert thread.events[-1]["outcome"] == {"type": "cancelled"}
        assert puppet.cancelled == ["hold"]
        await assert_as_stored(thread, ann)
        async with post(ann, "/copilotkit/agent/default/stop/c") as response:
            assert await response.json() == {"stopped": False}


async def test_a_request_chooses_among_named_agents(clients, client):
    agents = {name: Agent(ScriptedModel(lambda _, name=name: name)) for name in ("one", "two")}
    async with live(agents) as ann:
        thread = await (await clients.thread("c", ann, client, agent="two")).run("Who?")
        assert thread.texts == ["Who?", "two"]
        async with post(ann, threadId="d", forwardedProps={"agent": "two"}) as response:
            assert (await Events(response).until("TEXT_MESSAGE_CONTENT"))["delta"] == "two"
        for path, status in ("/ag-ui/one", 409), ("/ag-ui/three", 400):
            async with post(ann, path) as response:
                assert response.status == status


async def test_odd_text_and_a_long_delta_arrive_whole(clients, puppet, assert_as_stored):
    text = "\ud83d\x00\u2028" + "long " * 30_000
    async with live(puppet) as ann:
        thread = await (await clients.thread("c", ann)).run(text)
        assert thread.texts == [text, f"re: {text}"]
        await assert_as_stored(thread, ann)


@pytest.mark.parametrize("data", ["AAAA", "data:image/png;base64,AAAA"])
async def test_a_page_on_another_origin_gets_whole_links(puppet, data):
    page = {"Origin": "http://localhost:5173"}
    messages = image(type="data", value=data, mimeType="image/png")
    async with live(puppet, origins=[page["Origin"]]) as ann:
        ann.headers |= page
        async with post(ann, messages=messages) as response:
            sent = (await Events(response).until("MESSAGES_SNAPSHOT"))["messages"][0]
        assert sent["content"][0]["source"]["value"].startswith(f"{ann.url}/api/chat/files/")
        async with post(ann, messages=[sent]) as response:
            await Events(response).rest()
    assert len(puppet.prompts) == 1


async def test_a_message_interrupts_its_users_answer(clients, puppet, assert_as_stored):
    async with live(puppet) as ann:
        thread = await (await (await clients.thread("c", ann)).start("hold")).until("re: ")
        await (await thread.stop()).run("next")
        assert thread.texts == ["hold", "re: ", "next", "re: next"]
        await assert_as_stored(thread, ann)


async def test_comments_keep_a_stream_alive_while_a_handler_repeats_its_status():
    async def handler(ctx):
        while True:
            ctx.write(Data("status", "waiting", id="status"))
            await anyio.sleep(0.002)

    async with live(handler, limits=Limits(heartbeat=0.3)) as ann, post(ann) as response:
        await response.content.readuntil(b"ACTIVITY_SNAPSHOT")
        assert b"data:" not in await response.content.readuntil(b": keep-alive")


def image(**source):
    return [said([{"type": "image", "source": source}])]


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"threadId": ""}, 400, "threadId"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [said(" ")]}, 400, "empty"),
        ({"messages": [said(7)]}, 400, "messages[0].user.content"),
        ({"messages": [{"id": "s", "role": "system", "content": "x"}]}, 400, "user message"),
        ({"messages": [said("x") | {"role": "system"}, said(7)]}, 400, "messages[1].user"),
        ({"messages": [said("x") | {"role": "system"}, said(" ")]}, 400, "messages[1].parts"),
        ({"messages": [said(7) | {"role": "system"}, said("x")]}, 400, "messages[0].system"),
        ({"messages": [{"id": "a", "role": "assistant", "toolCalls": [1]}, said("x")]}, 400, "[0]"),
        ({"messages": [{"id": "a", "role": "assistant", "content": "x"}]}, 409, "never wrote"),
        ({"messages": image(value="x")}, 400, "source"),
        ({"messages": image(type="file", value="file-1")}, 400, "file id"),
        ({"messages": image(type="data", value="!", mimeType="image/png")}, 400, "messages[0]"),
        ({"messages": [said("x")] * 4}, 413, "request_messages"),
        ({"messages": [said("x") | {"role": "system"}] * 3}, 413, "request_parts"),
        ({"tools": [{"name": "a b", "description": ""}]}, 400, "tools[0].name"),
        ({"tools": [{"name": "a", "description": "", "parameters": 1}]}, 400, "parameters"),
        ({"context": [{"value": 1}]}, 400, "context[0]"),
        ({"forwardedProps": {"whenBusy": "later"}}, 400, "whenBusy"),
    ],
)
async def test_a_bad_request_is_refused_with_its_cause(puppet, fields, status, cause):
    async with live(puppet, limits=Limits(request_messages=3, request_parts=2)) as ann:
        async with post(ann, **fields) as response:
            assert (response.status, cause in await response.text()) == (status, True)
        assert await ann.history("c") == []
