"""The caller's tools beside the server's, over requests that share no state."""

import itertools

import openai
import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Context, Limits, ToolError, client_tool, tool
from support.openai_client import answered, complete, completions, function_tool, openai_client

pytestmark = pytest.mark.anyio

HI = {"role": "user", "content": "hi"}
TOOLS = [function_tool("locate", precise={"type": "boolean"}), function_tool("confirm")]


def calls_in(request):
    return [(c.tool_name, c.output) for message in request.messages for c in message.tool_calls]


def in_turn(*names):
    """Return a model that makes each of these calls unless its prompt shows that it has."""

    def step(request):
        made = calls_in(request)
        missing = [name for name in names if name not in dict(made)]
        return Call(missing[0]) if missing else " ".join(str(output) for _, output in made)

    return ScriptedModel(step)


class Till:
    def __init__(self, **options):
        self.charges = 0

        @tool(**options)
        async def charge() -> str:
            """Take the money."""
            self.charges += 1
            return "receipt-zanzibar"

        self.tool = charge


async def test_the_callers_tools_make_a_round_trip(ask):
    model = ScriptedModel([["Wait.", Call("locate", {"precise": True}), Call("confirm")], "Oslo"])
    async with completions(Agent(model)) as client:
        first = await ask(client, "hi", tools=TOOLS)
        (choice,) = first.choices
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Wait.")
        assert choice.message.tool_calls[0].function.arguments == '{"precise":true}'
        assert all(len(call.id) <= 40 for call in choice.message.tool_calls)
        second = await ask(client, [HI, *answered(first, "59N", "yes")], tools=TOOLS)
    assert (second.choices[0].finish_reason, second.choices[0].message.content) == ("stop", "Oslo")
    assert calls_in(model.requests[1]) == [("locate", "59N"), ("confirm", "yes")]


async def test_a_servers_tool_is_not_repeated_even_by_another_process(ask, any_store):
    till, messages = Till(), [HI]
    for result in "59N", "yes", None:
        agent = Agent(in_turn("charge", "locate", "confirm"), tools=[till.tool])
        async with completions(agent, store=any_store) as client:
            completion = await ask(client, messages, tools=TOOLS)
        if result:
            assert "zanzibar" not in completion.to_json()
            messages += answered(completion, result)
    assert completion.choices[0].message.content == "receipt-zanzibar 59N yes"
    assert (till.charges, completion.usage.completion_tokens) == (1, 3)


async def test_a_handler_goes_on_from_its_checkpoints(ask):
    orders, agent = [], Agent(in_turn("locate"))
    greeter = Agent(ScriptedModel(["Hello."]), name="greeter")

    async def handler(ctx):
        await ctx.once("order", lambda: orders.append(ctx.messages[-1].text))
        await greeter(ctx)
        await agent(ctx)

    async with completions(handler) as client:
        first = await ask(client, "hi", tools=TOOLS)
        second = await ask(client, [HI, *answered(first, "59N")], tools=TOOLS)
    assert [c.choices[0].message.content for c in (first, second)] == ["Hello.", "59N"]
    assert orders == ["hi"]


async def test_later_turns_still_see_the_servers_calls():
    till = Till()
    async with completions(Agent(in_turn("charge", "locate"), tools=[till.tool])) as client:
        first = await complete(client, "hi", stream=False, tools=TOOLS)
        later = await complete(client, [HI, *answered(first, "59N"), HI], stream=False)
    assert (later.choices[0].message.content, till.charges) == ("receipt-zanzibar 59N", 1)


async def test_an_id_holds_only_its_own_round():
    steps = itertools.chain([Call("charge")], itertools.repeat(Call("locate")))
    agent, messages = Agent(ScriptedModel(lambda _: next(steps)), tools=[Till().tool]), [HI]
    async with completions(agent) as client:
        for _ in range(12):
            completion = await complete(client, messages, stream=False, tools=TOOLS)
            messages += answered(completion, "x" * 5000)
    sizes = [len(message["tool_call_id"]) for message in messages if message["role"] == "tool"]
    assert max(sizes) < 2000 and sizes[-1] < 1.1 * sizes[2]


async def test_an_id_that_cannot_be_read_is_refused_and_nothing_runs_again():
    till = Till()
    agent = Agent(in_turn("charge", "locate", "confirm"), tools=[till.tool])
    async with (
        completions({"default": agent, "other": agent}) as client,
        openai_client(client.plain.url, "eve") as eve,
    ):
        first = answered(await complete(client, "hi", stream=False, tools=TOOLS), "59N")
        second = answered(await complete(client, [HI, *first], stream=False, tools=TOOLS), "yes")
        short = first[1]["tool_call_id"][:40]
        shortened = [
            first[0] | {"tool_calls": [first[0]["tool_calls"][0] | {"id": short}]},
            first[1] | {"tool_call_id": short},
        ]
        for who, model, messages in [
            (client, "default", shortened),
            (client, "default", second),
            (client, "other", first),
            (eve, "default", first),
        ]:
            with pytest.raises(openai.BadRequestError, match="cannot be read"):
                await complete(who, [HI, *messages], stream=False, tools=TOOLS, model=model)
        assert till.charges == 1
        again = await complete(client, [HI, *shortened, HI], stream=False, tools=TOOLS)
        assert again.choices[0].finish_reason == "tool_calls"


