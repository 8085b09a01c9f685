"""Continue goes on with an answer that was stopped, failed or cut short, and repeats no tool."""

import anyio
import attrs
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Message, ModelError, TextDelta, TextStart, tool
from manywire.core.engine.recovery import can_continue, reopen, seal
from support.crashes import running, stateless
from support.runs import play

pytestmark = pytest.mark.anyio


async def go_on(handler, result):
    assert can_continue(result.message)
    after, _ = await play(handler, result.messages)
    assert len(after.message.parts) >= len(result.message.parts)
    return after


async def stopped(handler):
    async with running(handler) as started:
        await anyio.wait_all_tasks_blocked()
        started.run.stop()
        return await started.result()


async def test_an_answer_that_failed_after_a_payment_goes_on_from_its_result(pay, paid):
    model = ScriptedModel([Call("pay"), ModelError("down"), "Paid."])
    agent = Agent(model, tools=[tool(pay, needs_approval=True)])
    failed, _ = await play(agent, (await play(agent))[0].answer(pay=True))
    result = await go_on(agent, failed)
    assert (result.outcome, result.message.text, paid) == ("completed", "Paid.", [1])
    assert model.requests[-1].messages[-1].tool_calls[0].output == "paid"
    assert (result.message.metadata["errorText"], can_continue(result.message)) == (None, False)


async def test_partial_text_stays_and_finished_stages_are_not_run_again():
    first = Agent(ScriptedModel(["Plan."]), name="planner")
    model = ScriptedModel([["Once upon", anyio.sleep_forever], " a time."])

    async def handler(ctx):
        ctx.write_text("Hello.")
        await first(ctx)
        said.append((await Agent(model)(ctx)).text)

    said = []
    result = await go_on(handler, await stopped(handler))
    assert result.message.text.split("\n\n") == ["Hello.", "Plan.", "Once upon", " a time."]
    partial, nudge = model.requests[-1].messages[-2:]
    assert (partial.text, nudge.role, said) == ("Once upon", "user", ["Once upon a time."])


async def test_a_handlers_own_text_goes_on_from_where_it_was_stopped():
    async def handler(ctx):
        ctx.write(TextStart("t"))
        ctx.write(TextDelta("t", "One."))
        await anyio.sleep(0 if ctx.is_continuation else 60)
        ctx.write(TextDelta("t", "Two."))

    assert (await go_on(handler, await stopped(handler))).message.text == "One.\n\nTwo."


async def test_an_agent_at_its_step_limit_gets_a_fresh_allowance(pay, paid):
    agent = stateless(*[Call("pay")] * 5, "Done.", tools=[pay], max_steps=2)
    result, _ = await play(agent)
    for expected in (4, 5):
        result = await go_on(agent, result)
        assert len(paid) == expected
    assert (result.message.text, can_continue(result.message)) == ("Done.", False)


async def test_an_answer_cut_at_its_length_goes_on():
    class Short(ScriptedModel):
        async def generate(self, request, output):
            response = await super().generate(request, output)
            return attrs.evolve(response, finish_reason=reasons.pop(0))

    reasons, agent = ["length", "stop"], Agent(Short(["One", " two."]))
    result = await go_on(agent, (await play(agent))[0])
    assert (result.message.text, result.message.metadata["finishReason"]) == (
        "One\n\n two.",
        "stop",
    )


async def test_a_fallback_that_failed_goes_on_and_the_first_choice_stays_failed(pay, paid):
    first = Agent(ScriptedModel([ModelError("down"), Call("pay")]), tools=[pay], name="first")
    second = Agent(ScriptedModel([Call("pay"), ModelError("down"), "Paid."]), tools=[pay])

    async def handler(ctx):
        try:
            await first(ctx)
        except ModelError:
            await second(ctx)

    result = await go_on(handler, (await play(handler))[0])
    assert (result.message.text, paid) == ("Paid.", [1])


async def test_a_stopped_sub_agent_goes_on_and_a_stopped_tool_does_not(pay, paid):
    async def hang():
        paid.append("hang")
        await anyio.sleep_forever()

    child = Agent(ScriptedModel([Call("pay"), anyio.sleep_forever, "Paid."]), tools=[pay])
    calls = [Call("helper", {"task": "x"}), Call("hang")]
    agent = stateless(calls, "Done.", tools=[child.as_tool("helper", "Helps."), hang])
    result = await go_on(agent, await stopped(agent))
    helped, hung = agent.requests[-1].messages[-1].tool_calls
    assert (helped.output, result.message.text, len(paid)) == ("Paid.", "Done.", 2)
    assert "may have taken effect" in hung.error_text


async def test_a_sealed_message_keeps_no_secret_and_cannot_go_on(pay):
    async def handler(ctx):
        ctx.remember("secret")
        await ctx.once("key", lambda: "secret")
        shown = tool(pay, to_model=lambda _: "for the model")
        await Agent(ScriptedModel([Call("pay"), ModelError("secret")]), tools=[shown])(ctx)

    message = (await play(handler))[0].message
    sealed = seal(message)
    assert str(reopen(message).notes).count("secret") == 2 and "secret" not in str(sealed.notes)
    assert (sealed, can_continue(sealed), seal(sealed) is sealed) == (message, False, True)
    later = stateless("Fine.")
    await play(later, [Message.user("hi"), sealed, Message.user("And?")])
    assert later.requests[0].messages[1].tool_calls[0].output == "for the model"
