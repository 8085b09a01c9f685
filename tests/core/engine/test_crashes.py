"""Wherever a durable run is cut off, it ends as if it had not been, and no tool runs twice."""

import functools
import itertools
import random
from collections import Counter

import anyio
import pytest

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import (
    Agent,
    AgentResult,
    Context,
    Data,
    Interrupted,
    Message,
    Stage,
    StartStep,
    TextDelta,
    ToolOutputAvailable,
    ToolPart,
    Usage,
    durable,
    tool,
)
from manywire.core.engine.recovery import is_durable, progress, rewind, salvage
from support.crashes import at, resume, run_once, running, stateless
from support.runs import says

pytestmark = pytest.mark.anyio


def shop(effects):
    """Return a handler with a bit of everything. `effects` counts what its tools have done."""

    def counted(name, **options):
        async def work(ctx: Context, item: str = ""):
            effects[name] += 1
            ctx.progress("working")
            await anyio.sleep(0)
            return f"{name} done"

        return tool(work, name=name, **options)

    async def confirm(ctx: Context):
        return await ctx.ask("Which colour?")

    helper = stateless(
        ["Let me see.", Call("reserve")],
        Call("ship", {"item": "a b"}),
        "It is on its way.",
        tools=[counted("reserve"), counted("ship", needs_approval=True)],
    )
    clerk = stateless(
        [Reasoning("Hm, yes."), "One moment.", Call("look"), Call("log", {"item": "a b c"})],
        Call("helper", {"task": "Send it"}),
        Call("pay"),
        Call("confirm"),
        "All is done now.",
        tools=[
            counted("look", idempotent=True),
            counted("log"),
            counted("pay", needs_approval=True),
            helper.as_tool("helper", "Helps."),
            tool(confirm, idempotent=True),
        ],
        prepare_step=lambda ctx, plan: ctx.write(Data("tick", {})),
    )

    async def foreign():
        call = {"toolCallId": "f", "providerExecuted": True}
        for chunk in (
            {"type": "start-step"},
            {"type": "reasoning-start", "id": "r"},
            {"type": "reasoning-delta", "id": "r", "delta": "Think"},
            {"type": "reasoning-end", "id": "r"},
            {"type": "tool-input-start", "toolName": "theirs", **call},
            {"type": "tool-input-delta", "toolCallId": "f", "inputTextDelta": "{}"},
            {"type": "tool-input-available", "toolName": "theirs", "input": {}, **call},
            {"type": "tool-output-available", "output": 1, **call},
            *says("abc"),
        ):
            yield chunk
            await anyio.sleep(0)

    @durable
    async def handler(ctx):
        ctx.write(Data("status", "begun", id="s"))
        ctx.write_text("Working.")
        if not ctx.is_continuation:
            await ctx.drain(foreign())
        try:
            await ctx.once("order", lambda: effects.update(["order"]))
        except Interrupted:
            effects["in flight"] += 1
        plan = await stateless("The plan is short.", name="planner")(ctx)
        ctx.write(Data("plan", plan.text))
        result = await clerk(ctx)
        ctx.write_text("Working.")
        ctx.write(Data("status", result.usage.output_tokens, id="s"))

    return handler


async def to_the_end(handler, dies_at=lambda _: False, *, committed_only=False):
    """Answer every pause and resume after every death. Return the final message."""
    message, resumed, done = None, False, 0
    for _ in range(20):
        started = await run_once(handler, message, resumed=resumed, dies_at=dies_at)
        if resumed := not started.journal.saved:
            message = started.rewound(committed_only=committed_only)
            assert progress(message) >= done
            done = progress(message)
        elif (result := started.returned).outcome == "paused":
            names = {call.tool_name for call in result.message.tool_calls if call.is_waiting}
            message = result.answer(**{n: "red" if n == "ask_user" else True for n in names})[-1]
        else:
            assert result.outcome == "completed", result.error
            return result.message
    raise AssertionError("The run makes no progress.")


def outline(message):
    """Return a message's parts without their random ids."""
    parts = []
    for part in message.parts:
        if not isinstance(part, ToolPart):
            parts.append({k: v for k, v in part.to_wire().items() if k != "id"})
        elif part.tool_name == "helper":
            parts.append(outline(Message.from_wire(part.output)))
        elif "may have taken effect" in (part.error_text or ""):
            parts.append([part.tool_name, part.input, f"{part.tool_name} done"])
        else:
            parts.append([part.tool_name, part.input, part.output])
    return parts


