"""A handler runs again from the top after a pause, and nothing is done twice."""

import asyncio

import anyio
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import (
    Abort,
    Agent,
    Context,
    Data,
    ModelError,
    TextDelta,
    TextEnd,
    TextStart,
    ToolInputAvailable,
    UsageError,
    client_tool,
    tool,
)
from support.runs import play

pytestmark = pytest.mark.anyio


@pytest.fixture
def wiped():
    return []


@pytest.fixture
def wipe(wiped):
    @tool(needs_approval=lambda ctx, arguments: arguments["path"] != "/tmp")
    async def wipe(path: str):
        wiped.append(path)
        return "gone"

    return wipe


@client_tool
def locate():
    """Find the user."""


async def test_finished_stages_return_their_result_and_nothing_is_doubled(wipe, wiped):
    planner = Agent(ScriptedModel(['{"result": [1, 2]}']), output=list[int])
    worker = Agent(ScriptedModel([Call("wipe", {"path": "/a"}), "Wiped."]), tools=[wipe])
    seen = []

    async def handler(ctx):
        ctx.write(Data("run-init", {}))
        ctx.write_text("Starting.")
        plan = await planner(ctx)
        seen.append((ctx.is_continuation, plan, ctx.recall()))
        ctx.remember("noted")
        ctx.write(Data("tick", {}))
        try:
            seen.append((await worker(ctx)).usage.output_tokens)
        except Exception:
            seen.append("a pause is not an Exception")
        ctx.write(Data("tick", {}))

    paused, _ = await play(handler)
    assert (paused.outcome, wiped) == ("paused", [])
    result, _ = await play(handler, paused.answer(wipe=True))
    plan = seen[0][1]
    assert seen == [(False, plan, None), (True, plan, "noted"), 2] and plan.output == [1, 2]
    assert (result.message.id, wiped) == (paused.message.id, ["/a"])
    assert result.message.text == 'Starting.\n\n{"result": [1, 2]}\n\nWiped.'
    names = [part.name for part in result.message.parts if isinstance(part, Data)]
    assert names == ["run-init", "tick", "tick"]
    assert result.message.metadata["usage"]["outputTokens"] == 5


@pytest.mark.parametrize(
    ("first", "second", "texts"),
    [
        (["Loo", "king."], ["L", "ooking."], ["Looking."]),
        (["Looking."], ["Look", "ed."], ["Looking.", "Looked."]),
        (["Looking."], ["Look"], ["Looking.", "Look"]),
    ],
)
@pytest.mark.parametrize("how", ["ended", "left open", "merged"])
async def test_streamed_text_is_added_again_only_if_it_differs(first, second, texts, how):
    agent = Agent(ScriptedModel([Call("locate"), []]), tools=[locate])

    async def chunks(pieces):
        yield TextStart("t")
        for piece in pieces:
            yield TextDelta("t", piece)
        if how == "ended":
            yield TextEnd("t")

    async def handler(ctx):
        stream = chunks(second if ctx.is_continuation else first)
        if how == "merged":
            await ctx.drain(stream)
        async for chunk in stream:
            ctx.write(chunk)
        await agent(ctx)

    paused, _ = await play(handler)
    result, _ = await play(handler, paused.answer(locate="Oslo"))
    assert (result.outcome, result.message.text.split("\n\n")) == ("completed", texts)


async def test_new_text_that_begins_like_an_earlier_one_stays_whole():
    agent = Agent(ScriptedModel([Call("locate"), []]), tools=[locate])

    async def handler(ctx):
        if not ctx.is_continuation:
            ctx.write_text("Looking")
        await agent(ctx)
        for chunk in (TextStart("t"), TextDelta("t", "Looking"), TextDelta("t", " is done.")):
            ctx.write(chunk)

    paused, _ = await play(handler)
    result, _ = await play(handler, paused.answer(locate="Oslo"))
    assert result.message.text == "Looking\n\nLooking is done."


async def test_a_text_that_is_open_across_pauses_is_said_once_and_a_model_may_repeat_itself():
    script = [["Hm.", Call("locate")], "Hm."] * 2
    agent = Agent(ScriptedModel(script), tools=[locate])

    async def handler(ctx):
        ctx.write(TextStart("t"))
        for piece in ("One.", "Two."):
            ctx.write(TextDelta("t", piece))
            await agent(ctx)
        ctx.write(TextDelta("t", "Three."))

    result, _ = await play(handler)
    for _ in range(2):
        result, _ = await play(handler, result.answer(locate="Oslo"))
    assert result.message.text.split() == ["One.", "Hm.", "Hm.", "Two.", "Hm.", "Hm.", "Three."]


