"""A server's questions to the user, in each form that the protocol's versions give them."""

import json
from contextlib import asynccontextmanager

import pytest

from manywire.adapters.mcp import MCPServer, live_calls
from manywire.core import Limits
from support.asking_mcp_server import make_server
from support.chatting import assert_done, calls_of, say
from support.mcp_agents import agent_with, remote
from support.wire import text_of

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def shop(kind, **options):
    """`http` is protocol 2026-07-28. On `legacy-sse`, as on stdio, a question names no call."""
    async with (
        remote(kind, make_server) as front,
        agent_with(MCPServer("t", url=front.url, safe=["*"]), **options) as server,
    ):
        server.begun, server.gates = front.server.begun, front.server.gates
        yield server


def calling(tool, **arguments):
    return f"t__{tool} {json.dumps(arguments)}"


def questions_of(message):
    calls = [call for call in calls_of(message) if call["toolName"] == "ask_user"]
    return [call for call in calls if call["state"] == "input-available"]


def asked(message):
    return [call["input"]["question"] for call in questions_of(message)]


async def reply(server, chat, message, *outputs):
    """Answer the waiting questions in order. An exception declines one."""
    for call, output in zip(questions_of(message), outputs, strict=True):
        if isinstance(output, Exception):
            call |= {"state": "output-error", "errorText": str(output)}
        else:
            call |= {"state": "output-available", "output": output}
    return await say(server, chat, message, messageId=message["id"])


async def running(server, chat, text):
    """Send, and return the stream once the tool has reported progress."""
    stream = await server.send(chat, text)
    await stream.until("tool-output-available")
    return stream


async def ended(server, chat, stream):
    await stream.rest()
    return (await server.history(chat))[-1]


@pytest.mark.parametrize("kind", ["http", "legacy", "legacy-sse"])
async def test_the_stock_client_answers_a_form(oracle, kind):
    async with shop(kind) as server:
        chat = await oracle.chat("c", server, auto=True, tools={"ask_user": {"size": 42}})
        state = await chat.send(calling("order", item="hat"))
        assert_done(state, await server.history("c"), "hat in 42")
    question = calls_of(state["messages"][-1])[-1]["input"]
    assert (question["question"], question["server"]) == ("Size of hat?", "t")
    assert (question["responseSchema"]["required"], server.begun) == (["size"], ["hat"])


@pytest.mark.parametrize("kind", ["legacy", "legacy-sse"])
async def test_a_call_that_asks_twice_is_made_once_and_hears_of_a_refusal(kind):
    async with shop(kind) as server:
        message = await say(server, "c", calling("fit", item="hat", times=2))
        message = await reply(server, "c", message, {"size": 1})
        message = await reply(server, "c", message, Exception("No."))
    assert (text_of(message), server.begun) == ("1 decline", ["hat"])


@pytest.mark.parametrize("kind", ["http", "legacy"])
async def test_an_answer_that_does_not_fit_is_not_sent(kind):
    async with shop(kind) as server:
        message = await say(server, "c", calling("order", item="hat"))
        message = await reply(server, "c", message, {"size": "big"})
    assert "does not fit: size:" in text_of(message)
    assert server.begun == []


@pytest.mark.parametrize(("answer", "action"), [(True, "accept"), (False, "decline")])
async def test_a_link_is_shown_and_answered_with_a_boolean(answer, action):
    async with shop("legacy") as server:
        message = await say(server, "c", calling("visit", url="https://shop.example/in"))
        assert questions_of(message)[0]["input"] == {
            "question": "Sign in.\nhttps://shop.example/in",
            "responseSchema": {"type": "boolean"},
            "server": "t",
            "url": "https://shop.example/in",
        }
        assert text_of(await reply(server, "c", message, answer)) == action
        message = await say(server, "c", calling("visit", url="javascript:alert(1)"))
        assert not asked(message) and "not http or https" in text_of(message)


@pytest.mark.parametrize(
    ("opens", "text", "calls"), [(True, "signed in", 2), (False, "did not open the link", 1)]
)
async def test_a_call_that_needs_a_link_opened_is_sent_again_only_then(opens, text, calls):
    async with shop("legacy") as server:
        message = await reply(server, "c", await say(server, "c", "t__private"), opens)
    assert text in text_of(message)
    assert len(server.begun) == calls


@pytest.mark.parametrize(
    ("kind", "tool", "text"),
    [("http", "order", "hat in 4"), ("legacy", "fit", "no longer waiting")],
)
async def test_after_a_restart_a_call_goes_on_or_fails_and_is_not_repeated(
    tmp_path, kind, tool, text
):
    async with remote(kind, make_server) as front:
        toolset = MCPServer("t", url=front.url, safe=["*"])
        async with agent_with(toolset, store=tmp_path / "db") as server:
            message = await say(server, "c", calling(tool, item="hat"))
        async with agent_with(toolset, store=tmp_path / "db") as server:
            assert text in text_of(await reply(server, "c", message, {"size": 4}))
    assert front.server.begun == ["hat"]