def dying_at(points):
    """Die at these points, counted over all the runs of a message."""
    counter = itertools.count()
    return lambda _: next(counter) in points


async def check_cut(whole, points, *, committed_only):
    effects = Counter()
    message = await to_the_end(shop(effects), dying_at(points), committed_only=committed_only)
    assert outline(message) == outline(whole), points
    # A call that had ended when its step was dropped was paid for all the same.
    assert message.metadata["usage"]["outputTokens"] >= whole.metadata["usage"]["outputTokens"]
    assert message.metadata["finishReason"] == "stop"
    lost = str(message).count("may have taken effect") + effects["in flight"]
    runs = [effects[name] for name in ("order", "log", "reserve", "ship", "pay")]
    assert max(runs) <= 1 and runs.count(0) <= lost and effects["look"] >= 1, points


@pytest.mark.parametrize("committed_only", [True, False])
async def test_a_run_that_dies_at_any_commit_or_chunk_ends_the_same(committed_only, anyio_backend):
    points, effects = [], Counter()
    whole = await to_the_end(shop(effects), lambda point: points.append(point))
    assert set(effects.values()) == {1} and len(effects) == 6
    commits = [n for n, point in enumerate(points) if isinstance(point, str)]
    assert len(commits) > 30
    rng = random.Random(anyio_backend)
    for point in commits if committed_only else rng.sample(range(len(points)), 60):
        await check_cut(whole, {point}, committed_only=committed_only)
    for _ in range(10):
        await check_cut(whole, {*rng.sample(range(len(points)), 4)}, committed_only=committed_only)


async def test_agents_side_by_side_each_go_on_from_their_own_step():
    def team(effects):
        def member(name):
            async def work():
                effects[name] += 1

            steps = [f"{name} says one two.", Call(name)], f"{name} is done now."
            return stateless(*steps, tools=[tool(work, name=name)])

        @durable
        async def handler(ctx):
            ctx.merge(member("ann"))
            ctx.merge(member("bob"))
            await member("cyd")(ctx)

        return handler

    points = []
    whole = await to_the_end(team(Counter()), lambda point: points.append(point))
    for point in range(len(points)):
        message = await to_the_end(team(effects := Counter()), dying_at({point}))
        assert sorted(message.text.split("\n\n")) == sorted(whole.text.split("\n\n"))
        assert len(message.tool_calls) == 3 and set(effects.values()) <= {1}
        assert message.metadata["usage"]["outputTokens"] >= whole.metadata["usage"]["outputTokens"]


async def test_a_call_is_committed_before_it_starts_and_its_result_before_it_shows():
    async def peek():
        calls = salvage(started.journal.fold(committed_only=True)).tool_calls
        return [call.state for call in calls]

    def check(point):
        if isinstance(point, ToolOutputAvailable):
            stored.append(str(started.journal.fold(committed_only=True).notes))

    stored, agent = [], stateless([Call("peek")] * 3, "Done.", tools=[peek])
    async with running(agent, dies_at=check) as started:
        result = await started.result()
    assert [call.output for call in result.message.tool_calls] == [["input-available"] * 3] * 3
    assert len(stored) == 3 and "tool-output-available" in stored[0]
    assert (await run_once(stateless("Hello."))).journal.commits == 0


@pytest.mark.parametrize("needs_approval", [False, True])
@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_call_in_flight_runs_again_only_if_idempotent(
    pay, paid, idempotent, needs_approval
):
    tools = [tool(pay, idempotent=idempotent, needs_approval=needs_approval)]
    agent, message = stateless(Call("pay"), "Done.", tools=tools), None
    if needs_approval:
        message = (await run_once(agent)).returned.answer(pay=True)[-1]
    cut = await run_once(agent, message, dies_at=at("before commit", 2))
    again = await run_once(agent, cut.rewound(committed_only=True), resumed=True)
    (told,) = agent.requests[-1].messages[-1].tool_calls
    assert (len(paid), again.returned.is_continuation) == (1 + idempotent, needs_approval)
    assert told.output == "paid" if idempotent else "may have taken effect" in told.error_text


