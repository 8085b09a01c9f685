"""An answer that ended early says so, and Continue goes on with it."""

import pytest

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import Agent, client_tool
from manywire.core.engine.recovery import can_continue
from support.frameworks import answers, wants
from support.mock_openai import DONE, delta
from support.model_runs import answer
from support.runs import play
from support.windows import chatting, codes
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


def ends(text, reason):
    return [delta(role="assistant", content=text), delta(reason), DONE]


@pytest.mark.parametrize(
    ("kind", "reply", "code"),
    [
        ("agent", wants(("read", {"size": 1, "number": 1})), "max-steps"),
        ("agent", ends("\n", "stop"), "empty-answer"),
        ("langgraph", ends("", "stop"), "empty-answer"),
        ("agent", ends("", "content_filter"), "content-filter"),
        *(
            (kind, ends("Once", reason), reason.replace("_", "-"))
            for kind in ("agent", "pydantic-ai", "langgraph")
            for reason in ("length", "content_filter")
        ),
    ],
)
async def test_the_notice_is_gone_once_continue_has_finished_the_answer(kind, reply, code):
    replies, options = [reply, reply, answers("Done.")], {"max_steps": 1} if kind == "agent" else {}
    async with chatting(kind, lambda _: replies.pop(0), **options) as it:
        message = await it.say("Hi")
        for _ in range(2):
            assert (message["metadata"]["outcome"], codes(message)) == ("completed", [code])
            message = await it.say(message, trigger="continue", messageId=message["id"])
    assert text_of(message).endswith("Done.") and codes(message) == []


async def test_other_notices_outlast_a_pause_and_continue():
    @client_tool
    def locate(): ...

    earlier = answer("Hm")
    earlier["parts"].append({"type": "reasoning", "text": "Left out on import"})
    replies = [ends("Once", "length"), answers("Done.")]
    async with chatting("agent", lambda _: replies.pop(0)) as it:
        message = await it.say(user("Hi"), earlier, user("More"))
        assert codes(message) == ["import-incomplete", "length"]
        message = await it.say(message, trigger="continue", messageId=message["id"])
        assert codes(message) == ["import-incomplete"]

    silent = Agent(ScriptedModel([Reasoning("Hm")]), name="silent")
    asking = Agent(ScriptedModel([Call("locate"), "Oslo."]), tools=[locate])

    async def handler(ctx):
        ctx.merge(silent)
        await asking(ctx)

    result, _ = await play(handler, (await play(handler))[0].answer(locate="Oslo"))
    assert codes(result.message.to_wire()) == ["empty-answer"]


async def test_a_sub_agent_that_ended_early_is_named_and_leaves_nothing_to_continue():
    child = Agent(ScriptedModel([Call("no_such_tool")]), max_steps=1)
    model = ScriptedModel([Call("helper", {"task": "Pay"}), "Done."])
    result, _ = await play(Agent(model, tools=[child.as_tool("helper", "Helps.")]))
    assert codes(result.message.to_wire()) == ["subagent-cut-short"]
    assert not can_continue(result.message)
