"""The tool loop, and what controls it."""

import dataclasses
import datetime

import anyio
import pytest
from pydantic import BaseModel, ConfigDict

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import (
    Agent,
    Message,
    ModelError,
    ModelSettings,
    TextPart,
    ToolPart,
    UsageError,
    has_tool_call,
    tool,
)
from support.runs import play

pytestmark = pytest.mark.anyio
ADD = Call("add", {"a": 1, "b": 2})


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def transcript(request):
    return [(m.role, m.text, *(call.output for call in m.tool_calls)) for m in request.messages]


async def outcome_of(agent, *arguments):
    results = []

    async def handler(ctx):
        results.append(await agent(ctx, *arguments))

    result, _ = await play(handler)
    return results[0] if results else result.error


async def test_the_loop_feeds_results_back_and_returns_text_and_usage():
    model = ScriptedModel([[Reasoning("Hm."), "Adding.", ADD], "It is 3."])
    result = await outcome_of(Agent(model, instructions=lambda ctx: ctx.user.id, tools=[add]))
    first, second = model.requests
    assert (first.instructions, first.tools[0].description) == ("local", "Add two numbers.")
    assert transcript(second) == [("user", "hi"), ("assistant", "Adding.", 3)]
    assert (result.text, result.output, result.usage.output_tokens) == ("It is 3.", "It is 3.", 6)


async def test_a_later_agent_sees_what_an_earlier_one_said():
    writer = ScriptedModel(["Done."])

    async def handler(ctx):
        await Agent(ScriptedModel([ADD, "The plan."]), tools=[add])(ctx)
        await Agent(writer)(ctx, "Carry it out.")

    result, _ = await play(handler)
    assert transcript(writer.requests[0]) == [
        ("user", "hi"),
        ("assistant", "", 3),
        ("assistant", "The plan."),
        ("user", "Carry it out."),
    ]
    assert result.message.metadata["usage"]["outputTokens"] == 4


async def test_merged_agents_keep_their_calls_and_steps_apart():
    models = [
        ScriptedModel([[f"I am {n}", Call("add", {"a": n, "b": 0}, id="same")], f"Got {n}"])
        for n in (1, 2)
    ]

    async def handler(ctx):
        for model in models:
            ctx.merge(Agent(model, tools=[add]))

    result, _ = await play(handler)
    for n, model in enumerate(models, 1):
        assert transcript(model.requests[1]) == [("user", "hi"), ("assistant", f"I am {n}", n)]
    later = ScriptedModel(["Yes."])
    await play(Agent(later), [*result.messages, Message.user("Sure?")])
    assert sorted(transcript(later.requests[0])[1:-1]) == [
        ("assistant", "Got 1"),
        ("assistant", "Got 2"),
        ("assistant", "I am 1", 1),
        ("assistant", "I am 2", 2),
    ]


async def test_every_call_that_reaches_a_model_has_a_result_and_an_id_of_its_own():
    parts = [
        ToolPart("c", "add", "input-streaming"),
        ToolPart("d", "add", "output-available", {}, 1, preliminary=True),
        TextPart(""),
    ]
    history = [Message.user("a"), Message("m", "assistant", parts), Message.user("b")]
    model = ScriptedModel([Call("add", {"a": 1, "b": 1}, id="c"), "Two."])
    await play(Agent(model, tools=[add]), history)
    calls = [call for message in model.requests[1].messages for call in message.tool_calls]
    assert [call.state for call in calls] == ["output-error", "output-error", "output-available"]
    assert len({call.tool_call_id for call in calls}) == 3
    assert all(isinstance(call.input, dict) for call in calls)


async def has_two_steps(steps):
    return len(steps) == 2


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, 20),
        ({"max_steps": 3}, 3),
        ({"stop_when": has_tool_call("add")}, 1),
        ({"stop_when": [has_tool_call("other"), has_two_steps]}, 2),
    ],
)
async def test_the_loop_stops(options, steps):
    result, _ = await play(Agent(ScriptedModel(lambda _: ADD), tools=[add], **options))
    assert (result.outcome, len(result.message.tool_calls)) == ("completed", steps)
    assert result.message.metadata["finishReason"] == "tool-calls"


