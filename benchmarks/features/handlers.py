"""One handler for each feature that is timed. The request's body picks it."""

import sys

import anyio
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent as PydanticAgent

from benchmarks.app import handler as plain
from benchmarks.features.data import noise, prose
from benchmarks.tools import TOOLS, weather
from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.adapters.mcp import MCPServer
from manywire.composition import load_model
from manywire.core import Agent, Context, File, Summarize, Usage, durable, tool

model = load_model("openai:mock")
notebook = MCPServer("notes", command=sys.executable, args=["examples/mcp_server.py"], safe=["add"])
_PHOTO, _PAGE = noise(20), prose(10_000)


async def short(ctx):
    ctx.write_text("ok")


async def merged(ctx):
    for _ in range(ctx.body["count"]):
        ctx.merge(plain)


async def nothing():
    return None


@durable
async def once(ctx):
    """Take some steps. With `waits`, then wait until the chat is released."""
    for number in range(ctx.body["count"]):
        await ctx.once(str(number), nothing)
        ctx.write_text(f"Step {number} is done.")
    while ctx.body.get("waits") and ctx.chat_id not in released:
        waiting.add(ctx.chat_id)
        await anyio.sleep(0.01)


waiting, released = set(), set()
"""The chats whose `once` handler waits, and those in which it may end."""


async def read_file(ctx):
    ctx.write_text(f"{len(await ctx.files.read(ctx.files.list()[0]))} bytes")


async def spend(ctx):
    for _ in range(ctx.body["count"]):
        ctx.add_usage(Usage(900, 100), model="embedding")
    ctx.write_text("ok")


async def wait(note: str) -> str:
    """Take a moment."""
    await anyio.sleep(0.03)
    return note


async def draw(ctx: Context, note: str) -> File:
    """Make a photo."""
    return File(_PHOTO[: ctx.body["count"] * 10**6], filename="photo.jpg")


async def read_page(ctx: Context, note: str) -> str:
    """Fetch a long page."""
    return _PAGE * ctx.body["count"]


HANDLERS = {
    "plain": plain,
    "short": short,
    "steps": Agent(model, tools=[*TOOLS, wait, draw], max_steps=1000),
    "merged": merged,
    "sub-agents": Agent(model, tools=[plain.as_tool("helper", "Does a task.")]),
    "approvals": Agent(model, tools=[tool(weather, needs_approval=True)]),
    "mcp": Agent(model, tools=[notebook]),
    "pydantic-ai": from_pydantic_ai(PydanticAgent("openai-chat:mock", tools=TOOLS)),
    "langgraph": from_langgraph(create_agent(ChatOpenAI(model="mock"), TOOLS)),
    "once": once,
    "spend": spend,
    "read": read_file,
    "cuts": Agent(model, tools=[read_page], context_window=16_000),
    "summaries": Agent(model, context_window=16_000, compaction=Summarize()),
}


@durable
async def handler(ctx):
    await HANDLERS[ctx.body.get("handler", "plain")](ctx)
