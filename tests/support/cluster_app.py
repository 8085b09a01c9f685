"""The app of the tests that have several processes. The user's message says what it does.

`hold NAME` writes "before ", waits until a file of that name exists, and writes "after". `count`
writes numbers until it is stopped, `big` a megabyte, and `wipe NAME` calls a tool with approval.
"""

import itertools
import os
from pathlib import Path

import anyio

from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.core import Agent, Data, TextDelta, TextEnd, TextStart, tool


def _path(name):
    return Path(os.environ["TEST_FOLDER"], name)


async def _until_exists(name):
    while not _path(name).exists():
        await anyio.sleep(0.02)


@tool(needs_approval=True)
async def wipe(name: str) -> str:
    """Record the call, and wait until a file of that name exists."""
    with _path(f"{name}.calls").open("a") as calls:
        calls.write("called\n")
    await _until_exists(name)
    return "wiped"


def _next_step(request):
    last = request.messages[-1]
    return Call("wipe", {"name": last.text.split()[1]}) if last.role == "user" else "It is gone."


agent = Agent(ScriptedModel(_next_step), tools=[wipe])


async def handler(ctx):
    text = next(message.text for message in reversed(ctx.messages) if message.role == "user")
    order, _, name = text.partition(" ")
    if order in ("hold", "wipe"):
        _path(f"{ctx.chat_id}.owner").write_text(str(os.getpid()))
    if order == "wipe":
        await agent(ctx)
        return
    ctx.write_transient(Data("phase", "first"))
    ctx.write(TextStart("t"))
    match order:
        case "hold":
            ctx.write(TextDelta("t", "before "))
            await _until_exists(name)
            ctx.write_transient(Data("phase", "second"))
            ctx.write(TextDelta("t", "after"))
        case "count":
            for number in itertools.count():
                ctx.write(TextDelta("t", f"{number} "))
                await anyio.sleep(0.01)
        case "big":
            ctx.write(TextDelta("t", "x" * 1_000_000))
        case _:
            ctx.write(TextDelta("t", f"You said: {text}"))
    ctx.write(TextEnd("t"))
