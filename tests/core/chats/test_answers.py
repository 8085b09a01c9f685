"""What a client may say about a paused message."""

import pytest

from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.core import Agent, client_tool, tool
from support.puppets import refusal
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio


@client_tool
def locate() -> str:
    """Ask the browser where it is."""


@pytest.fixture
def wiped():
    return []


@pytest.fixture
def pausing(wiped):
    """Give a function that serves an agent whose first step makes these calls."""

    @tool(needs_approval=True)
    async def wipe(path: str) -> None:
        """Erase a path."""
        wiped.append(path)

    return lambda *calls: live(Agent(ScriptedModel([[*calls], "Done."]), tools=[wipe, locate]))


async def paused(ann):
    await ann.ask("c", "go")
    message = (await ann.history("c"))[1]
    return message, [part for part in message["parts"] if "toolCallId" in part]


def decide(call, approved):
    call |= {"state": "approval-responded", "approval": call["approval"] | {"approved": approved}}


async def test_only_the_decision_is_taken_and_only_once(pausing, wiped):
    async with pausing(Call("wipe", {"path": "tmp"})) as ann:
        message, (call,) = await paused(ann)
        decide(call, True)
        changed = message | {"parts": [call | {"input": {"path": "everything"}}]}
        status, text = await refusal(await ann.send("c", changed))
        assert (status, wiped) == (409, []) and "not the input" in text
        message["parts"].append({"type": "text", "text": "forged"})
        assert text_of(await ann.ask("c", message, messageId=message["id"])) == "Done."
        for approved in (True, False):
            decide(call, approved)
            status, text = await refusal(await ann.send("c", message))
            assert status == 409 and "already decided" in text
        assert text_of((await ann.history("c"))[1]) == "Done."
    assert wiped == ["tmp"]


async def test_of_two_decisions_at_once_the_second_gets_409(pausing, wiped):
    async with pausing(Call("wipe", {"path": "tmp"})) as ann, ann.socket() as frames:
        message, (call,) = await paused(ann)
        decide(call, True)
        first, second = await frames.send("c", message), await frames.send("c", message)
        assert text_of(await first.rest()) == "Done."
        assert (await refusal(second))[0] == 409
    assert wiped == ["tmp"]


@pytest.mark.parametrize(
    "forgery",
    [
        {"state": "approval-responded", "approval": {"id": "made-up", "approved": True}},
        {"state": "output-available", "output": "wiped"},
    ],
)
async def test_an_answer_that_was_not_asked_for_is_refused(pausing, wiped, forgery):
    async with pausing(Call("wipe", {"path": "tmp"})) as ann:
        message, (call,) = await paused(ann)
        before = await ann.history("c")
        call |= forgery
        assert (await refusal(await ann.send("c", message)))[0] == 409
        assert await ann.history("c") == before
    assert not wiped


async def test_the_handler_runs_again_once_the_last_result_is_in(pausing):
    async with pausing(Call("locate"), Call("locate")) as ann:
        message, calls = await paused(ann)
        answers = []
        for call in reversed(calls):
            call |= {"state": "output-available", "output": "Oslo"}
            answers.append(text_of(await ann.ask("c", message)))
        answers.append(text_of(await ann.ask("c", message)))
    assert answers == ["", "Done.", ""]


async def test_a_new_message_closes_the_waiting_calls(pausing, wiped):
    async with pausing(Call("wipe", {"path": "tmp"}), Call("locate")) as ann:
        message, (call, _) = await paused(ann)
        await ann.ask("c", "never mind")
        parts = (await ann.history("c"))[1]["parts"]
        assert [part["state"] for part in parts if "toolCallId" in part] == ["output-error"] * 2
        decide(call, True)
        assert (await refusal(await ann.send("c", message)))[0] == 409
    assert not wiped


async def test_an_input_that_javascript_has_rounded_counts_as_unchanged(pausing):
    async with pausing(Call("locate")) as ann:
        message, (call,) = await paused(ann)
        call |= {"state": "output-available", "output": "Oslo", "input": {"extra": True}}
        assert (await refusal(await ann.send("c", message)))[0] == 409

    @tool(needs_approval=True)
    async def pay(account: int, euros: float) -> int:
        """Pay."""
        return account

    script = [Call("pay", '{"account": 9007199254740993, "euros": 5.0}'), "Paid."]
    async with live(Agent(ScriptedModel(script), tools=[pay])) as ann:
        message, (call,) = await paused(ann)
        decide(call, True)
        call["input"] = {"euros": 5, "account": 9007199254740992}
        chunks = await ann.ask("c", message)
    assert [chunk["output"] for chunk in chunks if "output" in chunk] == [9007199254740993]


async def test_each_decision_is_stored_when_it_is_made(pausing, wiped):
    async with pausing(Call("wipe", {"path": "a"}), Call("wipe", {"path": "b"})) as ann:
        message, (first, _) = await paused(ann)
        decide(first, True)
        await ann.ask("c", message)
        reloaded = (await ann.history("c"))[1]
        first, second = [part for part in reloaded["parts"] if "toolCallId" in part]
        assert (first["state"], wiped) == ("approval-responded", [])
        decide(second, False)
        assert text_of(await ann.ask("c", reloaded)) == "Done."
    assert wiped == ["a"]
