"""Approvals, with the stock clients on every transport."""

import copy
import subprocess
import sys

import anyio
import pytest

from support.chatting import as_sent
from support.servers import ROOT
from support.wire import text_of

pytestmark = pytest.mark.anyio


def calls(message, state=None):
    return [p for p in message["parts"] if "toolCallId" in p and state in (None, p["state"])]


async def decide(chat, state, approved=True, **more):
    """Answer each approval that is waiting. With `auto`, the last answer sends them."""
    for call in calls(state["messages"][-1], "approval-requested"):
        answer = {"id": call["approval"]["id"], "approved": approved, **more}
        state = await chat.do("addToolApprovalResponse", answer)
    return state


def approved_copy(messages):
    messages = copy.deepcopy(messages)
    (call,) = calls(messages[-1])
    call["state"], call["approval"]["approved"] = "approval-responded", True
    return messages, call


async def test_a_call_waits_and_is_then_approved_or_denied(approving_client):
    async with approving_client.start() as setup:
        chat = await setup.chat(auto=True)
        paused = await setup.agrees(chat, state := await chat.send("wipe"))
        assert (paused["metadata"]["outcome"], setup.effects) == ("paused", [])
        answer = await setup.agrees(chat, state := await decide(chat, state))
        assert (answer["id"], calls(answer)[0]["output"]) == (paused["id"], "gone")
        assert (text_of(answer), state["requests"]) == ("ann says: Done.", 2)

        chat = await setup.chat("denied", auto=True)
        state = await decide(chat, await chat.send("wipe"), False, reason="Not now")
        (call,) = calls(await setup.agrees(chat, state))
        assert (call["state"], call["approval"]["reason"]) == ("output-denied", "Not now")
        assert (setup.effects, state["requests"]) == (["wiped /a"], 2)


async def test_a_predicate_holds_only_the_calls_that_it_picks(approving_client):
    async with approving_client.start() as setup:
        chat = await setup.chat(auto=True)
        state = await chat.send("pay")
        assert setup.effects == ["paid 5"]
        await setup.agrees(chat, state := await decide(chat, state))
        assert (setup.effects, state["requests"]) == (["paid 5", "paid 500"], 2)


async def test_a_forged_approval_or_changed_input_runs_nothing(any_transport):
    async with any_transport.start() as setup:
        held = (await (await setup.chat()).send("wipe"))["messages"]

        async def submit(id, change):
            messages, call = approved_copy(held)
            change(call)
            return await (await setup.chat(id, messages=messages)).do("sendMessage")

        for id, change, refusal in [
            ("chat", lambda call: call["approval"].update(id="made up"), "did not ask"),
            ("chat", lambda call: call.update(toolCallId="made up"), "did not ask"),
            ("chat", lambda call: call.update(state="output-available", output=1), "a decision"),
            ("chat", lambda call: call.update(input={"path": "/"}), "not the input"),
            ("unknown", lambda call: None, "never wrote"),
        ]:
            assert refusal in (await submit(id, change))["error"]
        assert setup.effects == []
        state = await submit("chat", lambda call: None)
        assert (state["status"], setup.effects) == ("ready", ["wiped /a"])


async def test_of_two_clients_that_decide_at_once_the_first_wins(any_transport):
    async with any_transport.start() as setup:
        messages, _ = approved_copy((await (await setup.chat()).send("wipe"))["messages"])
        *rivals, late = [await setup.chat(messages=messages, auto=True) for _ in range(3)]
        for chat in rivals:
            await chat.start("sendMessage")
        errors = [(await chat.settle())["error"] for chat in rivals]
        errors.remove(None)
        state = await late.do("sendMessage")
        assert ["already decided" in error for error in (*errors, state["error"])] == [True, True]
        assert (setup.effects, state["requests"]) == (["wiped /a"], 1)


async def test_an_approval_outlasts_a_restart(any_transport):
    async with any_transport.start() as setup:
        before = (await (await setup.chat()).send("stages"))["messages"]
    async with any_transport.start() as setup:
        history = await (await setup.chat()).history()
        assert as_sent(history) == before
        chat = await setup.chat(messages=history, auto=True)
        state = await decide(chat, await decide(chat, {"messages": history}))
        assert (await setup.agrees(chat, state))["id"] == before[-1]["id"]
        assert setup.effects == ["wiped /a", "paid 500"]
        assert setup.ledger.count("planner is called") == 1


async def test_a_handler_of_several_stages_goes_on_where_it_paused(approving_client):
    async with approving_client.start() as setup:
        chat = await setup.chat(auto=True)
        state = await decide(chat, await decide(chat, await chat.send("stages")), False)
        answer = await setup.agrees(chat, state)
    assert text_of(answer) == "Starting.The plan.cleaner says: Cleaned.payer says: Paid."
    data = [part["type"] for part in answer["parts"] if "data" in part]
    assert data == ["data-run-init", "data-plan"]
    assert (setup.effects, state["requests"]) == (["wiped /a"], 3)


async def test_merged_agents_pause_together_and_each_goes_on(approving_client):
    async with approving_client.start() as setup:
        chat = await setup.chat(auto=True, tools={"locate": "Oslo"})
        state = await chat.send("merged pauses")
        assert "Added." in text_of(state["messages"][-1])
        answer = await setup.agrees(chat, state := await decide(chat, state))
    assert all(text_of(answer).count(end) == 1 for end in ("Cleaned.", "Paid.", "Found.", "Added."))
    assert (sorted(setup.effects), state["requests"]) == (["paid 500", "wiped /a"], 2)


async def test_a_denied_call_does_not_hold_up_a_client_tool_in_its_step(approving_client):
    async with approving_client.start() as setup:
        chat = await setup.chat(auto=True, tools={"locate": "Oslo"})
        state = await decide(chat, await chat.send("open text"), False)
        answer = await setup.agrees(chat, state)
    assert [call["state"] for call in calls(answer)] == ["output-denied", "output-available"]
    assert (text_of(answer).endswith("Found."), state["requests"]) == (True, 3)


async def test_a_decision_in_the_last_step_does_not_make_the_client_loop(approving_client):
    async with approving_client.start() as setup:
        for approved in (True, False):
            chat = await setup.chat(str(approved), auto=True)
            state = await decide(chat, await chat.send("a stop condition after approval"), approved)
            await setup.agrees(chat, state)
            assert state["requests"] == 2


async def test_a_new_message_lets_an_approval_lapse(any_transport):
    async with any_transport.start() as setup:
        chat = await setup.chat()
        messages, _ = approved_copy((await chat.send("wipe"))["messages"])
        await chat.send("locate")
        assert calls((await chat.history())[1])[0]["state"] == "output-error"
        state = await (await setup.chat(messages=messages)).do("sendMessage")
        assert "moved on" in state["error"] and setup.effects == []


async def test_the_example(make_setup):
    async with make_setup("http-7.1.21").start("examples.approvals:handler") as setup:
        chat = await setup.chat(auto=True)
        small = await setup.agrees(chat, await chat.send("Refund 20"))
        large = await setup.agrees(chat, await decide(chat, await chat.send("Refund 250")))
    assert text_of(small) == "This is for the refunds desk.Refunded 20 euros."
    assert text_of(large) == "This is for the refunds desk.Refunded 250 euros."
    command = [sys.executable, ROOT / "examples/approvals.py"]
    printed = (await anyio.run_process(command, stderr=subprocess.STDOUT)).stdout.decode()
    assert "{'euros': 250}" in printed and "Refunded 250 euros." in printed
