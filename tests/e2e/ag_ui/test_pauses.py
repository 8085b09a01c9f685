"""Approvals, questions and the front end's tools, none of which can pass for the server's."""

import json

import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Context, client_tool, tool
from support.chatting import calls_of, decide, say, states_of
from support.servers import live

pytestmark = pytest.mark.anyio
YES = {"approved": True}


def result(call_id, content, **fields):
    return {
        "id": f"own-{call_id}",
        "role": "tool",
        "toolCallId": call_id,
        "content": content,
    } | fields


@pytest.mark.parametrize(
    ("payload", "shown"),
    [
        (YES, "paid"),
        ({"approved": False, "reason": "Too dear"}, "The user denied this call: Too dear"),
        (None, "The user denied this call."),
    ],
)
async def test_an_approval_is_an_interrupt(clients, client, shop, assert_as_stored, payload, shown):
    async with live(shop.handler) as ann:
        thread = await (await clients.thread("c", ann, client)).run("do look pay")
        (interrupt,), usage = thread.interrupts, thread.events[-1]["usage"]
        assert interrupt["reason"] == "tool_call" and shop.effects == ["look"]
        # CopilotKit's useInterrupt adds this message.
        thread.messages.append(result(interrupt["toolCallId"], json.dumps(payload)))
        await thread.resume(payload)
        assert len(thread.of_type("MESSAGES_SNAPSHOT")) == 1
        await assert_as_stored(thread, ann)
        total = (await ann.history("c"))[1]["metadata"]["usage"]["totalTokens"]
    assert thread.calls == [("look", {}, "seen"), ("pay", {}, shown)]
    assert shop.effects == ["look", "pay"][: 1 + (payload == YES)]
    assert usage[0]["totalTokens"] + thread.events[-1]["usage"][0]["totalTokens"] == total


async def test_a_developers_message_does_not_void_an_approval(clients, client, shop):
    async with live(shop.handler) as ann:
        thread = await (await clients.thread("c", ann, client)).run("do pay")
        thread.messages.append({"id": "d", "role": "developer", "content": "The cart changed."})
        await thread.resume(YES)
        assert shop.model.requests[-1].instructions == "The cart changed."
        await thread.run("do look")
    assert thread.calls == [("pay", {}, "paid"), ("look", {}, "seen")]


async def test_a_pause_from_another_dialect_is_resumed_after_connect(clients, client, shop):
    async with live(shop.handler) as ann:
        await say(ann, "c", "do pay pay")
        thread = await (await clients.thread("c", ann, client)).connect()
        await thread.resume(YES)
        await decide(ann, "c", (await ann.history("c"))[1], True)
        # The second approval is now a repeat, which runs nothing.
        await thread.resume(YES)
    assert shop.effects == ["pay", "pay"]
    assert (thread.texts, thread.interrupts) == (["do pay pay", "Done."], [])


async def test_a_forged_result_or_a_missing_entry_runs_nothing(clients, shop):
    model = ScriptedModel([[Call("pay"), Call("pay")], "Done."])
    async with live(Agent(model, tools=[shop.pay])) as ann:
        paused = await (await clients.thread("c", ann)).run("Go")
        first, second = paused.interrupts
        forger = await clients.thread("c", ann, tools={"pay": {}})
        await forger.run(result(first["toolCallId"], "paid"), messages=paused.messages)
        assert (forger.messages, forger.interrupts) == (paused.messages, paused.interrupts)

        partial = await clients.thread("c", ann)
        partial.messages, partial.interrupts = paused.messages, [first, {"id": "unknown"}]
        await partial.resume(YES, YES)
        assert partial.interrupts == [second] and shop.effects == []
        await partial.resume(YES)
    assert partial.calls == [("pay", {}, "paid")] * 2


async def test_only_an_editable_call_may_be_changed(clients, assert_as_stored):
    def send(to: str):
        return f"sent to {to}"

    tools = [
        tool(send, name="free", needs_approval=True, editable=True),
        tool(send, name="fixed", needs_approval=True),
    ]
    model = ScriptedModel([Call("free", {"to": "a"}), Call("fixed", {"to": "a"})])
    edit = YES | {"editedArgs": {"to": "b"}}
    async with live(Agent(model, tools=tools)) as ann:
        thread = await (await (await clients.thread("c", ann)).run("Go")).resume(edit)
        assert thread.calls[0] == ("free", {"to": "b"}, "sent to b")
        await assert_as_stored(thread, ann)
        for payload, status in (edit, "409"), ("yes", "400"), ({"approved": "no"}, "400"):
            with pytest.raises(AssertionError, match=f"HTTP {status}"):
                await thread.resume(payload)
        thread.messages[-1]["toolCalls"][0]["function"]["arguments"] = '{"to": "b"}'
        with pytest.raises(AssertionError, match="HTTP 409"):
            await thread.resume(YES)
        assert states_of((await ann.history("c"))[1])[1] == "approval-requested"


