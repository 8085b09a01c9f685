"""A provider's failures, through the frameworks and OpenAI's real SDK."""

import functools

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.capabilities import ModelFallback
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.adapters.models.pydantic_ai import PydanticAIModel
from manywire.core import Agent, ModelError
from support.mock_openai import delta, mock_openai, refusal
from support.runs import play

pytestmark = pytest.mark.anyio

HANDLERS = {
    "fallback model": lambda new: Agent(PydanticAIModel(FallbackModel(new(), new())), retries=0),
    "pydantic-ai": lambda new: from_pydantic_ai(PydanticAgent(new())),
    "with fallback model": lambda new: from_pydantic_ai(PydanticAgent(FallbackModel(new(), new()))),
    "with fallback capability": lambda new: from_pydantic_ai(
        PydanticAgent(new(), capabilities=[ModelFallback(new())])
    ),
}


def graph_on(client):
    clients = {"async_client": client.chat.completions, "root_async_client": client}
    return from_langgraph(create_agent(ChatOpenAI(model="mock", api_key="key", **clients), []))


@pytest.fixture(params=[*HANDLERS, "langgraph"])
def answer_with(request):
    async def run(reply):
        async with (
            mock_openai(lambda _: reply) as mock,
            AsyncOpenAI(base_url=mock.url, api_key="key") as client,
        ):
            provider = OpenAIProvider(openai_client=client)
            new = functools.partial(OpenAIChatModel, "mock", provider=provider)
            make = HANDLERS.get(request.param)
            return (await play(make(new) if make else graph_on(client), "hunter2"))[0]

    return run


@pytest.mark.parametrize(("reason", "outcome"), [(None, "failed"), ("stop", "completed")])
async def test_a_cut_stream_is_a_failure(answer_with, reason, outcome):
    event = delta(reason, role="assistant", content="Hi") | {"id": "a", "created": 1}
    result = await answer_with([event])
    assert (result.message.text[:2], result.outcome) == ("Hi", outcome)


async def test_a_refusal_does_not_quote_the_chat(answer_with):
    error = (await answer_with(refusal(400, "Cannot take hunter2"))).error
    assert isinstance(error, ModelError) and str(error).endswith("Cannot take …")
