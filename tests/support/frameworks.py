"""The same agent in pydantic-ai and in LangGraph, on their own OpenAI clients and a mock."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pydantic_ai
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.errors import GraphBubbleUp
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.core import ToolError
from support.mock_openai import DONE, call, calls, delta, mock_openai, says


class Tools:
    def __init__(self):
        self.ran, self.cleaned_up = [], anyio.Event()

    async def weather(self, city: str) -> dict:
        """Give the weather."""
        self.ran.append(city)
        if city == "Atlantis":
            raise ToolError("It sank.")
        if city == "Secret":
            raise RuntimeError("password=hunter2")
        if city == "Slow":
            try:
                await anyio.sleep_forever()
            finally:
                self.cleaned_up.set()
        return {"degrees": 21}

    async def wipe(self, path: str) -> str:
        """Erase a path."""
        self.ran.append(path)
        return "wiped"


def with_pydantic_ai(client, tools):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
    wipe = pydantic_ai.Tool(tools.wipe, requires_approval=True)
    agent = pydantic_ai.Agent(model, system_prompt="Be brief.", tools=[tools.weather, wipe])
    return from_pydantic_ai(agent)


@wrap_tool_call
async def tell_the_model(request, handler):
    try:
        return await handler(request)
    except GraphBubbleUp:
        raise
    except Exception as error:
        return ToolMessage(f"Failed: {error}", tool_call_id=request.tool_call["id"])


def chat_model(client):
    clients = {"root_async_client": client, "async_client": client.chat.completions}
    return ChatOpenAI(model="m", api_key="k", base_url=str(client.base_url), **clients)


def with_langgraph(client, tools, **approvals):
    model = chat_model(client)
    middleware = [HumanInTheLoopMiddleware({"wipe": True}, **approvals), tell_the_model]
    graph = create_agent(
        model, [tools.weather, tools.wipe], system_prompt="Be brief.", middleware=middleware
    )
    return from_langgraph(graph)


def with_langgraph_per_call(client, tools):
    return with_langgraph(client, tools, interrupt_mode="per_call")


@asynccontextmanager
async def scene(build, *replies):
    async with (
        mock_openai(*replies) as model,
        AsyncOpenAI(base_url=model.url, api_key="k", max_retries=0) as client,
    ):
        tools = Tools()
        yield SimpleNamespace(model=model, tools=tools, handler=lambda: build(client, tools))


def wants(*named):
    """Call tools with the same ids in every step, as some servers do."""
    events = [delta(role="assistant")]
    for n, (name, arguments) in enumerate(named):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        events += [call(name, text[:4], id=f"c{n}", index=n, type="function")]
        events += [call(None, text[4:], index=n)]
    return calls(*events)


def answers(*words):
    used = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
    usage = {**delta(), "choices": [], "usage": used}
    return [delta(role="assistant"), *says(*words)[:-1], usage, DONE]


def shown(model):
    """What the model was last sent."""
    return [(m["role"], m.get("content") or None) for m in model.bodies[-1]["messages"]]
