"""Stages of an app's own, and calls whose step they share with other work."""

import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import (
    Agent,
    AgentResult,
    ModelError,
    Stage,
    TextDelta,
    TextEnd,
    TextStart,
    ToolInputAvailable,
    Usage,
    client_tool,
    tool,
)
from support.crashes import stateless
from support.runs import play

pytestmark = pytest.mark.anyio


@client_tool
def locate(): ...


class Form(Stage):
    """Waits for a client tool of its own name."""

    performed = 0

    async def perform(self, ctx, messages):
        self.performed += 1
        if call_id := ctx.recall():
            return AgentResult("", ctx.call(call_id).output, Usage())
        ctx.remember(self.name)
        ctx.write(ToolInputAvailable(self.name, self.name, {}))
        return None


async def test_a_stage_is_not_performed_again_while_its_own_call_waits():
    forms, outputs = [Form("city"), Form("street")], []

    async def fill(ctx, form):
        outputs.append((await form(ctx)).output)

    async def handler(ctx):
        for form in forms:
            ctx.start_soon(fill, ctx, form)

    result, _ = await play(handler)
    result, _ = await play(handler, result.answer(city="Oslo"))
    assert (result.outcome, [form.performed for form in forms]) == ("paused", [2, 1])
    result, _ = await play(handler, result.answer(street="Storgata"))
    assert (result.outcome, [form.performed for form in forms]) == ("completed", [2, 2])
    assert sorted(outputs[-2:]) == ["Oslo", "Storgata"]


async def test_an_output_that_did_not_fit_fails_alike_after_a_pause_with_no_new_call():
    model, failures = ScriptedModel(lambda _: "No number."), []
    counter = Agent(model, output=int, name="counter")
    finder = stateless(Call("locate"), "Found.", tools=[locate], name="finder")

    async def handler(ctx):
        try:
            await counter(ctx)
        except ModelError as error:
            failures.append((type(error), str(error), len(model.requests)))
        await finder(ctx)

    result, _ = await play(handler)
    result, _ = await play(handler, result.answer(locate="Oslo"))
    first, second = failures
    assert (result.outcome, second) == ("completed", first)


async def test_a_denied_call_in_the_last_step_does_not_keep_the_client_from_answering():
    @tool(needs_approval=True)
    def wipe(): ...

    agent = stateless(Call("wipe"), Call("locate"), "Done.", tools=[wipe, locate])

    async def handler(ctx):
        if ctx.is_continuation:
            # Open text holds the next step's marker back, so both calls share a step.
            for chunk in (TextStart("t"), TextDelta("t", "Working.")):
                ctx.write(chunk)
        await agent(ctx)

    result, _ = await play(handler)
    result, _ = await play(handler, result.answer(wipe=False))
    denied, waiting = result.message.tool_calls
    assert (denied.state, denied.provider_executed) == ("output-denied", True)
    assert (result.outcome, waiting.is_waiting) == ("paused", True)


async def test_a_merged_source_may_go_on_with_its_callers_text():
    async def rest():
        yield TextDelta("t", " world")
        yield TextEnd("t")

    async def handler(ctx):
        ctx.write(TextStart("t"))
        ctx.write(TextDelta("t", "Hello"))
        await ctx.drain(rest())

    result, _ = await play(handler)
    assert [part.text for part in result.message.parts] == ["Hello world"]
