"""Tools that run in the front end, and the SDK's automatic resubmit."""

import pytest

from support.wire import text_of

pytestmark = pytest.mark.anyio
OSLO = {"auto": True, "tools": {"locate": "Oslo"}}

# The outcome of each handler in support.stock_app, and how many requests it takes.
ENDINGS = {
    "locate": ("completed", 2),
    "a step cap": ("completed", 1),
    "a step cap on client tools": ("completed", 3),
    "a stop condition": ("completed", 2),
    "an empty reply": ("completed", 2),
    "invalid input": ("completed", 1),
    "a forgotten pause": ("completed", 2),
    "a failure": ("failed", 2),
    "an abort": ("stopped", 2),
    "an abort beside a pause": ("stopped", 1),
}


async def test_the_resubmit_never_loops_whatever_the_ending(any_client):
    async with any_client.start() as setup:
        for number, (ending, expected) in enumerate(ENDINGS.items()):
            if "beside" in ending and setup.version == "5.0.299":
                continue  # It holds an approval.
            chat = await setup.chat(f"chat-{number}", **OSLO)
            state = await chat.send(ending)
            answer = await setup.agrees(chat, state, "error" if "failed" in expected else "ready")
            assert (answer["metadata"]["outcome"], state["requests"]) == expected, ending


@pytest.mark.parametrize("client", ["http-5.0.299", "http-6.0.0", "http-6.0.347", "ws-7.1.21"])
async def test_a_stop_from_elsewhere_does_not_restart_the_agent(make_setup, client):
    async with make_setup(client).start() as setup:
        chat = await setup.chat(**OSLO)
        await chat.start("sendMessage", {"text": "a hang"})
        await chat.until("waiting")
        assert await setup.server.stop("chat")
        answer = await setup.agrees(chat, state := await chat.settle())
    assert (answer["metadata"]["outcome"], state["requests"]) == ("stopped", 2)


async def test_a_continuation_that_adds_nothing_does_not_run_the_handler(any_client):
    async with any_client.start() as setup:
        chat = await setup.chat(**OSLO)
        await chat.send("locate")
        await setup.agrees(chat, state := await chat.do("sendMessage"))
    assert (state["requests"], setup.ledger) == (3, ["ann is called"] * 2)


@pytest.mark.parametrize("auto", [True, False], ids=["sent together", "sent one by one"])
async def test_the_model_goes_on_once_when_the_last_result_is_in(any_transport, auto):
    async with any_transport.start() as setup:
        chat = await setup.chat(auto=auto)
        state = await chat.send("locate thrice")
        ids = [p["toolCallId"] for p in state["messages"][-1]["parts"] if "toolCallId" in p]
        assert state["toolCalls"] == ["locate"] * 3
        failure = {"state": "output-error", "errorText": "No signal"}
        for index, result in ((2, {"output": "Oslo"}), (0, failure), (1, {"output": None})):
            assert setup.ledger == ["ann is called"]
            answer = {"tool": "locate", "toolCallId": ids[index], **result}
            state = await chat.do("addToolOutput", answer)
            if not auto:
                state = await chat.do("sendMessage")
        answer = await setup.agrees(chat, state)
    assert (setup.ledger, text_of(answer)) == (["ann is called"] * 2, "ann says: Found.")


@pytest.mark.parametrize("client", ["http-5.0.299", "http-6.0.0", "http-6.0.347", "http-7.1.21"])
async def test_a_reload_does_not_run_a_finished_tool_again(make_setup, client):
    async with make_setup(client).start() as setup:
        chat = await setup.chat(**OSLO)
        await chat.start("sendMessage", {"text": "a hang"})
        await chat.until("waiting")
        reloaded = await setup.chat(messages=await chat.history(), **OSLO)
        await reloaded.start("resumeStream")
        await reloaded.until("waiting")
        await setup.server.stop("chat")
        state = await reloaded.settle()
    outputs = [part["output"] for part in state["messages"][-1]["parts"] if "output" in part]
    assert (state["toolCalls"], state["error"], outputs[0]) == ([], None, "Oslo")