async def test_one_step_may_mix_approvals_client_tools_and_plain_calls(wipe, wiped):
    calls = [Call("wipe", {"path": "/a"}), Call("wipe", {"path": "/tmp"}), Call("locate")]
    model = ScriptedModel([calls, "Done."])
    agent = Agent(model, tools=[wipe, locate])
    result, _ = await play(agent)
    result, _ = await play(agent, result.answer(locate="Oslo"))
    assert (result.outcome, len(model.requests)) == ("paused", 1)
    result, _ = await play(agent, result.answer(wipe=False))
    told = model.requests[1].messages[-1].tool_calls
    assert [told[0].state, told[1].output, told[2].output] == ["output-denied", "gone", "Oslo"]
    assert (result.outcome, wiped) == ("completed", ["/tmp"])


async def test_a_pause_in_a_task_group_lets_the_other_agents_finish(wipe, wiped):
    async def slow():
        await anyio.wait_all_tasks_blocked()
        return "result"

    asks = Agent(ScriptedModel([Call("wipe", {"path": "/a"}), "Wiped."]), tools=[wipe])
    works = Agent(ScriptedModel([Call("slow"), "Worked."]), tools=[slow])

    async def handler(ctx):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(asks, ctx)
            tasks.start_soon(works, ctx)

    paused, _ = await play(handler)
    assert (paused.outcome, paused.message.text) == ("paused", "Worked.")
    result, _ = await play(handler, paused.answer(wipe=True))
    assert (result.message.text, wiped) == ("Worked.\n\nWiped.", ["/a"])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_agents_may_pause_under_asyncio_gather(wipe, wiped):
    agents = [
        Agent(ScriptedModel([Call("wipe", {"path": path}), "Wiped."]), tools=[wipe])
        for path in "ab"
    ]

    async def handler(ctx):
        await asyncio.gather(*(agent(ctx) for agent in agents))

    paused, _ = await play(handler)
    result, _ = await play(handler, paused.answer(wipe=True))
    assert (result.outcome, sorted(wiped)) == ("completed", ["a", "b"])


def echoing(request):
    """Say the prompt, after a call of `wipe` if the agent has it."""
    last = request.messages[-1]
    if last.tool_calls:
        return last.tool_calls[0].input["path"]
    return Call("wipe", {"path": last.text}) if request.tools else last.text


@pytest.mark.parametrize("has_tools", [False, True])
async def test_calls_that_start_in_another_order_get_their_own_results(wipe, has_tools):
    agent, said = Agent(ScriptedModel(echoing), tools=[wipe][:has_tools]), {}
    last = Agent(ScriptedModel([Call("locate"), "Found."]), tools=[locate])

    async def handler(ctx):
        async def ask(name):
            said[name] = (await agent(ctx, name)).text

        async with anyio.create_task_group() as tasks:
            for name in "ba" if ctx.is_continuation else "ab":
                tasks.start_soon(ask, name)
        await last(ctx)

    paused, _ = await play(handler)
    await play(handler, paused.answer(**{"wipe": True} if has_tools else {"locate": "Oslo"}))
    assert said == {"a": "a", "b": "b"}


async def test_a_prompt_that_changes_goes_by_order_until_that_proves_wrong(wipe, wiped):
    agent, prompts = Agent(ScriptedModel(echoing), tools=[wipe]), ["/a"]

    async def handler(ctx):
        for prompt in prompts:
            await agent(ctx, prompt)

    paused, _ = await play(handler)
    prompts = ["/a, a second later"]
    result, _ = await play(handler, paused.answer(wipe=True))
    assert (result.outcome, wiped) == ("completed", ["/a"])
    prompts = ["/b", "/a"]
    result, _ = await play(handler, paused.answer(wipe=True))
    assert "another call" in str(result.error)


async def test_a_later_agent_does_not_get_the_result_of_one_that_was_skipped(wipe):
    title, summary = (Agent(ScriptedModel([word]), instructions=word) for word in ("Title", "Sum"))
    worker = Agent(ScriptedModel(echoing), tools=[wipe])

    async def handler(ctx):
        if not ctx.is_continuation:
            await title(ctx)
        await worker(ctx, "/a")
        await summary(ctx)

    paused, _ = await play(handler)
    result, _ = await play(handler, paused.answer(wipe=True))
    assert result.message.text.split() == ["Title", "/a", "Sum"]


