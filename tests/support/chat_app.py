"""What the client's tests talk to. The first word of a message picks what it does."""

import os
import sys
import threading
import time
from typing import Literal

import anyio

from manywire.adapters.models.scripted import Call, Reasoning, ScriptedModel
from manywire.core import (
    Agent,
    Context,
    Data,
    File,
    TextDelta,
    TextEnd,
    TextStart,
    client_tool,
    tool,
)

CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b31m\r\x08\u202e"
LONG_PATH = "/a" * 400 + "\u200b/end"


@tool(needs_approval=True)
def wipe(path: str) -> str:
    """Pretend to erase a path."""
    return f"wiped {path}"


@client_tool
def locate() -> str:
    """Ask the front end where it is."""


@tool
async def order(ctx: Context) -> str:
    """Ask what to order."""
    kinds = str, int, Literal["S", "M", "Any size."], Literal["S", "M", "Any size."], bool
    return " ".join([repr(await ctx.ask(f"Question {n}?", kind)) for n, kind in enumerate(kinds)])


def script(request):
    last = request.messages[-1]
    if last.tool_calls:
        return "; ".join(f"{call.tool_name}: {outcome(call)}" for call in last.tool_calls)
    return {
        "wipe": [Call("wipe", {"path": LONG_PATH})],
        "locate": [Call("locate")],
        "order": [Call("order")],
        "both": [Call("wipe", {"path": "/b"}), Call("locate")],
        "hang": ["so far", anyio.sleep_forever],
        "controls": [Reasoning(CONTROLS), f"a{CONTROLS}z", Call("wipe", {"path": CONTROLS})],
        "fail": ["half", RuntimeError("the cause")],
    }.get(last.text, [Reasoning("Easy."), f"echo {last.text}"])


def outcome(call):
    if call.state == "output-denied":
        return f"denied ({call.approval.reason})"
    return call.error_text or repr(call.output)[-20:]


agent = Agent(ScriptedModel(script), tools=[wipe, locate, order])


def log_once_there(path):
    while not os.path.exists(path):
        time.sleep(0.02)
    print("log late", flush=True)


async def handler(ctx):
    ctx.write_transient(Data("agent-state", {"text": "Pondering"}))
    match ctx.messages[-1].text.split():
        case ["pid"]:
            ctx.write_text(str(os.getpid()))
        case ["body"]:
            ctx.write_text(ctx.body["mood"])
        case ["settings"]:
            ctx.write_text(f"{os.environ['MANYWIRE_MODEL']} {ctx.limits.runs}")
        case ["crash", *how]:
            print("noise\n" * 20_000 + "last words", file=sys.stderr, flush=True)
            if how and os.fork() == 0:
                # It holds the sidecar's pipes until the test closes this FIFO.
                with open(how[0]) as fifo:
                    fifo.read()
            os._exit(3)
        case ["flood", count]:
            for _ in range(int(count)):
                ctx.write(Data("row", "x" * 1000))
                await anyio.lowlevel.checkpoint()
        case ["draw", name]:
            ctx.write(File(b"a drawing", filename=name))
        case ["chatter", folder]:
            ctx.write(TextStart("t"))
            for word in ("one", "two", "three"):
                ctx.write(TextDelta("t", f"{word} "))
                print("log", word, flush=True)
                await anyio.sleep(0.05)
            threading.Thread(target=log_once_there, args=[f"{folder}/late"], daemon=True).start()
        case ["duet"]:
            for chunk in (
                *(TextStart("a"), TextStart("b"), TextDelta("a", "one \ud83d")),
                *(TextDelta("b", "three "), Data("mark", 1), TextDelta("a", "\ude00 two")),
                *(TextDelta("b", "four"), TextEnd("b"), TextEnd("a")),
            ):
                ctx.write(chunk)
                await anyio.sleep(0.01)
        case ["controls"] if not ctx.is_continuation:
            print(CONTROLS, flush=True)
            ctx.write_transient(Data("agent-state", {"text": CONTROLS}))
            ctx.write({"type": f"data-{CONTROLS}", "data": CONTROLS})
            await agent(ctx)
        case _:
            await agent(ctx)