@pytest.mark.parametrize("limit", [{"mcp_question_timeout": 0.01}, {"mcp_waiting_calls": 1}])
async def test_a_question_that_is_not_answered_is_cancelled_on_the_server(limit):
    async with shop("legacy", limits=Limits(**limit)) as server:
        first = await say(server, "a", calling("fit", item="hat"))
        await say(server, "b", calling("fit", item="cap"))
        await server.gates["asked hat"].wait()
        assert "may have taken effect" in text_of(await reply(server, "a", first, {"size": 4}))


async def test_a_tool_that_can_ask_only_on_an_older_protocol_gets_one():
    async with shop("http") as server:
        message = await say(server, "c", calling("fit", item="hat"))
        assert "may have taken effect" in text_of(message)
        assert server.begun == ["hat"]
        message = await say(server, "c", calling("fit", item="hat"))
        assert text_of(await reply(server, "c", message, {"size": 4})) == "4"


@pytest.mark.parametrize("kind", ["http", "legacy"])
async def test_two_users_who_wait_at_once_each_have_their_own_question(kind):
    async with shop(kind) as ann:
        bob = ann.as_user("bob")
        hers = await say(ann, "a", calling("order", item="hat"))
        his = await say(bob, "b", calling("order", item="cap"))
        assert (asked(hers), asked(his)) == (["Size of hat?"], ["Size of cap?"])
        assert text_of(await reply(bob, "b", his, {"size": 2})) == "cap in 2"
        assert text_of(await reply(ann, "a", hers, {"size": 1})) == "hat in 1"


@pytest.mark.parametrize(
    ("kind", "questions"),
    [("legacy", [["Size of hat?"], ["Size of cap?"]]), ("legacy-sse", [[], []])],
)
async def test_questions_that_come_together_are_traced_or_shown_to_nobody(kind, questions):
    async with shop(kind) as ann:
        bob = ann.as_user("bob")
        hers = await running(ann, "a", calling("fit", item="hat", gate="go"))
        his = await running(bob, "b", calling("fit", item="cap", gate="go"))
        ann.gates["go"].set()
        assert [asked(await ended(ann, "a", hers)), asked(await ended(bob, "b", his))] == questions


@pytest.mark.parametrize("other_ends", [True, False])
async def test_a_question_waits_a_while_for_another_users_call_to_end(monkeypatch, other_ends):
    if not other_ends:
        monkeypatch.setattr(live_calls, "_WAIT_FOR_OTHERS", 0.05)
    async with shop("legacy-sse") as ann:
        bob = ann.as_user("bob")
        his = await running(bob, "b", calling("work", gate="done"))
        hers = await running(ann, "a", calling("fit", item="hat", gate="go"))
        ann.gates["go"].set()
        if other_ends:
            ann.gates["done"].set()
        assert asked(await ended(ann, "a", hers)) == ["Size of hat?"] * other_ends
        ann.gates["done"].set()
        assert text_of(await ended(bob, "b", his)) == "worked"


async def test_a_second_question_from_a_waiting_call_does_not_reach_another_user():
    async with shop("legacy-sse") as ann:
        bob = ann.as_user("bob")
        hers = await say(ann, "a", calling("nag", gate="go"))
        his = await running(bob, "b", calling("work", gate="done"))
        ann.gates["go"].set()
        await ann.gates["nagged"].wait()
        ann.gates["done"].set()
        assert text_of(await ended(bob, "b", his)) == "worked"
        assert text_of(await reply(ann, "a", hers, {"size": 1})) == "1"


async def test_a_question_left_open_does_not_keep_its_user_from_being_asked_in_another_chat():
    async with shop("legacy-sse") as server:
        await say(server, "a", calling("order", item="hat"))
        message = await say(server, "b", calling("order", item="cap"))
        assert text_of(await reply(server, "b", message, {"size": 2})) == "cap in 2"


async def test_a_question_from_a_stopped_call_does_not_reach_the_next_user():
    async with shop("legacy-sse") as ann:
        bob = ann.as_user("bob")
        hers = await running(ann, "a", calling("fit", item="hat", gate="go"))
        await ann.stop("a")
        await hers.rest()
        his = await running(bob, "b", calling("work", gate="done"))
        ann.gates["go"].set()
        await ann.gates["asked hat"].wait()
        ann.gates["done"].set()
        assert text_of(await ended(bob, "b", his)) == "worked"


async def test_the_calls_of_one_step_may_ask_together():
    async with shop("legacy-sse") as server:
        both = "\n".join(calling("fit", item=item) for item in ("hat", "cap"))
        message = await say(server, "c", both)
        sizes = [{"size": 1 if "hat" in question else 2} for question in asked(message)]
        calls = calls_of(await reply(server, "c", message, *sizes))
    assert [call["output"]["content"][0]["text"] for call in calls[:2]] == ["1", "2"]