async def test_agents_that_differ_only_in_their_variables_get_their_own_results(wipe):
    title = Agent(ScriptedModel(["Title"]))
    summary = Agent(ScriptedModel(["Sum"]))
    worker, got = Agent(ScriptedModel(echoing), tools=[wipe]), []

    async def handler(ctx):
        got.append((await (summary if ctx.is_continuation else title)(ctx)).text)
        await worker(ctx, "/a")

    paused, _ = await play(handler)
    await play(handler, paused.answer(wipe=True))
    assert got == ["Title", "Sum"]


async def test_a_fallback_that_paused_goes_on_though_the_first_model_is_back(wipe, wiped):
    first = Agent(ScriptedModel([ModelError("down"), "Back."]), tools=[wipe])
    second = Agent(ScriptedModel(echoing), tools=[wipe])

    async def handler(ctx):
        try:
            await first(ctx, "/a")
        except ModelError:
            await second(ctx, "/a")

    paused, _ = await play(handler)
    result, _ = await play(handler, paused.answer(wipe=True))
    assert (result.message.text, wiped) == ("/a", ["/a"])


async def test_an_approved_call_that_no_agent_takes_up_is_logged(wipe, wiped, logs):
    async def handler(ctx):
        if not ctx.is_continuation:
            await Agent(ScriptedModel(echoing), tools=[wipe])(ctx)

    paused, _ = await play(handler)
    await play(handler, paused.answer(wipe=True))
    assert (wiped, [entry["tool"] for entry in logs]) == ([], ["wipe"])


async def test_one_agent_in_a_loop_pauses_each_time_round(wipe, wiped):
    script = [step for path in "ab" for step in (Call("wipe", {"path": path}), f"Wiped {path}.")]
    agent = Agent(ScriptedModel(script), tools=[wipe])

    async def handler(ctx):
        for path in "ab":
            await agent(ctx, f"Wipe {path}")

    result, _ = await play(handler)
    for _ in "ab":
        result, _ = await play(handler, result.answer(wipe=True))
    assert (result.message.text, wiped) == ("Wiped a.\n\nWiped b.", ["a", "b"])


async def test_the_step_limit_counts_across_pauses():
    agent = Agent(ScriptedModel(lambda _: Call("locate")), tools=[locate], max_steps=2)
    result, _ = await play(agent)
    for _ in range(2):
        result, _ = await play(agent, result.answer(locate="Oslo"))
    assert (result.outcome, len(result.message.tool_calls)) == ("completed", 2)


async def test_a_failing_predicate_runs_nothing(wiped):
    @tool(needs_approval=lambda ctx, arguments: arguments["missing"])
    async def wipe(ctx: Context):
        wiped.append("/")

    result, _ = await play(Agent(ScriptedModel([Call("wipe"), "Oh."]), tools=[wipe]))
    assert (result.message.tool_calls[0].state, wiped) == ("output-error", [])


async def test_a_clients_copy_of_a_paused_message_runs_nothing(wipe, wiped):
    agent = Agent(ScriptedModel([Call("wipe", {"path": "/a"})]), tools=[wipe])
    paused, _ = await play(agent)
    with pytest.raises(UsageError, match="client's copy"):
        await play(agent, [message.to_wire() for message in paused.answer(wipe=True)])
    with pytest.raises(UsageError, match="No call of erase"):
        paused.answer(erase=True)


async def test_writing_data_again_does_not_undo_what_a_tool_made_of_it():
    async def tick(ctx: Context):
        ctx.write(Data("plan", "done", id="p"))

    asks = tool(lambda: None, name="asks", needs_approval=True)
    worker = Agent(ScriptedModel([Call("tick"), "Ticked."]), tools=[tick])
    asker = Agent(ScriptedModel([Call("asks"), Call("asks"), "Asked."]), tools=[asks])

    async def handler(ctx):
        ctx.write(Data("plan", "to do", id="p"))
        await worker(ctx)
        await asker(ctx)

    result, _ = await play(handler)
    for _ in range(2):
        result, _ = await play(handler, result.answer(asks=True))
        assert result.message.parts[0] == Data("plan", "done", id="p")
    assert result.outcome == "completed"


async def test_a_client_tool_that_was_given_up_is_not_the_clients_to_run_in_a_replay():
    async def handler(ctx):
        ctx.write(ToolInputAvailable("c", "locate", {}))
        ctx.write(Abort())

    (call,) = (await play(handler))[0].message.tool_calls
    assert (call.state, call.provider_executed) == ("output-error", True)
