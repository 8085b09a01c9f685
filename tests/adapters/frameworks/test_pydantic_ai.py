"""What only pydantic-ai has."""

import json
from dataclasses import dataclass

import anyio
import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    CustomEvent,
    DeferredToolRequests,
    ExternalToolset,
    ModelRetry,
    RunContext,
    RunUsage,
    ToolCallPart,
    ToolDefinition,
    ToolOutput,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.ui.vercel_ai.response_types import SourceUrlChunk

from manywire.adapters.frameworks import from_pydantic_ai
from manywire.core import UsageError
from support.chatting import assert_done, calls_of, click, data_of, decide, say, states_of
from support.files import photo
from support.runs import play
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


def playing(*steps):
    """A model that plays a step for each request: text, a tool's name in a list, or deltas."""
    remaining = iter(steps)

    async def stream(messages, _):
        model.seen = messages
        step = next(remaining)
        if isinstance(step, list):
            step = ({n: DeltaToolCall(name, "{}") for n, name in enumerate(step)},)
        for item in [step] if isinstance(step, str) else step:
            yield item

    return (model := FunctionModel(stream_function=stream))


def results(model):
    return [part.content for part in model.seen[-1].parts]


async def test_reasoning_comes_through_and_goes_back_with_its_signature():
    thinks = {0: DeltaThinkingPart(content="Let me see.")}, {0: DeltaThinkingPart(signature="sig")}
    model = playing((*thinks, "Yes."), "Sure.")
    async with live(from_pydantic_ai(Agent(model))) as server:
        _, reasoning, text = (await say(server, "c", "Hm?"))["parts"]
        await server.ask("c", "Sure?")
    assert (reasoning["type"], reasoning["text"], text["text"]) == (
        "reasoning",
        "Let me see.",
        "Yes.",
    )
    assert model.seen[1].parts[0].signature == "sig"


@dataclass(kw_only=True)
class LookingUpEvent(CustomEvent):
    who: str


@dataclass(kw_only=True)
class AuditEvent(CustomEvent, ui=False):
    pass


async def test_custom_events_sources_and_files():
    agent = Agent(model := playing(["look"], "Found.", "Bye."), deps_type=str)

    @agent.tool
    async def look(ctx: RunContext[str]):
        await ctx.emit(LookingUpEvent(who=f"{ctx.deps}: {ctx.prompt}"))
        await ctx.emit(AuditEvent())
        source = SourceUrlChunk(source_id="s", url="https://example.com")
        picture = BinaryContent(photo(9000), media_type="image/png")
        return ToolReturn(["a cat", picture], metadata=[source, {"private": 1}])

    async with live(from_pydantic_ai(agent, options=lambda ctx: {"deps": ctx.user.id})) as server:
        answer = await say(server, "c", "Look")
        await server.ask("c", "Thanks")
    assert data_of(answer) == [("data-looking_up", {"who": "ann: Look"})]
    assert {"type": "source-url", "sourceId": "s", "url": "https://example.com"} in answer["parts"]
    assert "private" not in str(answer)
    assert calls_of(answer)[0]["output"][1]["url"].startswith("/api/chat/files/")
    assert "a cat" in str(model.seen)
    assert "BinaryContent" in str(model.seen)


@pytest.mark.parametrize("version", ["5.0.299", "7.1.21"])
async def test_external_and_deferred_tools_run_in_the_client(oracle, version):
    model = playing(["locate", "pick", "clock"], "Got both.")
    agent = Agent(model, toolsets=[ExternalToolset([ToolDefinition(name="locate")])])
    ticks = []

    @agent.tool_plain
    async def pick():
        raise CallDeferred

    @agent.tool_plain
    async def clock():
        ticks.append(1)
        return "noon"

    async with live(from_pydantic_ai(agent)) as server:
        tools = {"locate": {"city": "Oslo"}, "pick": "red"}
        chat = await oracle.chat("c", server, version=version, auto=True, tools=tools)
        state = await chat.send("Go")
        assert_done(state, await server.history("c"), "Got both.")
    assert (sorted(state["toolCalls"]), state["requests"], ticks) == (["locate", "pick"], 2, [1])
    assert sorted(results(model)) == ["noon", "red", '{"city":"Oslo"}']


