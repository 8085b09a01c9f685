"""What a sub-agent or a tool asks of the user, and inputs that an approver changes."""

from typing import Literal, TypedDict

import pytest

from manywire.adapters.models import Call
from manywire.core import Context, Message, UsageError, client_tool, tool
from support.crashes import stateless
from support.runs import play

pytestmark = pytest.mark.anyio


@pytest.fixture
def pay(paid):
    @tool(needs_approval=True, editable=True)
    async def pay(euros: int):
        paid.append(euros)
        return f"paid {euros}"

    return pay


@client_tool
def locate(): ...


PAY = Call("pay", {"euros": 500})


def above(child, depth=1):
    for _ in range(depth):
        child = stateless(
            Call("helper", {"task": "x"}), "Done.", tools=[child.as_tool("helper", "")]
        )
    return child


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("approved", [True, False])
async def test_a_sub_agent_waits_for_approvals_and_client_tools(pay, paid, approved, depth):
    child = stateless(PAY, Call("locate"), "Finished.", tools=[pay, locate])
    result, _ = await play(agent := above(child, depth))
    assert (result.outcome, result.message.tool_calls[-1].input) == ("paused", {"euros": 500})
    result, _ = await play(agent, result.answer(pay=approved))
    result, _ = await play(agent, result.answer(locate="Oslo"))
    _, decided, located = result.message.tool_calls
    assert (result.message.text, paid, len(child.requests)) == ("Done.", [500] * approved, 3)
    assert decided.state == ("output-available" if approved else "output-denied")
    assert located.output == child.requests[-1].messages[-1].tool_calls[0].output == "Oslo"
    await play(agent, [*result.messages, Message.user("More")])
    seen = [call for message in agent.requests[-1].messages for call in message.tool_calls]
    assert [call.tool_name for call in seen] == ["helper"]


async def test_a_sub_agent_and_its_parent_may_wait_in_one_step(pay, paid):
    helper = stateless(PAY, "Paid.", tools=[pay]).as_tool("helper", "Helps.")
    calls = [Call("helper", {"task": "x"}), Call("locate")]
    result, _ = await play(agent := stateless(calls, "Done.", tools=[helper, locate]))
    result, _ = await play(agent, result.answer(pay=True, locate="Oslo"))
    told = [call.output for call in agent.requests[-1].messages[-1].tool_calls]
    assert (result.message.text, told, paid) == ("Done.", ["Paid.", "Oslo"], [500])


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize(("euros", "runs"), [(50, [50]), ("many", [])])
async def test_a_changed_input_is_validated_run_and_shown(pay, paid, depth, euros, runs):
    child = stateless(PAY, "Paid.", tools=[pay])
    paused, _ = await play(agent := above(child, depth))
    result, _ = await play(agent, paused.answer(pay={"euros": euros}))
    for call in (result.message.tool_calls[-1], child.requests[-1].messages[-1].tool_calls[0]):
        assert (call.input, paid) == ({"euros": euros}, runs)
        assert call.output == "paid 50" if runs else "Invalid input" in call.error_text


async def test_only_an_editable_approval_can_be_changed():
    with pytest.raises(UsageError, match="needs_approval"):
        tool(lambda: None, name="pay", editable=True)
    strict = tool(lambda euros=0: None, name="pay", needs_approval=True)
    paused, _ = await play(stateless(PAY, tools=[strict]))
    with pytest.raises(UsageError, match="not editable"):
        paused.answer(pay={"euros": 1})


@pytest.mark.parametrize("depth", [0, 1])
async def test_a_tool_asks_and_runs_again_from_its_top(depth):
    @tool(needs_approval=True)
    async def order(ctx: Context):
        trail.append("top")
        await ctx.once("reserve", lambda: trail.append("reserved"))
        return [await ctx.ask("Size?", Literal["S", "L"]), await ctx.ask("How many?", int)]

    trail, child = [], stateless(Call("order"), "Ordered.", tools=[order])
    result, _ = await play(agent := above(child, depth))
    result, _ = await play(agent, result.answer(order=True))
    schema = {"enum": ["S", "L"], "type": "string"}
    assert result.message.tool_calls[-1].input == {"question": "Size?", "responseSchema": schema}
    for answer in ("L", 2):
        result, _ = await play(agent, result.answer(ask_user=answer))
    assert (result.outcome, trail) == ("completed", ["top", "reserved", "top", "top"])
    assert [call.output for call in child.requests[-1].messages[-1].tool_calls] == [["L", 2]]


async def test_an_answer_that_does_not_fit_goes_back_to_the_model():
    async def order(ctx: Context):
        return await ctx.ask("How many?", int)

    paused, _ = await play(agent := stateless(Call("order"), "Oh.", tools=[order]))
    result, _ = await play(agent, paused.answer(ask_user="lots"))
    assert "does not fit" in result.message.tool_calls[0].error_text
    assert isinstance((await play(order))[0].error, UsageError)


async def test_a_question_takes_a_typed_dict_as_a_tools_parameter_does():
    class Address(TypedDict):
        city: str

    @tool
    async def ship(ctx: Context):
        return await ctx.ask("Where to?", Address)

    paused, _ = await play(agent := stateless(Call("ship"), "Shipped.", tools=[ship]))
    assert paused.outcome == "paused"
    result, _ = await play(agent, paused.answer(ask_user={"city": "Oslo"}))
    assert result.message.tool_calls[0].output == {"city": "Oslo"}
