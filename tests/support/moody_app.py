"""An app for subprocesses, which misbehaves as each message's first word asks."""

import asyncio
import os
import subprocess
import sys
import time

import anyio

from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.core import Agent, Data, TextDelta, TextEnd, TextStart, tool

print("printed at import: 你好 🌍", flush=True)


@tool
def noise() -> str:
    """Write to standard output in every way."""
    print("printed by a tool")
    os.write(1, b"written to descriptor 1\n")
    subprocess.run([sys.executable, "-S", "-c", "print('printed by a child')"], check=True)
    return "done"


@tool
def eavesdrop() -> str:
    """Give what a child reads from the standard input that it inherits."""
    reader = [sys.executable, "-S", "-c", "import sys; print(repr(sys.stdin.read()))"]
    return subprocess.run(reader, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


async def stuck(ctx, how):
    def block():
        ctx.write_transient(Data("stuck", how))
        time.sleep(600)

    match how:
        case "tool":
            await call(ctx, tool(lambda: block(), name="block", description="Never returns."))
        case "executor":
            await asyncio.to_thread(block)
        case "shield":
            ctx.write_transient(Data("stuck", how))
            with anyio.CancelScope(shield=True):
                await anyio.sleep_forever()
        case "loop":
            await anyio.sleep(0.5)  # Longer than the journal takes.
            ctx.write_transient(Data("stuck", how))
            await anyio.sleep(0.1)
            print("the loop is stuck", flush=True)
            time.sleep(600)


async def call(ctx, chosen):
    await Agent(ScriptedModel([Call(chosen.name), "called"]), tools=[chosen])(ctx)


async def handler(ctx):
    text = ctx.messages[-1].text
    if runs := os.environ.get("RUNS_FILE"):
        with open(runs, "a") as file:
            print(ctx.messages[-1].id, file=file)
    ctx.write(TextStart("t"))
    ctx.write(TextDelta("t", "re: "))
    match text.split(" ", 1):
        case ["noise"]:
            await call(ctx, noise)
        case ["eavesdrop"]:
            await call(ctx, eavesdrop)
        case ["stuck", how]:
            await stuck(ctx, how)
        case ["sleep", seconds]:
            await anyio.sleep(float(seconds))
        case ["count", count]:
            for number in range(int(count)):
                await anyio.sleep(0.01)
                ctx.write(TextDelta("t", f"{number} "))
        case ["flood"]:
            for _ in range(100):
                ctx.write(TextDelta("t", "x" * 100_000))
                await anyio.sleep(0.001)
        case ["fail", _]:
            raise RuntimeError("a planned failure")
    ctx.write(TextDelta("t", text))
    ctx.write(TextEnd("t"))
