"""The rows on answers, and on runs that are steered, queued or taken up again."""

import asyncio
import datetime
import functools
import tempfile

from benchmarks.features import handlers
from benchmarks.features.data import COMMON_WORD, new_id
from benchmarks.features.jobs import (
    CHATS,
    EVERY,
    HTTP,
    RESULT,
    Follower,
    Job,
    answer,
    ask,
    case,
    frame,
    new_chat,
    send,
)
from manywire.composition import Runtime
from manywire.core.engine.turn import LOCAL_USER as ME
from manywire.core.protocol import codec

# Answers

answer("Tokens, one by one", 20, "tokens={} rate=1000", EVERY)
answer("Parallel tool calls", 25, "calls={}", results=True)
answer("Steps with a call each", 5, "calls=1 steps={}", results=True, handler="steps")
answer("Argument deltas of one call", 2000, "calls=1 pieces={}")
answer("Sub-agents", 10, "calls={} tool=helper", handler="sub-agents")
answer("MCP calls", 10, "calls={} tool=notes__add", results=True, handler="mcp")
answer("A pydantic-ai agent, tokens", 40, "tokens={}", handler="pydantic-ai")
answer("A LangGraph graph, tokens", 40, "tokens={}", handler="langgraph")


@case("Merged agents", 10, HTTP)
async def merged(chats, n):
    return Job([send("hi", handler="merged", count=n)], '"type":"text-end"', n)


@case("Approvals", 10)
async def approvals(chats, n):
    result = await ask(chats, f"calls={n}", handler="approvals")
    paused = codec.plain(result.message)
    for part in paused["parts"][1:]:
        part["state"], part["approval"]["approved"] = "approval-responded", True
    return Job([frame("send", result.chat_id, messages=[paused])], RESULT, n)


# Runs


@case("Resume, tokens", 10_000)
async def resume(chats, n):
    return Job([frame("resume", (await ask(chats, f"tokens={n}")).chat_id)], tokens=n)


async def busy_chat(chats, length, steps=1000):
    """Return a chat whose answer has begun its steps, each of 30 ms."""
    chat_id, _ = await new_chat(chats, length)
    await chats.list_chats(ME, query=COMMON_WORD)  # This waits for the index.
    orders = f"calls=1 steps={steps} tool=wait"
    await chats.start(chat_id, orders, user=ME, body={"handler": "steps"})
    return chat_id


@case("Steer, messages in the chat", 50)
async def steer(chats, n):
    return Job([send("hi", await busy_chat(chats, n), busy="steer")], tokens=20)


@case("Stop, messages in the chat", 50)
async def stop(chats, n):
    return Job([frame("stop", await busy_chat(chats, n))], '"stopped":true')


@case("Queued sends", 1)
async def queue(chats, n):
    chat_id = await busy_chat(chats, 2, steps=2)
    return Job([send("hi", chat_id) for _ in range(n)], count=n)


@case("`once` steps", 10, HTTP)
async def once(chats, n):
    return Job([send("hi", handler="once", count=n)], "is done", n)


async def waiting_run(chats, steps):
    """Return a chat whose run has taken these steps. It ends once it is released."""
    body = {"handler": "once", "count": steps, "waits": True}
    await chats.start(chat_id := new_id(), "hi", user=ME, body=body)
    while chat_id not in handlers.waiting:
        await asyncio.sleep(0.01)
    return chat_id


@case("Continue, steps on record", 10)
async def continue_(chats, n):
    await chats.stop(chat_id := await waiting_run(chats, n), ME)
    handlers.released.add(chat_id)
    (stopped,) = map(codec.loads, await chats.history(chat_id, ME, limit=1))
    return Job([frame("send", chat_id, trigger="continue", messageId=stopped["id"])])


@case("Take a run up after a restart, steps on record", 10, CHATS)
async def take_up(chats, n):
    folder = tempfile.TemporaryDirectory()
    runtime = functools.partial(Runtime, handlers.once, store=f"{folder.name}/chats.db")
    async with runtime() as first:
        chat_id = await waiting_run(first.chats, n)
        await first.chats.shut_down(0)
    handlers.released.add(chat_id)

    async def work():
        with folder:
            async with runtime() as second, second.chats.resume(chat_id, ME, writer := Follower()):
                await writer.ended.wait()
                return await second.chats.history(chat_id, ME)

    return Job(work, "is done", n)


@case("Runs that the server starts", 3, CHATS)
async def started(chats, n):
    async def work():
        return [(await ask(chats, "hi")).outcome for _ in range(n)]

    return Job(work, "completed", n)


@case("Runs with no chat", 3, CHATS)
async def unstored(chats, n):
    async def work():
        return [(await chats.run("hi", user=ME)).outcome for _ in range(n)]

    return Job(work, "completed", n)


@case("Scheduled runs that are due together", 10, CHATS)
async def scheduled(chats, n):
    async def work():
        soon = datetime.datetime.now() + datetime.timedelta(seconds=n / 200)
        runs = [await chats.start(new_id(), "hi", user=ME, at=soon) for _ in range(n)]
        return [(await run.result()).outcome for run in runs]

    return Job(work, "completed", n)