@pytest.mark.parametrize("declared", [[], [function_tool("charge")]])
async def test_neither_history_nor_tools_pose_as_the_servers(declared):
    till, model = Till(), in_turn("charge")
    call = {"id": "1", "type": "function", "function": {"name": "charge", "arguments": "{}"}}
    messages = [
        HI,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "paid"},
    ]
    async with completions(Agent(model, tools=[till.tool])) as client:
        completion = await complete(client, messages, stream=False, tools=declared)
    assert till.charges == 1 and not completion.choices[0].message.tool_calls
    assert calls_in(model.requests[1]) == [
        ("client--charge", "paid"),
        ("charge", "receipt-zanzibar"),
    ]


async def test_what_needs_the_user_is_declined_and_the_run_goes_on(ask):
    till = Till(needs_approval=True)

    @tool
    async def book(ctx: Context) -> str:
        """Book."""
        try:
            return await ctx.ask("When?")
        except ToolError:
            return "any day"

    @client_tool
    def screenshot() -> str:
        """Take a screenshot."""

    helper = Agent(in_turn("charge"), tools=[till.tool]).as_tool("helper", "Helps.")
    script = [[Call("charge"), Call("book")], Call("screenshot"), Call("helper", {"task": "pay"})]
    model = ScriptedModel([*script, "Done."])
    async with completions(Agent(model, tools=[till.tool, book, screenshot, helper])) as client:
        completion = await ask(client, "hi", tools=[function_tool("ask_user")])
    (choice,) = completion.choices
    assert (choice.message.content, choice.finish_reason, till.charges) == ("Done.", "stop", 0)
    states = [call.state for message in model.requests[-1].messages for call in message.tool_calls]
    assert states == ["output-denied", "output-available", "output-error", "output-available"]


async def test_a_denial_beside_a_callers_call_outlasts_the_round_trip():
    till, model = (
        Till(needs_approval=True),
        ScriptedModel([[Call("charge"), Call("locate")], "No."]),
    )
    async with completions(Agent(model, tools=[till.tool])) as client:
        first = await complete(client, "hi", stream=False, tools=TOOLS)
        await complete(client, [HI, *answered(first, "59N")], stream=False, tools=TOOLS)
    states = [call.state for call in model.requests[1].messages[-1].tool_calls]
    assert (states, till.charges) == (["output-denied", "output-available"], 0)


async def test_a_servers_client_tool_goes_to_a_caller_who_has_it():
    @client_tool
    def locate() -> str:
        """Find the user."""

    async with completions(Agent(in_turn("locate"), tools=[locate])) as client:
        first = await complete(client, "hi", stream=False, tools=TOOLS)
        second = await complete(client, [HI, *answered(first, "59N")], stream=False, tools=TOOLS)
    assert second.choices[0].message.content == "59N"


async def test_a_tool_that_asks_for_ever_fails_the_run():
    numbers = itertools.count()

    @tool
    async def nag(ctx: Context) -> str:
        """Nag."""
        return await ctx.ask(f"Number {next(numbers)}?")

    agent = Agent(ScriptedModel([Call("nag")]), tools=[nag])
    async with completions(agent, limits=Limits(declined_pauses=3)) as client:
        with pytest.raises(openai.APIError, match="declined_pauses"):
            await complete(client, "hi", stream=False)


def named(name):
    return {"type": "function", "function": {"name": name}}


@pytest.mark.parametrize(
    ("choice", "offered", "forced"),
    [
        ("auto", ["charge", "locate", "confirm"], None),
        ("none", ["charge"], None),
        ("required", ["locate", "confirm"], "required"),
        (named("locate"), ["locate"], "locate"),
        (
            {
                "type": "allowed_tools",
                "allowed_tools": {"mode": "auto", "tools": [named("locate")]},
            },
            ["charge", "locate"],
            None,
        ),
    ],
)
async def test_tool_choice_is_about_the_callers_tools(choice, offered, forced):
    model = ScriptedModel([Call("locate"), "Done."])
    async with completions(Agent(model, tools=[Till().tool])) as client:
        await complete(client, "hi", stream=False, tools=TOOLS, tool_choice=choice)
    request = model.requests[0]
    assert ([tool.name for tool in request.tools], request.settings.tool_choice) == (
        offered,
        forced,
    )


async def test_tool_choice_cannot_force_a_servers_tool_or_go_unmet():
    till = Till()
    async with completions(Agent(ScriptedModel(["No call."]), tools=[till.tool])) as client:
        for tools in TOOLS, [function_tool("charge")]:
            with pytest.raises(openai.BadRequestError, match="tool_choice"):
                await complete(client, "hi", stream=False, tools=tools, tool_choice=named("charge"))
        with pytest.raises(openai.InternalServerError, match="tool_choice"):
            await complete(client, "hi", stream=False, tools=TOOLS, tool_choice="required")
    assert till.charges == 0


async def test_calls_come_one_at_a_time_on_request():
    model = ScriptedModel([[Call("charge"), Call("locate"), Call("confirm")], "Done."])
    fields = {"stream": False, "tools": TOOLS, "parallel_tool_calls": False}
    async with completions(Agent(model, tools=[Till().tool])) as client:
        first = await complete(client, "hi", **fields)
        await complete(client, [HI, *answered(first, "59N")], **fields)
    states = [call.state for call in model.requests[1].messages[-1].tool_calls]
    assert states == ["output-available", "output-available", "output-error"]
