"""Every stock client, on every transport, ends with the message that history holds."""

import pytest

pytestmark = pytest.mark.anyio


def kinds(message):
    return [part["type"] for part in message["parts"] if part["type"] != "step-start"]


async def test_the_case_study(any_client):
    async with any_client.start("examples.case_study:runtime") as setup:
        chat = await setup.chat(auto=True)
        answer = await setup.agrees(chat, state := await chat.send("Check the code"))
    assert kinds(answer) == ["data-run-init", "text", "tool-run_tests", "text"]
    assert answer["parts"][-1]["text"] == "All 12 tests pass."
    assert (answer["metadata"]["taskId"], answer["metadata"]["outcome"]) == ("chat", "completed")
    shown = [data["data"]["text"] for data in state["data"] if data.get("transient")]
    assert shown == ["Building the agent", "Connecting to the sandbox", "Completed"]
    assert (state["requests"], state["toolCalls"]) == (1, [])


async def test_one_agent_and_then_two_merged_agents_with_tools(any_client):
    async with any_client.start() as setup:
        chat = await setup.chat(auto=True)
        answer = await setup.agrees(chat, await chat.send("plain"))
        assert kinds(answer) == ["text", "tool-add", "data-sum", "text"]
        chat = await setup.chat("other", auto=True)
        answer = await setup.agrees(chat, state := await chat.send("merged"))
    calls = [part for part in answer["parts"] if "toolCallId" in part]
    assert (
        sorted(call["state"] for call in calls) == ["output-available"] * 3 + ["output-error"] * 2
    )
    assert len({call["toolCallId"] for call in calls}) == 5
    assert {"It is 3. " * 9, "Also 3."} <= {part.get("text") for part in answer["parts"]}
    assert (state["requests"], state["toolCalls"]) == (1, [])
    assert "data-state" not in kinds(answer)