@pytest.mark.parametrize("version", ["6.0.0", "7.1.21"])
async def test_a_tool_may_ask_as_it_runs_and_then_defer(oracle, version):
    agent = Agent(model := playing(["pay"], "Paid."))

    @agent.tool
    async def pay(ctx: RunContext):
        if not ctx.tool_call_approved:
            raise ApprovalRequired(metadata={"limit": 5})
        assert ctx.tool_call_metadata["limit"] == 5
        raise CallDeferred

    async with live(from_pydantic_ai(agent)) as server:
        chat = await oracle.chat("c", server, version=version, auto=True)
        state = await click(chat, await chat.send("Pay"), True)
        (call,) = calls_of(state["messages"][-1])
        failure = {"state": "output-error", "errorText": "No card"}
        state = await chat.do(
            "addToolOutput", {"tool": "pay", "toolCallId": call["toolCallId"], **failure}
        )
        assert_done(state, await server.history("c"), "Paid.")
    assert results(model) == ["Error: No card"]


class Plan(BaseModel):
    steps: int


class Guess(BaseModel):
    steps: int


async def test_a_typed_output_keeps_its_type_across_a_later_pause():
    planned = ({0: DeltaToolCall("plan", json.dumps({"steps": 2}))},)
    kinds = [ToolOutput(Guess, name="guess"), ToolOutput(Plan, name="plan")]
    planner = from_pydantic_ai(Agent(playing(planned), output_type=kinds))
    doer = Agent(playing(["act"], "Done."))
    doer.tool_plain(name="act", requires_approval=True)(lambda: "ok")
    outputs = []

    async def handler(ctx):
        outputs.append((await planner(ctx)).output)
        await from_pydantic_ai(doer)(ctx)

    async with live(handler) as server:
        answer = await decide(server, "c", await say(server, "c", "Go"), True)
    assert outputs == [Plan(steps=2)] * 2
    assert (states_of(answer), text_of(answer)) == (["output-available"] * 2, "Done.")


async def test_the_agents_own_validators_and_error_hooks_still_work():
    class Recover(AbstractCapability):
        async def on_tool_execute_error(self, ctx, **_):
            return "recovered"

    agent = Agent(
        playing(["act"], "rude", "polite"),
        output_type=[str, DeferredToolRequests],
        capabilities=[Recover()],
    )
    agent.tool_plain(name="act", requires_approval=True)(lambda: 1 / 0)

    @agent.output_validator
    def polite(text):
        if text == "rude":
            raise ModelRetry("Be polite.")
        return text

    async with live(from_pydantic_ai(agent)) as server:
        answer = await decide(server, "c", await say(server, "c", "Go"), True)
    assert calls_of(answer)[0]["output"] == "recovered"
    assert [part.get("text") for part in answer["parts"][2:]] == [None, "rude", None, "polite"]


async def test_a_call_that_a_capability_adds_is_shown():
    class Insist(AbstractCapability):
        async def after_model_request(self, ctx, *, request_context, response):
            if ctx.run_step == 1:
                response.parts = [*response.parts, ToolCallPart("check", {})]
            return response

    agent = Agent(playing("Sure.", "Checked."), capabilities=[Insist()])
    agent.tool_plain(name="check")(lambda: "fine")
    async with live(from_pydantic_ai(agent)) as server:
        assert [call["output"] for call in calls_of(await say(server, "c", "Go"))] == ["fine"]


async def test_the_apps_usage_is_added_to_and_each_run_reports_its_own():
    total, arrived, both = RunUsage(input_tokens=1000), [], anyio.Event()

    async def stream(*_):
        arrived.append(1)
        if len(arrived) == 2:
            both.set()
        await both.wait()
        yield "Hello."

    agent, used = Agent(FunctionModel(stream_function=stream)), []
    stage = from_pydantic_ai(agent, options=lambda _: {"usage": total})

    async def handler(ctx):
        used.append((await stage(ctx)).usage.input_tokens)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(play, handler)
        tasks.start_soon(play, handler)
    assert used[0] == used[1] > 0
    assert (total.requests, total.input_tokens) == (2, 1000 + sum(used))


async def test_a_file_that_the_framework_cannot_send_is_left_out():
    async def stream(messages, _):
        if "BinaryContent" in str(messages):
            raise NotImplementedError("Audio is not supported.")
        yield "I cannot hear it."

    message = user("Listen")
    message["parts"].append({"type": "file", "mediaType": "audio/ogg", "url": "data:,x"})
    async with live(from_pydantic_ai(Agent(FunctionModel(stream_function=stream)))) as server:
        assert text_of(await say(server, "c", message)) == "I cannot hear it."


def test_something_else_is_refused():
    with pytest.raises(UsageError, match="Expected a pydantic-ai agent, got str"):
        from_pydantic_ai("openai:m")
