"""Sub-agents and tools that ask the user, for the stock clients. The user's text picks one."""

from manywire.adapters.models import Call
from manywire.core import Context
from support.crashes import stateless
from support.stock_app import LOCATE, WIPE, locate, wipe

HELP = Call("helper", {"task": "Clean up"})
helper = stateless(WIPE, LOCATE, "Cleaned.", tools=[wipe, locate]).as_tool("helper", "Helps.")


async def order(ctx: Context):
    return await ctx.ask("Which colour?")


HANDLERS = {
    "sub-agent": stateless(HELP, "Done.", tools=[helper]),
    "two sub-agents": stateless([HELP, HELP], "Done.", tools=[helper]),
    "beside its parent": stateless([HELP, WIPE], "Done.", tools=[helper, wipe]),
    "question": stateless(Call("order"), "Done.", tools=[order]),
    "beside a client tool": stateless([Call("order"), LOCATE], "Done.", tools=[order, locate]),
}


async def handler(ctx):
    await HANDLERS[ctx.messages[-1].text](ctx)
