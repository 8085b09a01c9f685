"""Rules that only some providers have, and signatures after a change of provider."""

import json

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.core import Agent, Message, Tool, tool
from support import provider_rules as rules
from support.mock_openai import mock_openai, refusal, says
from support.model_runs import ask, model_of
from support.runs import play
from support.servers import live
from support.strict_providers import CHAT_SERVERS, Call, Strict, Thought
from support.wire import text_of

pytestmark = pytest.mark.anyio

LOOK_UP = Call("call_1", "weather", '{"city": "Oslo"}')
DONE = {"type": "tool-weather", "state": "output-available", "input": {}, "output": "Sunny"}
GREETING = {"id": "a", "role": "assistant", "parts": [DONE | {"toolCallId": "toolu_01"}]}


def strict(name, *answers):
    script = iter(answers)
    return Strict(*CHAT_SERVERS[name], lambda: next(script, ["Fine"]))


@pytest.mark.parametrize("name", ["bedrock gateway", "gemini compatible", "mistral", "deepseek"])
async def test_a_rule_is_learned_once(name, weather):
    tools = [] if name == "bedrock gateway" else [weather.tool]
    async with mock_openai(server := strict(name)) as mock:
        model, faults = model_of(mock), []
        for _ in range(2):
            result = await ask(model, [GREETING, Message.user("Hi")], tools=tools)
            assert result.message.text == "Fine"
            faults.append(len(server.faults))
    assert faults[0] == faults[1] > 0
    assert "Sunny" in json.dumps(mock.bodies[-1])


@pytest.mark.parametrize(
    ("model", "name"), [("devstral", "mistral"), ("google/gemini-3-pro", "gemini compatible")]
)
async def test_a_known_model_needs_no_correction(model, name):
    async with mock_openai(server := strict(name, [LOOK_UP])) as mock:
        model = ChatCompletionsModel(model, base_url=mock.url)
        result = await ask(model, [GREETING, Message.user("Hi")])
    assert (result.message.text, server.faults) == ("Fine", [])


async def test_kimi_is_given_ids_in_its_own_form(weather):
    async with mock_openai(Strict(lambda *_: [], CHAT_SERVERS["openai"][1])) as mock:
        await ask(
            ChatCompletionsModel("Kimi-K2", base_url=mock.url), [GREETING, Message.user("Hi")]
        )
    assert mock.bodies[0]["messages"][1]["tool_call_id"] == "functions.weather:0"


@pytest.mark.parametrize("first", ["gemini compatible", "claude gateway", "deepseek"])
@pytest.mark.parametrize("second", ["gemini compatible", "claude gateway"])
async def test_a_signature_goes_only_to_its_issuer(first, second, weather):
    async def switch(ctx, plan):
        plan.model = model_of(mocks[plan.number == 1])

    servers = strict(first, [Thought("Hm"), LOOK_UP]), strict(second, [Thought("So"), LOOK_UP])
    async with mock_openai(servers[0]) as one, mock_openai(servers[1]) as other:
        mocks = one, other
        result = await ask(one, tools=[weather.tool], prepare_step=switch)
    assert result.message.text == "Fine"
    assert all(isinstance(f, rules.Particular) for server in servers for f in server.faults)
    assert all(signature in json.dumps(one.bodies[-1]) for signature in servers[0].issued)


async def test_a_parameter_whose_name_anthropic_refuses():
    async def find(ctx, arguments):
        return arguments

    def answer():
        [name] = mock.bodies[-1]["tools"][0]["function"]["parameters"]["required"]
        return [Call("a", "find", json.dumps({name: "[1]"}))]

    schema = {"properties": {"filter[ids]": {"type": "array"}}, "required": ["filter[ids]"]}
    made = Tool(name="find", describe=lambda: ("Find", schema), execute=find)
    async with mock_openai(Strict(*CHAT_SERVERS["claude gateway"], answer)) as mock:
        result = await ask(mock, tools=[made], max_steps=1)
    assert result.message.tool_calls[0].output == {"filter[ids]": [1]}


@pytest.mark.parametrize("model", ["gemini-3-pro", "alias"])
async def test_a_tool_whose_name_gemini_refuses(model, weather):
    def answer():
        [offered] = mock.bodies[-1]["tools"]
        call = LOOK_UP._replace(name=offered["function"]["name"])
        return ["Fine"] if weather.asked else [call]

    async with mock_openai(Strict(*CHAT_SERVERS["gemini compatible"], answer)) as mock:
        tools = [tool(weather.tool, name="3day")]
        result = await ask(ChatCompletionsModel(model, base_url=mock.url), tools=tools)
    [call] = result.message.tool_calls
    assert (result.message.text, call.tool_name, call.output) == ("Fine", "3day", "Sunny in Oslo")


async def test_a_refused_schema_does_not_weaken_those_of_other_requests(weather):
    def reply(body):
        is_refused = '"pattern":' in json.dumps(body["tools"]) and "odd" in json.dumps(body)
        return refusal(400, "Invalid schema for function 'odd'") if is_refused else says("Fine")

    def named(name):
        schema = {"properties": {name: {"type": "string", "pattern": "^a"}}}
        return Tool(name=name, describe=lambda: ("", schema), execute=weather.tool)

    async with mock_openai(reply) as mock:
        model = model_of(mock)
        for name in ("odd", "plain", "odd"):
            assert (await ask(model, tools=[named(name)])).message.text == "Fine"
    assert ['"pattern":' in json.dumps(body) for body in mock.bodies] == [True, False, True, False]


def graph(client, tools):
    clients = {"async_client": client.chat.completions, "root_async_client": client}
    return from_langgraph(create_agent(ChatOpenAI(model="m", api_key="key", **clients), tools))


def pydantic_agent(client, tools):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
    return from_pydantic_ai(PydanticAgent(model, tools=tools))


@pytest.mark.parametrize("host", [graph, pydantic_agent])
async def test_a_framework_goes_on_after_its_model_invents_a_name(host, weather):
    server = strict("openai", [LOOK_UP, Call("c" * 46, "multi_tool_use.parallel", "{}")])
    async with mock_openai(server) as mock, AsyncOpenAI(base_url=mock.url, api_key="k") as client:
        result, _ = await play(host(client, [weather.tool]))
    assert (result.error, result.message.text, weather.asked) == (None, "Fine", ["Oslo"])


@pytest.mark.parametrize("host", [graph, pydantic_agent])
async def test_a_framework_learns_a_rule_once(host, weather):
    async def handler(ctx):
        await (Agent(model_of(other), tools=[weather.tool]) if len(ctx.messages) < 2 else hosted)(
            ctx
        )

    async with (
        mock_openai(server := strict("mistral")) as mock,
        mock_openai(strict("openai", [LOOK_UP])) as other,
        AsyncOpenAI(base_url=mock.url, api_key="key") as client,
    ):
        hosted = host(client, [weather.tool])
        async with live(handler) as app:
            for text in ("Weather?", "Thanks", "Bye"):
                assert text_of(await app.ask("chat", text)) == "Fine"
    assert (len(server.faults), len(mock.bodies)) == (1, 3)
