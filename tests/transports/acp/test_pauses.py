"""Permissions, questions and cancelling."""

import dataclasses
from typing import Literal

import anyio
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Context, SendRequest, client_tool, tool
from manywire.core.chats.commands import Answer, ApprovalReply
from manywire.core.engine.recording import RecordingWriter
from manywire.core.engine.turn import LOCAL_USER
from support.acp import FORMS, Failure, editor_of, last_message

pytestmark = pytest.mark.anyio


def obey(request):
    """Call each tool that the user names, and then say how the calls ended."""
    if calls := request.messages[-1].tool_calls:
        return " ".join(call.state for call in calls)
    return [Call(name) if name != "hi" else "Hello." for name in request.messages[-1].text.split()]


def guarded(name, ran, label=None):
    return tool(
        lambda: ran.append(label or name), name=name, description="Do.", needs_approval=True
    )


@pytest.fixture
def ran():
    return []


@pytest.fixture
def agent(ran):
    return Agent(ScriptedModel(obey), tools=[guarded("wipe", ran), guarded("send", ran)])


async def test_each_call_is_asked_for_within_one_prompt(agent, ran):
    async with editor_of(agent) as editor:
        choices = ["allow_once", "reject_once", "allow_once"]
        reason = await editor.prompt(await editor.new(), "wipe wipe send", choices=choices)
    assert (reason, sorted(ran)) == ("end_turn", ["send", "wipe"])
    assert [call["status"] for call in editor.calls] == ["completed", "failed", "completed"]


@pytest.mark.parametrize("verb", ["allow", "reject"])
async def test_always_holds_for_one_tool_in_one_session(agent, ran, verb):
    async with editor_of(agent) as editor:
        session = await editor.new()
        await editor.prompt(session, "wipe wipe", choices=[f"{verb}_always"])
        await editor.prompt(session, "wipe send", choices=["reject_once"])
        await editor.prompt(await editor.new(), "wipe", choices=["reject_once"])
    asked = [request["params"]["toolCall"]["name"] for request in editor.asked]
    assert (asked, ran) == (["wipe", "send", "wipe"], ["wipe"] * 3 if verb == "allow" else [])


async def test_always_does_not_cover_a_sub_agents_tool_of_the_same_name(ran):
    child = Agent(ScriptedModel(obey), tools=[guarded("wipe", ran, "child's")])
    scout = child.as_tool(name="scout", description="Scouts.")
    model = ScriptedModel([Call("wipe"), Call("scout", {"task": "wipe"}), "Done."])
    async with editor_of(Agent(model, tools=[guarded("wipe", ran), scout])) as editor:
        await editor.prompt(await editor.new(), "Go", choices=["allow_always", "allow_once"])
    assert ran == ["wipe", "child's"]
    assert [call["status"] for call in editor.calls] == ["completed"] * 3
    assert "failed" not in str(editor.updates)


@pytest.mark.parametrize("how", ["notification", "outcome", "close", "new prompt"])
async def test_cancelling_during_a_permission_request_runs_nothing(agent, ran, how):
    async with editor_of(agent) as editor:
        prompt = editor.start_prompt(session := await editor.new(), "wipe")
        request = await editor.next_request()
        if how == "notification":
            editor.cancel(session)
        elif how == "outcome":
            editor.send(id=request["id"], result={"outcome": {"outcome": "cancelled"}})
        elif how == "close":
            await editor.call("session/close", sessionId=session)
        else:
            await editor.result(editor.start_prompt(session, "hi"))
        assert await editor.result(prompt) == {"stopReason": "cancelled"}
        assert editor.calls[0]["status"] == "failed"
        late = {"outcome": "selected", "optionId": "allow_once"}
        editor.send(id=request["id"], result={"outcome": late})
        await editor.call("session/resume", sessionId=session, cwd="/")
        assert await editor.prompt(session, "hi") == "end_turn"
    assert (ran, editor.withdrawn) == ([], [] if how == "outcome" else [request["id"]])


@pytest.mark.parametrize(
    "response",
    [
        {"error": {"code": -32603, "message": "No dialog."}},
        {"result": {"outcome": {"outcome": "selected", "optionId": "allow"}}},
        {"result": None},
    ],
)
async def test_an_unclear_response_approves_nothing_and_the_call_still_waits(agent, ran, response):
    async with editor_of(agent) as editor:
        prompt = editor.start_prompt(session := await editor.new(), "wipe")
        editor.send(id=(await editor.next_request())["id"], **response)
        with pytest.raises(Failure):
            await editor.result(prompt)
        assert not ran
        await editor.load(session)
        assert len(editor.asked) == 1, "nothing is asked before the load has its response"
        await editor.choose("allow_once")
        await editor.until(lambda: editor.text == "output-available")
    assert ran == ["wipe"]


async def test_a_call_that_was_decided_elsewhere_is_not_decided_again(agent, ran):
    async with editor_of(agent) as editor:
        prompt = editor.start_prompt(session := await editor.new(), "wipe")
        await editor.until(lambda: editor.asked)
        paused = await last_message(editor, session)
        (call,) = paused.tool_calls
        denial = Answer(paused.id, [ApprovalReply(call.tool_call_id, call.approval.id, False)])
        with editor.chats.send(SendRequest(session, denial), LOCAL_USER, RecordingWriter()) as sent:
            await sent.accepted()
        await editor.choose("allow_once")
        with pytest.raises(Failure, match="already decided"):
            await editor.result(prompt)
    assert (ran, editor.calls[0]["status"]) == ([], "failed")