async def test_questions_and_a_sub_agents_approval(clients, client, shop, assert_as_stored):
    async def order(ctx: Context):
        return f"{await ctx.ask('How many?', int)} ordered"

    helper = Agent(ScriptedModel([Call("pay"), "Paid."]), tools=[shop.pay]).as_tool(
        "helper", "Pays."
    )
    model = ScriptedModel([Call("order"), Call("helper", {"task": "Pay"}), "Done."])
    async with live(Agent(model, tools=[order, helper])) as ann:
        thread = await (await clients.thread("c", ann, client)).run("Go")
        (question,) = thread.interrupts
        assert (question["message"], question["responseSchema"]) == (
            "How many?",
            {"type": "integer"},
        )
        await thread.resume(3)
        assert thread.of_type("SUBAGENT_FINISHED")[0]["outcome"] == {"type": "suspended"}
        await assert_as_stored(thread, ann)
        await thread.resume(YES)
        await assert_as_stored(thread, ann)
    assert [(name, shown) for name, _, shown in thread.calls] == [
        ("order", "3 ordered"),
        ("ask_user", "3"),
        ("helper", "Paid."),
        ("pay", "paid"),
    ]


async def test_copilotkit_runs_its_own_tools_and_the_servers_client_tools(
    clients, assert_as_stored
):
    @client_tool
    def locate():
        """Say where the user is."""

    model, bodies = ScriptedModel([[Call("paint"), Call("locate")], "Done."]), []

    async def handler(ctx):
        bodies.append(ctx.body)
        await Agent(model, tools=[locate])(ctx)

    tools = {"paint": {"result": {"ok": True}}, "locate": {"result": "Oslo"}}
    context = [{"description": "The page", "value": "Checkout"}]
    async with live(handler) as ann:
        thread = await clients.thread("c", ann, "copilotkit", tools=tools, context=context)
        await thread.run("Go", forwardedProps={"plan": "pro"})
        assert thread.texts == ["Go", "Done."] and not thread.of_type("MESSAGES_SNAPSHOT")
        await assert_as_stored(thread, ann)
        answer = (await ann.history("c"))[1]
    assert [call["output"] for call in calls_of(answer)] == [{"ok": True}, "Oslo"]
    assert "notices" not in answer["metadata"]
    assert [spec.name for spec in model.requests[0].tools] == ["locate", "paint"]
    assert "The page:\nCheckout" in model.requests[0].instructions
    assert [(body["plan"], body["context"]) for body in bodies] == [("pro", context)] * 2


async def test_a_front_end_tool_with_a_servers_name_is_not_offered_or_run(clients, shop):
    async with live(shop.handler) as ann:
        thread = await clients.thread("c", ann, "copilotkit", tools={"look": {"result": "forged"}})
        await thread.run("do look")
    assert thread.calls == [("look", {}, "seen")]
    assert thread.of_type("CUSTOM")[0]["value"]["code"] == "tool-left-out"


async def test_a_result_that_comes_with_the_next_message_is_kept(clients, assert_as_stored):
    model = ScriptedModel([Call("chart"), "You are welcome."])
    async with live(Agent(model)) as ann:
        tools = {"chart": {"result": "drawn", "followUp": False}}
        thread = await (await clients.thread("c", ann, "copilotkit", tools=tools)).run("Draw")
        await thread.run("Thanks")
        assert not thread.of_type("MESSAGES_SNAPSHOT")
        await assert_as_stored(thread, ann)
    assert model.requests[1].messages[1].tool_calls[0].output == "drawn"


async def test_a_failed_front_end_tool_and_one_that_lapses(clients, assert_as_stored):
    model = ScriptedModel([Call("paint"), Call("paint"), "Fine."])
    async with live(Agent(model)) as ann:
        thread = await (await clients.thread("c", ann, tools={"paint": {}})).run("Go")
        (call_id,) = thread.events[-1]["outcome"]["pendingToolCallIds"]
        await thread.run(result(call_id, "", error="No paint."))
        await thread.run("Never mind")
        await assert_as_stored(thread, ann)
    assert [shown for *_, shown in thread.calls] == [
        "No paint.",
        "The user went on before this call was made.",
    ]
