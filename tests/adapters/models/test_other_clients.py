"""What servers send is also read through the clients of pydantic-ai and LangChain."""

import json
from contextlib import asynccontextmanager

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.adapters.models.pydantic_ai import PydanticAIModel
from manywire.adapters.models.responses import ResponsesModel
from manywire.core import Agent
from support import mock_responses
from support.chatting import say
from support.frameworks import answers, chat_model, wants
from support.mock_openai import DONE, Status, delta, mock_openai
from support.model_runs import ask
from support.servers import live
from support.strict_providers import CHAT_SERVERS, Call, Strict

pytestmark = pytest.mark.anyio
PAGE = {"url": "https://a.example", "title": "A"}


async def label(labels: list[str], note: str = "") -> str:
    """Add labels."""
    return f"Added {labels} with {note}"


async def plot(point: tuple[float, float]) -> str:
    """Draw a point."""
    return f"Drew {point}"


def openai_model(client):
    return OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))


def pydantic_model(client):
    return Agent(PydanticAIModel(openai_model(client)), tools=[label, plot])


def pydantic_agent(client):
    return from_pydantic_ai(pydantic_ai.Agent(openai_model(client), tools=[label, plot]))


def graph(client):
    return from_langgraph(create_agent(chat_model(client), [label, plot]))


every_host = pytest.mark.parametrize("host", [pydantic_model, pydantic_agent, graph])
pydantic_hosts = pytest.mark.parametrize("host", [pydantic_model, pydantic_agent])


@asynccontextmanager
async def served(host, *replies):
    async with (
        mock_openai(*replies) as mock,
        AsyncOpenAI(base_url=mock.url, api_key="key") as client,
        live(host(client)) as server,
    ):
        yield server


async def shown(host, *replies):
    async with served(host, *replies) as server:
        return parts_of(await say(server, "c", "Go"))


def parts_of(answer):
    assert answer["metadata"]["outcome"] == "completed"
    return [part for part in answer["parts"] if part["type"] != "step-start"]


def texts(parts):
    return [(part["type"], part["text"].strip()) for part in parts]


def strict(name, *answers):
    script = iter(answers)
    return Strict(*CHAT_SERVERS[name], lambda: next(script, ["Fine"]))


@every_host
async def test_tags_that_open_an_answer_hold_its_reasoning(host):
    parts = await shown(host, answers(*"<think>Hm</think>\n\nYes"))
    assert texts(parts) == [("reasoning", "Hm"), ("text", "Yes")]


async def test_so_do_they_in_the_responses_api():
    server = mock_responses.StrictResponses(
        lambda _: [mock_responses.message("<think>Hm</think>\n\nYes")]
    )
    async with mock_openai(server) as mock:
        result = await ask(ResponsesModel("m", base_url=mock.url))
    assert texts(parts_of(result.message.to_wire())) == [("reasoning", "Hm"), ("text", "Yes")]


@every_host
async def test_input_that_was_encoded_twice_is_decoded_and_a_string_stays_one(host):
    given = {"labels": '["red"]', "note": "[1]"}
    call, _ = await shown(host, wants(("label", given)), answers("Done"))
    assert call["input"] == {"labels": ["red"], "note": "[1]"}
    assert call["output"] == "Added ['red'] with [1]"


@every_host
async def test_a_tool_with_a_tuple_runs(host):
    server = strict("openai", [Call("a", "plot", '{"point": [1, 2]}')])
    call, _ = await shown(host, server)
    assert (call["output"], server.faults) == ("Drew (1.0, 2.0)", [])


@pydantic_hosts
async def test_the_openai_class_on_a_server_that_takes_only_narrow_schemas(host):
    call, _ = await shown(host, strict("gemini compatible", [Call("a", "label", '{"labels": []}')]))
    assert call["state"] == "output-available"


@pydantic_hosts
async def test_the_words_of_a_refusal_are_shown(host):
    parts = await shown(host, [delta(role="assistant", refusal="No"), delta("stop"), DONE])
    assert texts(parts) == [("text", "No")]


@pydantic_hosts
async def test_each_source_is_shown_once(host):
    cited = {"type": "url_citation", "url_citation": PAGE | {"start_index": 0, "end_index": 2}}
    reply = [delta(role="assistant", content="Hi", annotations=[cited] * 2), delta("stop"), DONE]
    _, source = await shown(host, reply)
    assert source.items() >= PAGE.items()


async def test_the_sources_of_a_graph_are_shown():
    block = {"type": "text", "text": "Hi", "annotations": [{"type": "citation", **PAGE}]}
    messages = iter([AIMessage(content_blocks=[block])])
    model = GenericFakeChatModel(messages=messages, disable_streaming=True)
    async with live(from_langgraph(create_agent(model))) as server:
        text, source = parts_of(await say(server, "c", "Go"))
    assert text["text"] == "Hi" and source.items() >= PAGE.items()


@pytest.mark.parametrize("is_streamed", [False, True])
async def test_a_call_that_groq_refuses_goes_back_as_bad_input(is_streamed):
    written = json.dumps({"name": "label", "arguments": {"labels": 5}})
    body = {"error": {"code": "tool_use_failed", "failed_generation": written}}
    first = [delta(role="assistant"), body] if is_streamed else Status(400, body)
    call, _ = await shown(pydantic_model, first, answers("Done"))
    assert "labels: Input should be a valid array" in call["errorText"]
