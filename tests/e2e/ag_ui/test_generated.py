"""Any run passes the client's verifier, and leaves it with the messages that a snapshot gives."""

import random

import anyio
import pytest

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import Agent, Context, Data, File, ModelError, PublicError, ToolError, tool
from support.generated import WORDS, Generator, any_value
from support.servers import live

pytestmark = pytest.mark.anyio


async def test_any_stream_of_chunks(clients, client, assert_as_stored):
    async def handler(ctx):
        rng = random.Random(ctx.chat_id)
        for chunk in Generator(ctx.chat_id).stream(rng.randrange(80)):
            ctx.write(chunk)
            if rng.random() < 0.3:
                await anyio.sleep(0)
        if rng.random() < 0.2:
            raise PublicError("It failed.")

    async with live(handler) as ann:
        for seed in range(60):
            thread = await clients.thread(chat := f"{client}-{seed}", ann, client)
            await (await thread.start("Go")).settle()
            assert thread.events[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR"), thread.errors
            assert thread.errors in ([], [thread.events[-1].get("message")]), seed
            assert thread.warnings == [], seed
            await assert_as_stored(thread, ann, chat)


def random_agent(rng, depth=0):
    async def plain(ctx: Context):
        ctx.write(Data("note", any_value(rng), id=rng.choice([None, "1", "2"])))
        await anyio.sleep(0)
        return rng.choice([any_value(rng), File(b"data", "text/plain")])

    async def broken():
        raise ToolError("It broke.")

    async def asking(ctx: Context):
        return await ctx.ask("How many?", int)

    tools = [plain, broken, asking, tool(plain, name="guarded", needs_approval=True)]
    calls = [Call(name) for name in ("plain", "broken", "asking", "guarded", "page", "missing")]
    calls.append(Call("plain", '{"cut'))
    if depth < 2:
        tools.append(random_agent(rng, depth + 1).as_tool("helper", "Helps."))
        calls += [Call("helper", {"task": "Help"})] * 3

    def step(_):
        text = "".join(rng.choices(WORDS, k=3))
        items = rng.sample([text, Reasoning(text), "and more"], rng.randrange(3))
        if rng.random() < 0.05:
            return [*items, ModelError("It is down.")]
        return items + (rng.choices(calls, k=rng.randrange(1, 3)) if rng.random() < 0.5 else ["."])

    return Agent(ScriptedModel(step), tools=tools, max_steps=4, name=f"agent-{depth}")


def reply_to(interrupt, rng):
    payload = 3 if interrupt["reason"] == "input_required" else {"approved": rng.random() < 0.7}
    status = "cancelled" if rng.random() < 0.1 else "resolved"
    return {"interruptId": interrupt["id"], "status": status, "payload": payload}


async def test_any_chat_with_an_agent(clients, client, assert_as_stored):
    rng = random.Random()
    async with live(random_agent(rng)) as ann:
        for seed in range(15):
            rng.seed(chat := f"{client}-{seed}")
            thread = await clients.thread(chat, ann, client, tools={"page": {"result": "ok"}})
            for _ in range(5):
                resume = [reply_to(interrupt, rng) for interrupt in thread.interrupts]
                added = [] if resume and rng.random() < 0.8 else ["Go"]
                await (await thread.start(*added, resume=resume)).settle()
                assert thread.errors in ([], [thread.events[-1].get("message")]), seed
                assert thread.warnings == [], seed
                if thread.events[-1]["type"] == "RUN_ERROR":
                    break  # The client then keeps its interrupts.
                if thread.interrupts and thread.calls.count(("page", {}, "ok")):
                    continue  # CopilotKit may hold a result that it sends with its resume.
                await assert_as_stored(thread, ann, chat)