async def test_prepare_step_changes_one_step_alone():
    usual, other = ScriptedModel([ADD, "Done."]), ScriptedModel([Call("double", {"n": 4})])

    def double(n: int):
        return 2 * n

    async def prepare(ctx, plan):
        if plan.number == 1:
            plan.model, plan.instructions, plan.tools = other, "Be brief.", [double]
            plan.messages[:] = [Message.user(f"Summary: {plan.steps[0].tool_calls[0].output}")]
            plan.settings = ModelSettings(temperature=0)

    await play(Agent(usual, tools=[add], prepare_step=prepare, settings=ModelSettings(seed=1)))
    (changed,), (_, last) = other.requests, usual.requests
    assert (changed.instructions, changed.settings.temperature) == ("Be brief.", 0)
    assert (transcript(changed), changed.tools[0].name) == ([("user", "Summary: 3")], "double")
    assert transcript(last) == [("user", "hi"), ("assistant", "", 3), ("assistant", "", 8)]
    assert (last.instructions, last.tools[0].name, last.settings.seed) == (None, "add", 1)


async def test_a_tool_that_prepare_step_took_away_does_not_run():
    model = ScriptedModel([ADD, "Oh."])
    result, _ = await play(Agent(model, tools=[add], prepare_step=lambda _, p: p.tools.clear()))
    assert "There is no tool 'add'" in result.message.tool_calls[0].error_text


async def test_prepare_step_may_not_return_its_changes():
    agent = Agent(ScriptedModel(["Hi."]), prepare_step=lambda ctx, plan: {"tools": []})
    assert isinstance(await outcome_of(agent), UsageError)


class Trip(BaseModel):
    model_config = ConfigDict(strict=True)
    day: datetime.date


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (Trip, '{"day": "2030-01-02"}', Trip(day=datetime.date(2030, 1, 2))),
        (Point, 'Here it is:\n```json\n{"x": 1}\n```\nEnjoy!', Point(1)),
        (list[Point], '{"result": [{"x": 1}]}', [Point(1)]),
        (bool, '{"result": false}', False),
    ],
)
async def test_structured_output(kind, text, expected):
    model = ScriptedModel([text])
    assert (await outcome_of(Agent(model, output=kind))).output == expected
    assert model.requests[0].output_schema["type"] == "object"


async def test_output_that_does_not_fit_is_asked_for_twice_more():
    model = ScriptedModel(["No.", '{"x": "one"}', '{"x": 1}'])
    assert (await outcome_of(Agent(model, output=Point))).output == Point(1)
    messages = model.requests[2].messages
    assert [message.role for message in messages] == ["user", "assistant"] * 2 + ["user"]
    assert "x: Input should be a valid integer" in messages[-1].text
    stubborn = ScriptedModel(lambda _: "No.")
    assert isinstance(await outcome_of(Agent(stubborn, output=Point)), ModelError)
    assert len(stubborn.requests) == 3


def busy(retry_after=0):
    return ModelError("busy", retryable=True, retry_after=retry_after)


async def test_only_the_step_that_failed_is_tried_again():
    model = ScriptedModel([ADD, busy(), busy(), "Three."])
    result, writer = await play(Agent(model, tools=[add]))
    assert (result.message.text, len(result.message.tool_calls)) == ("Three.", 1)
    assert writer.types.count("start-step") == 2


@pytest.mark.parametrize(
    ("script", "calls", "kept"),
    [
        ([["Half", busy()]], 1, "Half"),
        ([ModelError("wrong key")], 1, ""),
        ([busy(retry_after=3600)], 1, ""),
        ([busy()] * 3, 3, ""),
    ],
    ids=["after output", "not retryable", "too long a wait", "out of tries"],
)
async def test_a_failure_that_is_not_retried_fails_the_run(script, calls, kept):
    model = ScriptedModel([*script, "Never."])
    result, _ = await play(Agent(model))
    assert (result.outcome, len(model.requests), result.message.text) == ("failed", calls, kept)


async def test_a_handler_may_fall_back_to_another_model():
    async def handler(ctx):
        with anyio.move_on_after(0.01):
            await Agent(ScriptedModel([[ADD, anyio.sleep_forever]]), tools=[add])(ctx)
        try:
            await Agent(ScriptedModel([ModelError("down")]))(ctx)
        except ModelError:
            await Agent(ScriptedModel(["Backup."]))(ctx)

    result, _ = await play(handler)
    assert (result.outcome, result.message.text) == ("completed", "Backup.")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "openai:x"}, "load_model"),
        ({"max_steps": 0}, "max_steps"),
        ({"tools": [add, tool(add.function)]}, "Two tools are named 'add'"),
        ({"tools": [Agent(ScriptedModel([]))]}, "as_tool"),
        ({"tools": ["add"]}, "got 'add'"),
        ({"tools": [lambda: 1]}, "name="),
    ],
)
def test_misuse_names_its_cause(options, cause):
    with pytest.raises(UsageError, match=cause):
        Agent(**{"model": ScriptedModel([])} | options)
