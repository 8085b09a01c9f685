"""A chat that outgrows its model's window goes on, for agents and for the frameworks."""

import itertools

import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Message, PromptTooLong, TextPart, UsageError
from support.chatting import calls_of
from support.mock_openai import Status, refusal
from support.runs import play
from support.windows import (
    KINDS,
    chatting,
    codes,
    reads_when_asked,
    size_of,
    windowed,
    with_numbers,
    without_numbers,
    words,
)
from support.wire import text_of

pytestmark = pytest.mark.anyio

every_kind = pytest.mark.parametrize("kind", KINDS)


def too_many_bytes(window, tokens):
    return Status(413, "<html>413 Request Entity Too Large</html>")


def within_the_stream(window, tokens):
    return [with_numbers(window, tokens).body]


@pytest.mark.parametrize(
    ("kind", "refuse"),
    [
        *itertools.product(KINDS, [with_numbers, without_numbers, within_the_stream]),
        ("agent", too_many_bytes),
    ],
)
async def test_a_long_chat_goes_on_and_pays_for_one_refusal(kind, refuse):
    async with chatting(kind, windowed(2048, refuse)) as it:
        for number in range(7):
            answer = await it.say(words(number, 700))
            assert text_of(answer) == "Fine."
            assert words(number, 700) in it.sent() and "Be brief." in it.sent()
            assert codes(answer) == (["context-trimmed"] if number > 1 else [])
        history = await it.server.history("chat")
    assert len(it.bodies) == 8
    assert [text_of(message) for message in history[::2]] == [words(n, 700) for n in range(7)]


@pytest.mark.parametrize("text", ["今天的天气很好。" * 25, '{"id":4217,"x":[0.25,1e3]},' * 20])
@every_kind
async def test_a_set_window_holds_with_no_refusal(kind, text):
    async with chatting(kind, windowed(10**9), context_window=1500) as it:
        for _ in range(12):
            answer = await it.say(text)
    assert 500 < max(map(size_of, it.bodies)) < 1500
    assert codes(answer) == ["context-trimmed"]


async def test_the_cut_moves_in_large_steps():
    async with chatting("agent", windowed(4000)) as it:
        for number in range(50):
            await it.say(words(number, 100))
    firsts = [body["messages"][1]["content"] for body in it.bodies]
    assert 2 <= len(set(firsts)) <= 4
    assert {body["messages"][1]["role"] for body in it.bodies} == {"user"}


@pytest.mark.parametrize("refuse", [with_numbers, without_numbers])
@every_kind
async def test_a_huge_result_keeps_its_start_and_end(kind, refuse):
    async with chatting(kind, windowed(4000, refuse, reads_when_asked)) as it:
        await it.say("I am Ann.")
        answer = await it.say("read 1000000 x1")
        result = it.bodies[-1]["messages"][-1]["content"]
        assert result.startswith("START 1") and result.endswith("END") and "left out" in result
        assert (text_of(answer), codes(answer), it.ran) == ("Fine.", ["text-shortened"], [1])
        assert len(calls_of(answer)[0]["output"]) > 999_000
        refusals = len(it.refused)
        assert text_of(await it.say("hi")) == "Fine."
        assert "I am Ann." in it.sent() and len(it.refused) == refusals


@every_kind
async def test_a_run_that_outgrows_the_window_repeats_no_tool(kind):
    async with chatting(kind, windowed(2000, otherwise=reads_when_asked)) as it:
        answer = await it.say("read 2000 x9")
    assert (text_of(answer), it.ran) == ("Fine.", [*range(1, 10)])
    assert "read 2000 x9" in it.sent()
    assert "left out" not in it.bodies[-1]["messages"][-1]["content"]
    assert len(it.refused) == 1 or kind == "langgraph"


async def test_many_small_steps_are_dropped_but_their_question_stays():
    reply = windowed(1500, otherwise=reads_when_asked)
    async with chatting("agent", reply, max_steps=40) as it:
        assert text_of(await it.say("read 200 x30")) == "Fine."
        assert "START 1 " not in it.sent() and "first steps" in it.sent()
        await it.say("Thanks")
    assert "read 200 x30" in it.sent() and "START 30" in it.sent()
    assert len(it.refused) == 1


async def test_old_results_go_before_old_turns():
    async with chatting("agent", windowed(3000, otherwise=reads_when_asked)) as it:
        for text in "I am Ann.", "read 5000 x1", "read 5000 x1", words(0, 600):
            answer = await it.say(text)
    assert "I am Ann." in it.sent() and "This result was left out" in it.sent()
    assert codes(answer) == ["results-left-out"]


@every_kind
async def test_a_newest_message_that_is_too_long_alone_is_shortened(kind):
    async with chatting(kind, windowed(2048)) as it:
        answer = await it.say(words(0, 50_000) + "What is this?")
    sent = it.bodies[-1]["messages"][-1]["content"]
    assert sent.startswith("Message 0") and sent.endswith("What is this?")
    assert codes(answer) == ["text-shortened"]


@pytest.mark.parametrize("how", [with_numbers, without_numbers, "set"])
@pytest.mark.parametrize("kind", ["agent", "pydantic-ai"])
async def test_instructions_and_tools_that_do_not_fit_are_named(kind, how):
    options = {"context_window": 500} if how == "set" else {}
    reply = windowed(10**9) if options else windowed(500, how)
    async with chatting(kind, reply, instructions=words(0, 900), **options) as it:
        answer = await it.say("hi")
    assert "tool schemas alone" in answer["metadata"]["errorText"]
    assert len(it.bodies) == (0 if options else 1)


async def test_setting_a_window_ends_what_was_learned():
    window = 2048
    async with chatting("agent", lambda body: windowed(window)(body)) as it:
        for number in range(4):
            await it.say(words(number, 700))
        window = it.model.context_window = 100_000
        assert codes(await it.say("hi")) == []
    assert "Message 0" in it.sent()


async def test_a_rate_limit_cuts_nothing():
    limited = refusal(429, "Too many tokens, please wait before trying again.")
    async with chatting("agent", lambda _: limited) as it:
        assert (await it.say(words(0, 700)))["metadata"]["outcome"] == "failed"
    assert len(it.bodies) == 1


async def test_a_sub_agent_on_a_model_of_ones_own_is_fitted_and_its_parent_says_so():
    def script(request):
        is_too_long = len(request.messages[0].text) > 4000
        return PromptTooLong("Too long.", window=1000) if is_too_long else "Done."

    helper = Agent(ScriptedModel(script)).as_tool("helper", "Helps.")
    model = ScriptedModel([Call("helper", {"task": "word" * 5000}), "Fine."])
    result, _ = await play(Agent(model, tools=[helper]))
    assert model.requests[1].messages[-1].tool_calls[0].output == "Done."
    assert codes(result.message.to_wire()) == ["text-shortened"]


async def test_a_system_message_stays():
    model = ScriptedModel(["Fine."])
    turns = [Message.user(words(number, 300)) for number in range(9)]
    await play(Agent(model, context_window=700), [Message("s", "system", [TextPart("S")]), *turns])
    assert [message.text for message in model.requests[0].messages] == ["S", turns[-1].text]


@pytest.mark.parametrize("options", [{"context_window": "8k"}, {"compaction": "summarize"}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Agent(ScriptedModel([]), **options)
