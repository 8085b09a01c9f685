"""One handler for each feature that `features.py` times. The request's body picks it."""

import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent as PydanticAgent

from benchmarks.app import handler as plain
from benchmarks.tools import TOOLS, weather
from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.adapters.mcp import MCPServer
from manywire.composition import load_model
from manywire.core import Agent, tool

model = load_model("openai:mock")
notebook = MCPServer("notes", command=sys.executable, args=["examples/mcp_server.py"], safe=["add"])


async def merged(ctx):
    for _ in range(ctx.body["sources"]):
        ctx.merge(plain)


HANDLERS = {
    "plain": plain,
    "steps": Agent(model, tools=TOOLS, max_steps=1000),
    "merged": merged,
    "sub-agents": Agent(model, tools=[plain.as_tool("helper", "Does a task.")]),
    "approvals": Agent(model, tools=[tool(weather, needs_approval=True)]),
    "mcp": Agent(model, tools=[notebook]),
    "pydantic-ai": from_pydantic_ai(PydanticAgent("openai-chat:mock", tools=TOOLS)),
    "langgraph": from_langgraph(create_agent(ChatOpenAI(model="mock"), TOOLS)),
}


async def handler(ctx):
    await HANDLERS[ctx.body.get("handler", "plain")](ctx)