@pytest.mark.parametrize("when", ["at once", "midway"])
async def test_cancel_stops_the_run_and_spares_the_next_prompt(when):
    def script(request):
        return "Hello." if request.messages[-1].text.endswith("hi") else ["So", anyio.sleep_forever]

    async with editor_of(Agent(ScriptedModel(script))) as editor:
        first = editor.start_prompt(session := await editor.new(), "Go")
        await editor.until(lambda: when == "at once" or editor.text)
        editor.cancel(session)
        second = editor.start_prompt(session, "hi")
        assert await editor.result(first) == {"stopReason": "cancelled"}
        assert await editor.result(second) == {"stopReason": "end_turn"}
        history = await editor.chats.history(session, LOCAL_USER)
    assert b'"stopped"' in history[1] and editor.text.endswith("Hello.")


async def test_a_cancel_at_any_moment_ends_the_turn_before_its_response(agent, ran):
    allowed = {"outcome": {"outcome": "selected", "optionId": "allow_always"}}
    reasons = set()
    async with editor_of(agent) as editor:
        prompt = editor.start_prompt(session := await editor.new(), "wipe")
        editor.send(id=(await editor.next_request())["id"], result=allowed)
        await editor.result(prompt)
        for turns_of_the_loop in (0, *(int(1.25**power) for power in range(5, 45))):
            editor.updates.clear()
            ran.clear()
            prompt = editor.start_prompt(session, "wipe wipe")
            for _ in range(turns_of_the_loop):
                await anyio.lowlevel.checkpoint()
            editor.cancel(session)
            reasons.add((await editor.result(prompt))["stopReason"])
            shown, done = len(editor.updates), len(ran)
            assert not (await editor.chats.describe(session, LOCAL_USER))["live"]
            await editor.call("session/list")
            assert (len(editor.updates), len(ran)) == (shown, done)
            assert {call["status"] for call in editor.calls} <= {"completed", "failed"}
    assert "cancelled" in reasons


async def test_cancelling_the_request_stops_the_run():
    async with editor_of(Agent(ScriptedModel([["So", anyio.sleep_forever]]))) as editor:
        prompt = editor.start_prompt(session := await editor.new(), "Go")
        await editor.until(lambda: editor.text)
        editor.send(method="$/cancel_request", params={"requestId": prompt})
        with pytest.raises(Failure) as failure:
            await editor.result(prompt)
        assert failure.value.code == -32800
        assert (await last_message(editor, session)).metadata["outcome"] == "stopped"


async def test_a_front_ends_tool_fails_and_the_answer_goes_on():
    @client_tool
    def locate():
        """Find the user."""

    async with editor_of(Agent(ScriptedModel(obey), tools=[locate])) as editor:
        assert await editor.prompt(await editor.new(), "locate") == "end_turn"
    assert (editor.text, editor.calls[0]["status"]) == ("output-error", "failed")


@dataclasses.dataclass
class Order:
    size: Literal["S", "L"]
    extras: list[Literal["a", "b"]]
    counts: list[int]
    note: str | None = None


@dataclasses.dataclass
class Seat:
    row: int


def asking(kind, answers):
    @tool
    async def ask(ctx: Context):
        """Ask."""
        answers.append(await ctx.ask("Which?", kind))

    return Agent(ScriptedModel(obey), tools=[ask])


@pytest.mark.parametrize(
    ("kind", "types", "content", "answer"),
    [
        (bool, ["boolean"], {"answer": False}, False),
        (int | None, ["integer"], {"answer": 3}, 3),
        (
            Order,
            ["string", "array", "string", "string"],
            {"size": "L", "extras": ["b"], "counts": "[1, 2]"},
            Order("L", ["b"], [1, 2]),
        ),
    ],
)
async def test_a_question_is_a_form(kind, types, content, answer):
    async with editor_of(asking(kind, answers := []), FORMS) as editor:
        prompt = editor.start_prompt(await editor.new(), "ask")
        request = await editor.next_request()
        fields = request["params"]["requestedSchema"]["properties"].values()
        assert (request["params"]["message"], [f["type"] for f in fields]) == ("Which?", types)
        editor.send(id=request["id"], result={"action": "accept", "content": content})
        assert await editor.result(prompt) == {"stopReason": "end_turn"}
    assert answers == [answer]
    assert [call["status"] for call in editor.calls] == ["completed", "completed"]


@pytest.mark.parametrize(("action", "reason"), [("decline", "end_turn"), ("cancel", "cancelled")])
async def test_a_form_that_is_not_filled_gives_no_answer(action, reason):
    async with editor_of(asking(str, answers := []), FORMS) as editor:
        prompt = editor.start_prompt(await editor.new(), "ask")
        editor.send(id=(await editor.next_request())["id"], result={"action": action})
        assert await editor.result(prompt) == {"stopReason": reason}
    assert (answers, editor.calls[0]["status"]) == ([], "failed")


@pytest.mark.parametrize(
    ("kind", "reply", "expected"),
    [
        (str, "42", ["42"]),
        (bool, "No.", [False]),
        (Literal["Red", "Blue"], "blue", ["Blue"]),
        (Seat, "7", [Seat(7)]),
        (Order, '{"size": "S", "extras": [], "counts": []}', [Order("S", [], [])]),
        (int, "hi", []),
    ],
)
async def test_without_forms_the_next_prompt_is_the_answer_if_it_fits(kind, reply, expected):
    async with editor_of(asking(kind, answers := [])) as editor:
        assert await editor.prompt(session := await editor.new(), "ask") == "end_turn"
        assert editor.text.startswith("Which?")
        assert await editor.prompt(session, reply) == "end_turn"
    assert (answers, editor.text) == (expected, "output-available" if expected else "Hello.")
