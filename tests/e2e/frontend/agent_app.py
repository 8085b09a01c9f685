"""The handler behind the front-end tests. The first word of a message picks what it does.

`gate` holds a run until the test makes a file named after the chat in the working folder.
"""

import json

import anyio

from manywire.composition import Runtime
from manywire.core import Agent, Context, Data, Limits, Model, ModelResponse, client_tool, tool


async def gate(ctx: Context) -> None:
    while not await anyio.Path(ctx.chat_id).exists():
        await anyio.sleep(0.02)


@tool
async def forecast(ctx: Context, city: str) -> str:
    """Look up the weather."""
    ctx.progress("asking")
    await anyio.sleep(0.03)
    return f"sunny in {city}"


@tool(needs_approval=True)
async def wipe(ctx: Context, path: str) -> str:
    """Erase a path."""
    ctx.write(Data("wiped", {"path": path}))
    return "wiped"


@tool(needs_approval=True, editable=True)
async def refund(ctx: Context, euros: int) -> str:
    """Pay money back."""
    return f"{euros} back{ctx.body.get('mark', '')}"


@tool
async def order(ctx: Context) -> str:
    """Order a shirt."""
    return f"size {await ctx.ask('Which size?', int)}"


@client_tool
def locate(precision: str) -> str:
    """Ask the browser where it is."""


class Caller(Model):
    """Makes its calls in the first step and says "All done." in the second, a little at a time."""

    name = provider = "caller"

    def __init__(self, *calls):
        self.calls = calls

    async def generate(self, request, output):
        if request.messages[-1].role != "user":
            await trickle(output.text, "All done.")
            return ModelResponse("stop")
        await trickle(output.reasoning, "Let me see.")
        await trickle(output.text, "On it 🙂")
        for key, (name, arguments) in enumerate(self.calls):
            output.tool_call(key, name)
            await trickle(lambda text, key=key: output.tool_input(key, text), json.dumps(arguments))
        return ModelResponse("tool-calls")


async def trickle(write, text):
    for start in range(0, len(text), 6):
        write(text[start : start + 6])
        await anyio.sleep(0.015)


def agent(*calls, tools=(forecast, wipe, locate)):
    return Agent(Caller(*calls), tools=tools)


async def say(ctx, *pieces):
    """Write one text part. `gate` among the pieces waits there."""
    ctx.write({"type": "text-start", "id": "t"})
    for count, piece in enumerate(pieces):
        if piece is gate:
            await gate(ctx)
        else:
            ctx.write({"type": "text-delta", "id": "t", "delta": piece})
        if count % 16 == 0:
            await anyio.sleep(0.001)
    ctx.write({"type": "text-end", "id": "t"})


def long_answer(shape):
    """20,000 tokens, as ordinary Markdown or as one paragraph."""
    for number in range(20_000):
        is_break = shape == "markdown" and number % 50 == 49
        word = f"**w{number}**" if number % 10 == 3 else f"w{number}"
        yield word + ("\n\n" if is_break else " ")


async def handler(ctx: Context) -> None:
    text = "".join(part.text for part in ctx.messages[-1].parts if hasattr(part, "text"))
    command, _, rest = text.partition(" ")
    if ctx.body.get("fail"):
        raise RuntimeError("secret cause")
    match command:
        case "hold":
            await say(ctx, "one ", "two ", gate, "three ", "four")
        case "status":
            ctx.write_transient(Data("agent-state", {"text": "Reading the files"}))
            await gate(ctx)
            await say(ctx, "read")
        case "rich":
            ctx.write(Data("task", {"title": "Indexing", "done": 0, "total": 2}, id="job"))
            ctx.write(Data("note", {"n": 1}))
            await agent(("forecast", {"city": "Paris"}), ("forecast", {"city": "Tokyo"}))(ctx)
            ctx.write({"type": "source-url", "sourceId": "s", "url": "https://example.com/"})
            ctx.write(Data("task", {"title": "Indexing", "done": 2, "total": 2}, id="job"))
        case "wipe":
            await agent(*[("wipe", {"path": path}) for path in rest.split()])(ctx)
        case "refund":
            clerk = agent(("refund", {"euros": 250}), tools=[refund])
            boss = agent(("ask", {"task": "Refund"}), tools=[clerk.as_tool("ask", "Ask.")])
            await (boss if rest == "delegated" else clerk)(ctx)
        case "order":
            await agent(("order", {}), tools=[tool(order.function, needs_approval=bool(rest))])(ctx)
        case "locate":
            if rest == "later":
                await gate(ctx)
            await agent(("locate", {"precision": "city"}))(ctx)
        case "limited":
            await Agent(Caller(("forecast", {"city": "Oslo"})), tools=[forecast], max_steps=1)(ctx)
        case "fail":
            await say(ctx, "So far")
            raise RuntimeError("secret cause")
        case "long":
            await say(ctx, *long_answer(rest), gate)
        case "flood":
            await say(ctx, "before ")
            for _ in range(10_100):
                ctx.write_transient(Data("tick", 0))
            await say(ctx, "after")
        case "delegate":
            helper = agent(("forecast", {"city": "Oslo"}), tools=[forecast]).as_tool("ask", "Ask.")
            await agent(("ask", {"task": "Look"}), tools=[helper])(ctx)
        case "echo":
            await say(ctx, rest)
        case "type":
            for start in range(0, len(rest), 3):
                if start == 0:
                    ctx.write({"type": "text-start", "id": "t"})
                ctx.write({"type": "text-delta", "id": "t", "delta": rest[start : start + 3]})
                await anyio.sleep(0.015)
        case _:
            await say(ctx, f"Heard {text}, message {len(ctx.messages)}{ctx.body.get('mark', '')}")


runtime = Runtime(
    handler,
    should_answer=lambda send: not send.text.startswith("psst"),
    before_send=lambda send: not send.body.get("banned"),
)
strict = Runtime(handler, on_busy="queue", limits=Limits(request_size=100_000))
