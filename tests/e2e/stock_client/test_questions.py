"""The stock clients answer a sub-agent's or a tool's questions as they do any other call."""

import pytest

from support.wire import text_of

pytestmark = pytest.mark.anyio

APP = "support.asking_app:handler"
CLIENT = {"auto": True, "tools": {"locate": "Oslo", "ask_user": "red"}}

# How many requests each handler takes, and how many calls it wipes with.
EXPECTED = {
    "sub-agent": (3, 1),
    "two sub-agents": (3, 2),
    "beside its parent": (3, 2),
    "question": (2, 0),
    "beside a client tool": (2, 0),
}


async def approve_all(chat, state):
    for part in state["messages"][-1]["parts"]:
        if part.get("state") == "approval-requested":
            answer = {"id": part["approval"]["id"], "approved": True}
            state = await chat.do("addToolApprovalResponse", answer)
    return state


async def test_questions_from_below_are_answered_and_sent_by_themselves(approving_client):
    async with approving_client.start(APP) as setup:
        for number, (text, (requests, _)) in enumerate(EXPECTED.items()):
            chat = await setup.chat(f"chat-{number}", **CLIENT)
            state = await approve_all(chat, await chat.send(text))
            answer = await setup.agrees(chat, state)
            assert (text_of(answer), state["requests"]) == ("Done.", requests), text
            states = {part["state"] for part in answer["parts"] if "toolCallId" in part}
            assert states == {"output-available"}, text
    assert len(setup.effects) == sum(wipes for _, wipes in EXPECTED.values())


async def test_a_sub_agents_approval_outlasts_a_restart(any_transport):
    async with any_transport.start(APP) as setup:
        before = (await (await setup.chat()).send("sub-agent"))["messages"]
    async with any_transport.start(APP) as setup:
        chat = await setup.chat(messages=before, **CLIENT)
        answer = await setup.agrees(chat, await approve_all(chat, {"messages": before}))
    assert (text_of(answer), setup.effects) == ("Done.", ["wiped /a"])
