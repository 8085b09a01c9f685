"""Handlers for the stock clients, picked by the user's text. They keep no state between runs."""

import os

import anyio

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import Abort, Agent, Context, Data, ModelError, client_tool, has_tool_call, tool


def log(line):
    with open(os.environ["LEDGER"], "a") as ledger:
        print(line, file=ledger)


@tool
async def add(ctx: Context, a: int, b: int):
    ctx.progress("adding")
    await anyio.sleep(0)
    ctx.write(Data("sum", a + b))
    return a + b


@tool(needs_approval=True)
async def wipe(path: str):
    log(f"wiped {path}")
    return "gone"


@tool(needs_approval=lambda ctx, arguments: arguments["euros"] > 50)
def pay(euros: int):
    log(f"paid {euros}")


@client_tool
def locate(): ...


def agent(name, *steps, **options):
    def script(request):
        log(f"{name} is called")
        own = [m for m in request.messages if m.text.startswith(name) and m.tool_calls]
        step = steps[min(len(own), len(steps) - 1)]
        return [f"{name} says: ", *step] if isinstance(step, list) else step

    return Agent(ScriptedModel(script), tools=[add, wipe, pay, locate], name=name, **options)


ADD, WIPE, LOCATE = (
    Call("add", {"a": 1, "b": 2}, id="0"),
    Call("wipe", {"path": "/a"}),
    Call("locate"),
)
PAY = [Call("pay", {"euros": 5}), Call("pay", {"euros": 500})]


async def merged(ctx):
    ctx.write_transient(Data("state", "merging"))
    ctx.merge(
        agent("ann", [Reasoning("Let me think."), ADD, Call("add", "{oops")], "It is 3. " * 9)
    )
    ctx.merge(agent("bob", ["a longer line of words", ADD], [ADD, Call("missing")], "Also 3."))


async def stages(ctx):
    ctx.write(Data("run-init", {}))
    ctx.write_text("Starting.")
    plan = await agent("planner", "The plan.")(ctx)
    ctx.write(Data("plan", plan.text))
    await agent("cleaner", [WIPE], "Cleaned.")(ctx)
    await agent("payer", PAY[1:], "Paid.")(ctx)


async def merged_pauses(ctx):
    ctx.merge(agent("cleaner", [WIPE], "Cleaned."))
    ctx.merge(agent("payer", [ADD], PAY[1:], "Paid."))
    ctx.merge(agent("finder", [LOCATE], "Found."))
    ctx.merge(agent("adder", [ADD], [ADD], [ADD], "Added."))


async def aborts(ctx):
    await agent("ann", [LOCATE, ADD], max_steps=1)(ctx)
    ctx.write(Abort())


async def aborts_beside_a_pause(ctx):
    await ctx.drain(agent("ann", [ADD], max_steps=1))
    try:
        await agent("bob", [LOCATE, WIPE])(ctx)
    finally:
        ctx.write(Abort())


async def forgets_the_pause(ctx):
    if not ctx.is_continuation:
        await agent("ann", [LOCATE])(ctx)


async def keeps_text_open(ctx):
    ctx.write({"type": "text-start", "id": "0"})
    await agent("ann", [WIPE], [LOCATE], "Found.")(ctx)


HANDLERS = {
    "open text": keeps_text_open,
    "plain": agent("ann", [ADD], "It is 3."),
    "merged": merged,
    "wipe": agent("ann", [WIPE], "Done."),
    "pay": agent("ann", PAY, "Done."),
    "locate": agent("ann", [LOCATE], "Found."),
    "locate thrice": agent("ann", [LOCATE] * 3, "Found."),
    "stages": stages,
    "merged pauses": merged_pauses,
    "a step cap": agent("ann", [ADD], max_steps=2),
    "a step cap on client tools": agent("ann", [LOCATE], max_steps=2),
    "a stop condition": agent("ann", [LOCATE], stop_when=has_tool_call("locate")),
    "an empty reply": agent("ann", [LOCATE], ""),
    "a failure": agent("ann", [LOCATE], ModelError("down")),
    "invalid input": agent("ann", [Call("locate", "{oops")], max_steps=1),
    "an abort": aborts,
    "an abort beside a pause": aborts_beside_a_pause,
    "a forgotten pause": forgets_the_pause,
    "a stop condition after approval": agent("ann", [WIPE], max_steps=1),
    "a hang": agent("ann", [LOCATE], [ADD, " waiting", anyio.sleep_forever]),
}


async def handler(ctx):
    await HANDLERS[ctx.messages[-1].text](ctx)
