"""The server of `isolation.py`: default limits, SQLite, and a user for each bearer token.

`GET /stall` gives the most CPU time that the event loop has spent in one turn, and in which
function. Unlike a pause at the client, that figure holds on a busy machine.
"""

import collections
import signal
import sys
import time

import anyio
from starlette.responses import JSONResponse

from benchmarks import tokens
from benchmarks.app import handler as agent
from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.composition import Runtime, process
from manywire.composition.server import Server
from manywire.core import Agent, Context, Data, TextDelta, TextStart, User


async def grow_log(ctx: Context) -> str:
    """Report a growing log as progress."""
    for number in range(5000):
        ctx.progress("a line" * number)
        await anyio.sleep(0)
    return "done"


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
        case "hold":
            await anyio.sleep_forever()
        case "model":
            await agent(ctx)
        case _:
            ctx.write_text("ok")


class Stalls:
    def __init__(self):
        self.longest = {"ms": 0, "where": ""}
        self._samples = collections.Counter()
        self._sampled_at = time.thread_time()

    def sample(self, _, frame):
        """Credit the time since the last sample to the innermost of manywire's functions."""
        now = time.thread_time()
        while frame and not _is_of_interest(frame.f_globals.get("__name__", "")):
            frame = frame.f_back
        module = frame.f_globals["__name__"].removeprefix("manywire.") if frame else "other"
        self._samples[f"{module}:{frame.f_code.co_name if frame else ''}"] += now - self._sampled_at
        self._sampled_at = now

    async def watch(self):
        signal.signal(signal.SIGPROF, self.sample)
        signal.setitimer(signal.ITIMER_PROF, 0.005, 0.005)
        while True:
            self._samples.clear()
            before = time.thread_time()
            await anyio.sleep(0.001)
            if (stall := (time.thread_time() - before) * 1000) > self.longest["ms"]:
                top = self._samples.most_common(3)
                where = ", ".join(f"{name} {seconds * 1000:.0f}" for name, seconds in top)
                self.longest = {"ms": stall, "where": where}


def _is_of_interest(module):
    return module.startswith("manywire.") and not module.endswith((".codec", ".records"))


async def main(port):
    runtime, stalls = Runtime(handler), Stalls()
    chat = runtime.asgi(auth=lambda credentials: credentials.token and User(credentials.token))

    async def app(scope, receive, send):
        if scope["path"] != "/stall":
            return await chat(scope, receive, send)
        longest, stalls.longest = stalls.longest, {"ms": 0, "where": ""}
        return await JSONResponse(longest)(scope, receive, send)

    async with runtime, anyio.create_task_group() as tasks:
        process.settle()
        tasks.start_soon(stalls.watch)
        await Server(app, runtime, port=port, lifespan="off", log_level="critical").serve()


if __name__ == "__main__":
    process.run(lambda: main(int(sys.argv[1])))
