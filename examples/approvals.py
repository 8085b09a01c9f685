"""An agent that asks before a large refund. It needs no key or network.

    manywire serve examples.approvals:handler    # then send "Refund 250"
    python examples/approvals.py                 # the same, with no server

The handler runs again from the top once the user has decided. The triage agent then returns what
it said before, and its data is not doubled.
"""

import re

import anyio

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Context, Data, ModelRequest, RecordingWriter, run_handler, tool


@tool(needs_approval=lambda ctx, arguments: arguments["euros"] > 50)
async def refund(euros: int) -> str:
    """Pay money back to the customer.

    Args:
        euros: How much.
    """
    return f"Refunded {euros} euros."


def clerk_script(request: ModelRequest):
    """Stand in for a model. `load_model("openai:NAME")` gives a real one."""
    if calls := request.messages[-1].tool_calls:
        return calls[0].output if calls[0].state == "output-available" else "I paid nothing."
    amount = re.search(r"\d{1,9}", request.messages[-1].text)
    return Call("refund", {"euros": int(amount[0]) if amount else 250})


triage = Agent(ScriptedModel(lambda request: "This is for the refunds desk."))
clerk = Agent(ScriptedModel(clerk_script), tools=[refund])


async def handler(ctx: Context) -> None:
    ctx.write(Data("ticket", {"desk": "refunds"}))
    await triage(ctx)
    await clerk(ctx, ctx.messages[-1].text)


async def main() -> None:
    paused = await run_handler(handler, RecordingWriter(), "Refund 250")
    print("Waiting for approval:", paused.message.tool_calls[0].input)
    result = await run_handler(handler, RecordingWriter(), paused.answer(refund=True))
    print(result.message.text)


if __name__ == "__main__":
    anyio.run(main)
