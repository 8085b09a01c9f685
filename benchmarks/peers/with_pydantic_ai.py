"""pydantic-ai behind its Vercel adapter, on FastAPI."""

from fastapi import FastAPI, Request
from pydantic_ai import Agent
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

from benchmarks.tools import INSTRUCTIONS, TOOLS

agent = Agent("openai-chat:mock", instructions=INSTRUCTIONS, tools=TOOLS)
app = FastAPI()


@app.post("/api/chat")
async def chat(request: Request):
    return await VercelAIAdapter.dispatch_request(request, agent=agent)
