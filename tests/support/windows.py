"""A mock server with a context window, and one agent for each way of calling it."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pydantic_ai
from langchain.agents import create_agent
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.adapters.models.pydantic_ai import PydanticAIModel
from manywire.core import Agent
from support.chatting import say
from support.frameworks import answers, chat_model, wants
from support.mock_openai import Status, mock_openai, refusal
from support.servers import live

KINDS = ["agent", "pydantic-ai model", "pydantic-ai", "langgraph"]


def size_of(body):
    """Return a request's tokens: one for four ASCII characters, or for one of any other kind."""
    text = json.dumps([body["messages"], body.get("tools")], ensure_ascii=False)
    others = len(text) - len(text.encode("ascii", "ignore"))
    return (len(text) - others) // 4 + others


def with_numbers(window, tokens):
    text = f"This model's maximum context length is {window} tokens."
    return refusal(400, f"{text} However, your messages resulted in {tokens} tokens.")


def without_numbers(window, tokens):
    return refusal(400, "Input is too long for requested model.")


def windowed(window, refuse=with_numbers, otherwise=lambda body: answers("Fine.")):
    return lambda body: refuse(window, n) if (n := size_of(body)) > window else otherwise(body)


def reads_when_asked(body):
    """Call `read` for a message such as `read 500 x3`, three times with that size."""
    users = [m for m in body["messages"] if str(m["content"]).startswith("read ")]
    last = body["messages"][-1]
    if users and (last is users[-1] or last["role"] == "tool"):
        _, size, times = users[-1]["content"].split()
        done = int(last["content"].strip('"').split()[1]) if last["role"] == "tool" else 0
        if done < int(times[1:]):
            return wants(("read", {"size": int(size), "number": done + 1}))
    return answers("Fine.")


def codes(answer):
    return [notice["code"] for notice in answer["metadata"].get("notices", [])]


def words(number, tokens):
    return f"Message {number}: " + "some plain words " * (tokens * 4 // 17)


@asynccontextmanager
async def chatting(kind, reply, **options):
    """Serve an agent with the tool `read`. The result has `say`, `bodies`, `refused` and more."""
    it = SimpleNamespace(refused=[], ran=[])

    async def read(size: int, number: int) -> str:
        """Read a log."""
        it.ran.append(number)
        return f"START {number} " + "a line of the log " * (size // 18) + "END"

    def record(body):
        if isinstance(replied := reply(body), Status):
            it.refused.append(body)
        return replied

    async with (
        mock_openai(record) as mock,
        AsyncOpenAI(base_url=mock.url, api_key="k", max_retries=0) as client,
    ):
        rules = options.pop("instructions", "Be brief.")
        theirs = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
        if kind == "pydantic-ai":
            agent = pydantic_ai.Agent(theirs, instructions=rules, tools=[read])
            handler = from_pydantic_ai(agent, **options)
        elif kind == "langgraph":
            graph = create_agent(chat_model(client), [read], system_prompt=rules)
            handler = from_langgraph(graph, **options)
        else:
            ours = ChatCompletionsModel("m", base_url=mock.url)
            it.model = ours if kind == "agent" else PydanticAIModel(theirs)
            handler = Agent(it.model, instructions=rules, tools=[read], retries=0, **options)
        async with live(handler) as it.server:
            it.bodies = mock.bodies
            it.sent = lambda: json.dumps(mock.bodies[-1], ensure_ascii=False)
            it.say = lambda *messages, **fields: say(it.server, "chat", *messages, **fields)
            yield it
