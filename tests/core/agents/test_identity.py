"""When a handler runs again, each stage and each part is told from the others."""

import json
from pathlib import Path

import attrs
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Data, Message, TextDelta, TextEnd, TextStart, UsageError, tool
from support.crashes import stateless
from support.runs import play

pytestmark = pytest.mark.anyio


@pytest.fixture
def ran():
    return []


@pytest.fixture
def wipe(ran):
    return tool(lambda path="": ran.append("wipe"), name="wipe", needs_approval=True)


@pytest.fixture
def look(ran):
    return tool(lambda: ran.append("look"), name="look")


async def across_a_pause(handler):
    paused, _ = await play(handler)
    return (await play(handler, paused.answer(wipe=True)))[0]


def worker(*tools, **options):
    return stateless(Call("wipe"), "Wiped.", tools=tools, **options)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("edit", ["tools", "instructions", "both"])
async def test_a_deploy_during_a_pause_still_runs_the_approved_call(wipe, look, ran, edit, merged):
    async def handler(ctx):
        edited = ctx.is_continuation
        tools = [wipe, look] if edited and edit != "instructions" else [wipe]
        agent = worker(*tools, instructions="New." if edited and edit != "tools" else None)
        await (ctx.drain(agent) if merged else agent(ctx))
        await stateless(Call("later"), "Last.", tools=[later], name="last")(ctx)

    later = tool(lambda: None, name="later", needs_approval=True)
    result, _ = await play(handler, (await across_a_pause(handler)).answer(later=True))
    assert (result.outcome, result.message.text, ran) == ("completed", "Wiped.\n\nLast.", ["wipe"])


@pytest.mark.parametrize("differs", ["instructions", "function", "prompt", "model"])
async def test_an_unnamed_agent_is_not_given_anothers_result(wipe, ran, differs):
    async def handler(ctx):
        word = "summary" if ctx.is_continuation else "title"
        model, options = ScriptedModel([word]), {}
        if differs == "model":
            model.name = word
        elif differs == "instructions":
            options["instructions"] = word
        elif differs == "function":
            options["instructions"] = (lambda _: "Sum") if word == "summary" else lambda _: "Title"
        result = await Agent(model, **options)(ctx, word if differs == "prompt" else None)
        said.append(result.text)
        await worker(wipe)(ctx)

    said = []
    await across_a_pause(handler)
    assert (said, ran) == (["title", "summary"], ["wipe"])


@pytest.mark.parametrize("name", [None, "looker"])
async def test_an_agent_that_may_have_run_its_tools_has_to_be_named(wipe, look, ran, name):
    async def handler(ctx):
        agent = stateless(Call("look"), "Looked.", tools=[look], name=name)
        await agent(ctx, f"It is pass {ctx.is_continuation}.")
        await worker(wipe)(ctx)

    result = await across_a_pause(handler)
    if name:
        assert (result.message.text, ran) == ("Looked.\n\nWiped.", ["look", "wipe"])
    else:
        assert isinstance(result.error, UsageError) and "name=" in str(result.error)
        assert ran == ["look"]


async def test_a_finished_agent_is_known_by_its_instructions_after_it_gains_a_tool(wipe, look, ran):
    async def handler(ctx):
        tools = [look, wipe][: 1 + ctx.is_continuation]
        await stateless(Call("look"), "Looked.", tools=tools, instructions="Look.")(ctx)
        await worker(wipe)(ctx)

    assert ((await across_a_pause(handler)).outcome, ran) == ("completed", ["look", "wipe"])


@pytest.mark.parametrize("drained", [False, True])
@pytest.mark.parametrize("how", ["text", "data", "streamed", "merged"])
async def test_nothing_after_the_resume_point_is_taken_for_a_repeat(wipe, how, drained):
    streamed = [TextStart("t"), TextDelta("t", "Working."), TextEnd("t")]

    async def chunks():
        for chunk in streamed:
            yield chunk

    async def say(ctx):
        if how == "text":
            ctx.write_text("Working.")
        elif how == "merged":
            await ctx.drain(chunks())
        else:
            for chunk in streamed if how == "streamed" else [Data("state", "Working.")]:
                ctx.write(chunk)

    async def handler(ctx):
        if not ctx.is_continuation:
            await say(ctx)
        await (ctx.drain(worker(wipe)) if drained else worker(wipe)(ctx))
        await say(ctx)

    assert str(await across_a_pause(handler)).count("Working.") == 2 * 2


async def test_what_prepare_step_writes_shows_once_for_each_step(wipe):
    agent = worker(wipe, prepare_step=lambda ctx, plan: ctx.write(Data("tick", {})))
    assert (await across_a_pause(agent)).message.parts.count(Data("tick", {})) == 2


@pytest.mark.parametrize("gains_a_tool", [False, True])
async def test_a_message_that_the_first_release_paused_goes_on(wipe, look, ran, gains_a_tool):
    async def handler(ctx):
        ctx.write_text("Starting.")
        said.append((await Agent(ScriptedModel([]), instructions="Plan.")(ctx)).text)
        await ctx.drain(worker(*[wipe, look][: 1 + gains_a_tool]))

    stored, said = json.loads((Path(__file__).parent / "paused_by_0_1_0.json").read_text()), []
    message = Message.from_wire(stored["message"], notes=stored["notes"])
    paused = attrs.evolve((await play(worker(wipe)))[0], message=message)
    result, _ = await play(handler, paused.answer(wipe=True))
    assert (said, ran) == (["The plan."], ["wipe"])
    assert result.message.text == "Starting.\n\nThe plan.\n\nWiped."
    assert result.message.metadata["usage"]["outputTokens"] == 4
