"""`Summarize` puts a stored summary in place of the turns that no longer fit."""

import anyio
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Message, ModelError, PromptTooLong, Summarize
from manywire.core.agents.prompting.tokens import count_tokens
from support.frameworks import answers
from support.runs import play
from support.servers import live
from support.windows import chatting, codes, windowed, words
from support.wire import text_of, user

pytestmark = pytest.mark.anyio

LONG_CHAT = [Message.user(words(number, 300)) for number in range(20)]


def summarizing(written):
    def reply(body):
        if "tools" in body:
            return answers("Fine.")
        written.append(body["messages"][-1]["content"])
        return answers(f"Summary {len(written)}.")

    return reply


async def test_each_turn_is_summarized_once_and_the_summary_follows_versions():
    written, sent = [], [user(words(number, 300)) for number in range(12)]
    reply = windowed(2048, otherwise=summarizing(written))
    async with chatting("agent", reply, compaction=Summarize()) as it:
        for message in sent:
            answer = await it.say(message)
        assert (text_of(answer), codes(answer)) == ("Fine.", ["context-summarized"])
        assert f"Summary {len(written)}." in it.bodies[-1]["messages"][1]["content"]
        for number in range(12):
            places = [*written, it.sent()]
            assert sum(f"Message {number}:" in place for place in places) == 1
        assert all(f"Summary {n}." in text for n, text in enumerate(written[1:], 1))
        assert len(it.refused) == 1

        answer = await it.say(user("Edited", sent[1]["id"]), messageId=sent[1]["id"])
        assert "Summary" not in it.sent() and "Message 0" in it.sent() and codes(answer) == []


async def test_a_long_past_is_summarized_in_pieces_that_fit_and_its_tokens_are_counted():
    def write(request):
        if count_tokens(request.messages[0].text) > 800:
            return PromptTooLong("Too long.")
        return "Far too long. " * 200

    writer, model = ScriptedModel(write), ScriptedModel(["Fine."])
    result, _ = await play(
        Agent(model, context_window=2000, compaction=Summarize(writer)), LONG_CHAT
    )
    assert (result.message.text, codes(result.message.to_wire())) == (
        "Fine.",
        ["context-summarized"],
    )
    assert sum(count_tokens(message.text) for message in model.requests[0].messages) < 1500
    assert all(
        any(f"Message {n}" in r.messages[0].text for r in writer.requests) for n in range(17)
    )
    assert result.message.metadata["usage"]["outputTokens"] > 600


@pytest.mark.parametrize("failure", [ModelError("Down."), RuntimeError("A bug."), ""])
async def test_a_failure_to_summarize_leaves_the_plain_cut(failure):
    writer, model = (
        ScriptedModel([failure, *["Summary."] * 20]),
        ScriptedModel([Call("no_such_tool"), "A", "B"]),
    )
    agent = Agent(model, context_window=2000, compaction=Summarize(writer))
    result, _ = await play(agent, LONG_CHAT)
    assert codes(result.message.to_wire()) == ["context-trimmed", "summary-failed"]
    assert (result.outcome, len(writer.requests)) == ("completed", 1)

    result, _ = await play(agent, [*result.messages, Message.user("And?")])
    assert codes(result.message.to_wire()) == ["context-summarized"]
    assert "Message 0" in writer.requests[1].messages[0].text


async def test_a_passing_failure_to_summarize_is_tried_again():
    writer = ScriptedModel([ModelError("Busy.", retryable=True, retry_after=0), *["Summary."] * 20])
    agent = Agent(ScriptedModel(["Fine."]), context_window=2000, compaction=Summarize(writer))
    assert codes((await play(agent, LONG_CHAT))[0].message.to_wire()) == ["context-summarized"]


async def test_a_run_that_is_taken_up_again_uses_the_summary_that_it_had_made(tmp_path):
    is_asked = anyio.Event()

    async def hang():
        is_asked.set()
        await anyio.sleep_forever()

    writer = ScriptedModel(lambda _: "Ann wants tea.")
    model = ScriptedModel(["One", "Two", hang, "Three"])
    agent = Agent(model, context_window=1200, compaction=Summarize(writer))
    async with live(agent, store=tmp_path / "chats.db") as server:
        await server.ask("chat", words(0, 400))
        await server.ask("chat", words(1, 300))
        await server.send("chat", words(2, 400))
        await is_asked.wait()
    made = len(writer.requests)
    async with live(agent, store=tmp_path / "chats.db") as server:
        while (await server.history("chat"))[-1]["metadata"].get("outcome") != "completed":
            await anyio.sleep(0.02)
    assert len(writer.requests) == made > 0
    assert "Ann wants tea." in model.requests[-1].messages[0].text
