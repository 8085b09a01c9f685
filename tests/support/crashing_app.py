"""An app that kills its own process just before or after one of its commits.

`CRASH_AT` counts those moments from 1. The run has a `once`, parallel tools, a sub-agent with a
tool of its own, and an approval. Every side effect is a line in `effects` in `TEST_FOLDER`.
"""

import itertools
import os
import signal
from pathlib import Path

from manywire.adapters.models import Call, ScriptedModel
from manywire.adapters.stores import SQLiteStore
from manywire.composition import Runtime
from manywire.core import Agent, Data, durable, tool


def record(effect):
    with Path(os.environ["TEST_FOLDER"], "effects").open("a") as file:
        print(effect, file=file)
    return f"{effect} done"


@tool(idempotent=True)
async def look() -> str:
    """Look."""
    return record("look")


@tool
async def reserve() -> str:
    """Reserve."""
    return record("reserve")


@tool
async def notify() -> str:
    """Notify."""
    return record("notify")


@tool(needs_approval=True)
async def pay() -> str:
    """Pay."""
    return record("pay")


def playing(*steps):
    return ScriptedModel(lambda request: steps[sum(bool(m.tool_calls) for m in request.messages)])


helper = Agent(playing(Call("notify"), "Notified."), tools=[notify])
agent = Agent(
    playing(
        ["First I look.", Call("look"), Call("reserve")],
        Call("helper", {"task": "Tell them."}),
        ["Now the payment.", Call("pay")],
        "All done.",
    ),
    tools=[look, reserve, pay, helper.as_tool("helper", "Helps.")],
)


@durable
async def handler(ctx):
    ctx.write_text("Working.")
    order = await ctx.once("order", lambda: record("order"), idempotent=True)
    ctx.write(Data("order", order))
    await agent(ctx)
    ctx.write_text("Bye.")


def on_finish(result):
    record(f"finish:{result.outcome}")


class CrashingStore(SQLiteStore):
    moments = itertools.count(1)

    async def _around(self, commit):
        self._pass_a_moment()
        result = await commit
        self._pass_a_moment()
        return result

    def _pass_a_moment(self):
        if next(self.moments) == int(os.environ["CRASH_AT"]):
            os.kill(os.getpid(), signal.SIGKILL)

    async def commit(self, change):
        return await self._around(super().commit(change))

    async def checkpoint(self, *arguments):
        return await self._around(super().checkpoint(*arguments))

    async def finish(self, *arguments):
        return await self._around(super().finish(*arguments))


if "CRASH_AT" in os.environ:
    store = CrashingStore(Path(os.environ["TEST_FOLDER"], "chats.db"))
    runtime = Runtime(handler, store=store, on_finish=on_finish)