async def test_rewinding_drops_only_a_half_streamed_step(pay):
    agent = stateless(["Paying now.", Call("pay")], "It is paid.", tools=[pay])
    cut = await run_once(agent, dies_at=at(TextDelta, 4))
    assert cut.journal.fold().message.text == "Paying now.\n\nIt is"
    assert (cut.rewound().text, len(cut.rewound().parts)) == ("Paying now.", 3)
    cut = await run_once(agent, dies_at=at(StartStep, 2))
    assert cut.rewound().parts == cut.journal.fold().message.parts
    assert len((await resume(agent, cut)).message.parts) == 5


@pytest.mark.parametrize("dies_at", [(Data, 1), (TextDelta, 2)])
async def test_a_cut_step_that_holds_merged_data_is_not_marked_twice(dies_at):
    async def handler(ctx):
        asked, shown = anyio.Event(), anyio.Event()

        async def card():
            await asked.wait()
            yield Data("card", 1, id="card")
            shown.set()

        async def think():
            asked.set()
            await shown.wait()

        ctx.merge(card())
        await Agent(ScriptedModel([[think, "one two three"]]))(ctx)

    undisturbed = (await run_once(handler)).returned.message
    resumed = (await resume(handler, await run_once(handler, dies_at=at(*dies_at)))).message
    assert [type(part) for part in resumed.parts] == [type(part) for part in undisturbed.parts]
    assert isinstance(resumed.parts[1], Data) and resumed.text == "one two three"


@pytest.mark.parametrize(
    ("dies_at", "state", "text"),
    [
        (("after commit", 1), "output-error", "Paying."),
        (("after commit", 2), "output-available", "Paying."),
        ((TextDelta, 3), "output-available", "Paying.\n\nIt is"),
    ],
)
async def test_a_run_that_cannot_go_on_keeps_its_text_results_and_usage(pay, dies_at, state, text):
    agent, finished = stateless(["Paying.", Call("pay")], "It is paid.", tools=[pay]), []
    message = salvage((await run_once(agent, dies_at=at(*dies_at))).journal.fold())
    async with running(agent, message, resumed=True, on_finish=finished.append) as started:
        started.run.stop("interrupted")
    ((call,), message) = finished[0].message.tool_calls, finished[0].message
    assert (call.state, message.text, message.metadata["outcome"]) == (state, text, "interrupted")
    assert call.output == "paid" or "may have taken effect" in call.error_text
    assert message.metadata["usage"]["outputTokens"] == 2 and "streaming" not in str(message)


async def test_a_stop_between_a_result_and_its_commit_still_shows_the_result(pay):
    def stop(point):
        if point == "before commit" and started.journal.commits == 2:
            started.run.stop()

    async with running(stateless(Call("pay"), tools=[pay]), dies_at=stop) as started:
        result = await started.result()
    assert (result.outcome, result.message.tool_calls[0].output) == ("stopped", "paid")


class Foreign(Stage):
    async def perform(self, ctx, messages):
        ctx.write_text("Working")
        return AgentResult("", None, Usage())


async def test_a_stage_that_is_not_durable_cannot_be_resumed_midway():
    @durable
    async def handler(ctx):
        await Foreign("foreign")(ctx)
        await stateless("Two words.")(ctx)

    cut = await run_once(handler, dies_at=at(TextDelta, 1))
    assert cut.rewound(committed_only=True) is None
    result = await resume(handler, await run_once(handler, dies_at=at(TextDelta, 2)))
    assert result.message.text == "Working\n\nTwo words."


async def test_a_run_of_the_first_release_is_not_resumed(pay):
    cut = await run_once(stateless(Call("pay"), tools=[pay]), dies_at=at("after commit"))
    reducer = cut.journal.fold()
    reducer.notes = {k: v for k, v in reducer.notes.items() if k.startswith(("origin", "task"))}
    assert rewind(reducer) is None


def test_which_handlers_are_durable():
    async def plain(ctx, extra=None): ...

    class App:
        async def other(self, ctx): ...

        @durable
        async def __call__(self, ctx): ...

    app = App()
    marked = [stateless(), app, app.__call__, functools.partial(app), durable(app.other)]
    assert all(map(is_durable, marked))
    assert not any(map(is_durable, [plain, functools.partial(plain), app.other, Foreign("f")]))
