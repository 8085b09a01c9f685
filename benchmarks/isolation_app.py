"""The server of `isolation.py`: default limits, SQLite, and a user for each bearer token.

`GET /stall` gives the longest turn of the event loop since it was last asked.
"""

import sys

import anyio
from starlette.responses import JSONResponse

from benchmarks import tokens
from benchmarks.app import handler as agent
from benchmarks.stalls import Stalls
from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.composition import Runtime, process
from manywire.composition.server import Server
from manywire.core import Agent, Context, Data, TextDelta, TextStart, User, client_tool


async def grow_log(ctx: Context) -> str:
    """Report a growing log as progress."""
    for number in range(5000):
        ctx.progress("a line" * number)
        await anyio.sleep(0)
    return "done"


@client_tool
def fetch() -> str:
    """Fetch a page in the client."""


async def handler(ctx):
    match ctx.body.get("do"):
        case "pace":
            ctx.write(TextStart("t"))
            while True:
                ctx.write(TextDelta("t", tokens.stamp().decode()))
                await anyio.sleep(0.02)
        case "write":
            ctx.write(TextStart("t"))
            for _ in range(ctx.body["size"] // 10_000):
                ctx.write(TextDelta("t", "x" * 10_000))
                await anyio.sleep(0)
        case "rewrite":
            for number in range(5000):
                ctx.write(Data("document", "a line" * number, id="d"))
                await anyio.sleep(0)
        case "progress":
            await Agent(ScriptedModel([Call("grow_log"), "done"]), tools=[grow_log])(ctx)
        case "ask":
            await Agent(
                ScriptedModel(lambda _: "ok" if ctx.is_continuation else Call("fetch")),
                tools=[fetch],
            )(ctx)
        case "hold":
            await anyio.sleep_forever()
        case "model":
            await agent(ctx)
        case _:
            ctx.write_text("ok")


async def main(port):
    runtime, stalls = Runtime(handler), Stalls()
    chat = runtime.asgi(
        auth=lambda credentials: credentials.token and User(credentials.token),
        dialects=["ai-sdk", "ag-ui", "chat-completions"],
    )

    async def app(scope, receive, send):
        if scope["path"] != "/stall":
            return await chat(scope, receive, send)
        return await JSONResponse(stalls.take())(scope, receive, send)

    async with runtime:
        process.settle()
        stalls.start()
        await Server(app, runtime, port=port, lifespan="off", log_level="critical").serve()


if __name__ == "__main__":
    process.run(lambda: main(int(sys.argv[1])))
