"""A provider's failures, through the frameworks and OpenAI's real SDK."""

import functools

import httpx
import pytest
from botocore.exceptions import ClientError
from langchain.agents import create_agent
from langchain_core import exceptions
from langchain_core.language_models import GenericFakeChatModel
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
from support.mock_openai import CUT, HANG_UP, delta, mock_openai, refusal
from support.provider_errors import ERRORS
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
            AsyncOpenAI(base_url=mock.url, api_key="key", max_retries=0) as client,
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


HI = delta(role="assistant", content="Hi") | {"id": "a", "created": 1}


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        *((errors["openai"], kind) for kind, errors in ERRORS.items()),
        (ERRORS["auth"]["gemini"], "auth"),
        ([HI, {"error": {"message": "Zebra", "code": "insufficient_quota"}}], "quota"),
        ([HI, {"error": {"message": "Zebra", "type": "server_error"}}], "unavailable"),
        ([HI, CUT], "unavailable"),
        ([HI], "unavailable"),
        (HANG_UP, "unavailable"),
    ],
)
async def test_a_failure_has_its_kind_and_none_of_its_words(answer_with, reply, kind):
    result = await answer_with(reply)
    assert (result.error.kind, result.message.metadata["errorCode"]) == (kind, kind)
    assert not any(word in str(result.message.to_wire()) for word in ("Zebra", "sk-Zq"))


async def test_a_key_that_is_missed_only_at_the_first_call(monkeypatch, port):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{port}")
    agent = PydanticAgent("anthropic:claude-sonnet-4-6", defer_model_check=True)
    assert (await play(from_pydantic_ai(agent)))[0].message.metadata["errorCode"] == "auth"


def wrapped_google_error():
    """Return an error with the fields of Google's SDK, inside another, as LangChain raises it."""
    cause = Exception()
    cause.code, cause.details = 400, ERRORS["auth"]["gemini"].body[0]
    error = Exception("Error calling model")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (wrapped_google_error(), "auth"),
        (
            ClientError(
                {"Error": {"Code": "Throttling"}, "ResponseMetadata": {"HTTPStatusCode": 429}}, "Go"
            ),
            "rate-limit",
        ),
        (httpx.HTTPStatusError("No", request=None, response=httpx.Response(404)), "not-found"),
        (httpx.ConnectError("No"), "unavailable"),
        (exceptions.ModelRateLimitError("No"), "rate-limit"),
        (exceptions.ModelRefusalError("No"), "refused"),
        (TypeError("Could not resolve authentication method."), "auth"),
        (KeyError("rate limit"), "other"),
    ],
)
async def test_the_errors_of_langchain_s_other_models(error, kind):
    def fail():
        raise error

    graph = create_agent(GenericFakeChatModel(messages=iter(fail, None)), [])
    assert (await play(from_langgraph(graph)))[0].message.metadata["errorCode"] == kind
