"""Vercel's Python `ai` package, on FastAPI."""

import ai
from ai.providers.openai.protocol import OpenAIChatCompletionsProtocol
from ai.ui import ai_sdk
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from benchmarks.tools import INSTRUCTIONS, TOOLS

model = ai.get_model("openai:mock", protocol=OpenAIChatCompletionsProtocol())
agent = ai.Agent(tools=[ai.tool(function) for function in TOOLS])
app = FastAPI()


class ChatRequest(BaseModel):
    messages: list[ai_sdk.UIMessage]


@app.post("/api/chat")
async def chat(request: ChatRequest):
    messages, _ = ai_sdk.to_messages(request.messages)

    async def events():
        async with agent.run(model, [ai.system_message(INSTRUCTIONS), *messages]) as stream:
            async for event in ai_sdk.to_sse(stream):
                yield event

    return StreamingResponse(events(), headers=ai_sdk.UI_MESSAGE_STREAM_HEADERS)
