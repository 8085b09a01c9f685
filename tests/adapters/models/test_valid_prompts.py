"""Generated chats, with stops, odd calls and changes of provider, pass each provider's rules."""

import json
import random
from contextlib import AsyncExitStack

import anyio.lowlevel
import pytest
from anthropic import AsyncAnthropic
from httpx2 import AsyncClient
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.mistral import MistralModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.mistral import MistralProvider
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from manywire.adapters.models.pydantic_ai import PydanticAIModel
from manywire.adapters.models.responses import ResponsesModel
from manywire.core import Abort, Agent, Message, Tool
from manywire.core.agents import steps
from manywire.core.agents.prompting.portable import PortablePrompt
from support import provider_rules as rules
from support import strict_providers as strict
from support.mock_openai import mock_openai
from support.model_runs import model_of
from support.runs import play
from support.strict_providers import CHAT_SERVERS, Call, Strict, StrictResponses, Thought

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning"),
]

IDS = ["call_0", "call_0", "c" * 46, "functions.echo:0", "a__thought__" + "Qk+/" * 30, "Ab3dE6gH9"]
NAMES = ["echo", "echo", "plot", "odd", "multi_tool_use.parallel", "天气", "x" * 70, "gone"]
TEXTS = ["Fine", "Fine", "\n\n", " ", "字 🌍"]
INPUTS = ["{}", '{"text": " "}', '{"text": "\\ud83d"}', '{"point": [1, 2]}', '{"text": ', "[1]", ""]


class Node(BaseModel):
    name: str
    children: list["Node"] = []


async def echo(text: str = "") -> str:
    """Say it back."""
    return text


async def plot(point: tuple[float, float], tree: Node | None = None) -> None:
    """Draw a point."""


async def give_back(ctx, arguments):
    return arguments


ODD_SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "oneOf": [{"properties": {"tags": {"type": ["array", "null"]}}, "required": ["tags", "id"]}],
    "properties": {"filter[name]": True, "size": {"const": 1, "required": True}},
}
TOOLS = [echo, plot, Tool(name="odd", describe=lambda: ("", ODD_SCHEMA), execute=give_back)]


class Chat:
    """One generated chat. The mocks ask it for their answers, and it stops some of them."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.messages = [self._imported(n) for n in range(dice.randrange(5))]
        self.is_tame = False
        """Whether the answers are only such as a framework lets its model give."""

    def answer(self):
        dice = self.dice
        said = [Thought("Hm")] * dice.randrange(2) + dice.choices(TEXTS, k=dice.randrange(2))
        if self.is_tame or dice.random() < 0.4:
            return [*said, "Done"]
        for _ in range(dice.randint(1, 3)):
            said.append(Call(dice.choice(IDS), dice.choice(NAMES), dice.choice(INPUTS)))
        return said + dice.choice([[], [], ["After"], [Thought("More"), "After"]])

    def cut(self, events):
        if self.dice.random() < 0.75:
            return events
        return [*events[: self.dice.randrange(len(events))], self.stop]

    async def turn(self, handler):
        async def stoppable(ctx):
            self._ctx = ctx
            await handler(ctx)

        self.messages.append(Message.user(self.dice.choice(["Hi", "Hi \udc00", " \n"])))
        before = [message.to_wire() for message in self.messages]
        result, _ = await play(stoppable, self.messages)
        assert [message.to_wire() for message in self.messages] == before
        self.messages.append(result.message)
        return result

    async def stop(self):
        # Some turns of the loop let the client read what has come. Less would be a stop too.
        for _ in range(30):
            await anyio.lowlevel.checkpoint()
        self._ctx.write(Abort())
        await anyio.sleep_forever()

    def _imported(self, number):
        """Return a message as a client may bring one, with another app's calls."""
        dice, role = self.dice, self.dice.choice(["user", "assistant", "assistant", "system"])
        parts = [{"type": "text", "text": dice.choice([*TEXTS, "", "\ud83d"])}]
        if role == "assistant":
            parts.append({"type": "reasoning", "text": "Hm"})
            for _ in range(dice.randrange(3)):
                call = {"type": f"tool-{dice.choice(NAMES)}", "toolCallId": dice.choice([*IDS, ""])}
                call |= dice.choice(
                    [
                        {"state": "output-available", "input": {"a": "\ud83d"}, "output": ""},
                        {"state": "output-error", "input": "{", "errorText": "\ud83d"},
                        {"state": "input-streaming"},
                    ]
                )
                parts.append(call)
            dice.shuffle(parts)
        return Message.from_wire({"id": f"m{number}", "role": role, "parts": parts})


class LenientResponses(StrictResponses):
    """For pydantic-ai, which has its own settings and sends an item's id without its place."""

    def _faults_in_reasoning(self, items, model):
        return map(rules.Particular, super()._faults_in_reasoning(items, model))

    def _faults_in(self, body):
        tools = [tool | {"strict": False} for tool in body.get("tools", ())]
        return super()._faults_in(body | {"store": False, "tools": tools})


def openai_for_sdk(body, issued):
    """pydantic-ai has one provider name for both of OpenAI's APIs, and mixes their reasoning."""
    return (rules.Particular(f) if "'reasoning'" in f else f for f in rules.openai(body, issued))


def openai_at(mock, http):
    return AsyncOpenAI(base_url=mock.url, api_key="key", http_client=http, max_retries=0)


def through_anthropic(mock, http):
    client = AsyncAnthropic(base_url=mock.origin, api_key="key", http_client=http)
    return AnthropicModel("claude-sonnet-4-6", provider=AnthropicProvider(anthropic_client=client))


def through_google(mock, http):
    provider = GoogleProvider(api_key="key", base_url=mock.origin, http_client=http)
    return GoogleModel("gemini-3-flash-preview", provider=provider)


def through_mistral(mock, http):
    provider = MistralProvider(api_key="key", base_url=mock.origin, http_client=http)
    return MistralModel("mistral-large-latest", provider=provider)


def through_openai(mock, http):
    return OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=openai_at(mock, http)))


def through_responses(mock, http):
    provider = OpenAIProvider(openai_client=openai_at(mock, http))
    return OpenAIResponsesModel("gpt-6.1-sol", provider=provider)


def server(check, write):
    return lambda answer, cut: Strict(check, write, answer, cut)


def sdk(make):
    return lambda mock, http: PydanticAIModel(make(mock, http))


def graph(mock, http):
    client = openai_at(mock, http)
    clients = {"async_client": client.chat.completions, "root_async_client": client}
    return from_langgraph(
        create_agent(ChatOpenAI(model="m", api_key="key", **clients), [echo, plot])
    )


def hosted(mock, http):
    return from_pydantic_ai(PydanticAgent(through_openai(mock, http), tools=[echo, plot]))


PROVIDERS = {
    **{
        name: (server(*each), lambda mock, _: model_of(mock)) for name, each in CHAT_SERVERS.items()
    },
    "responses": (StrictResponses, lambda mock, _: ResponsesModel("mock", base_url=mock.url)),
    "anthropic sdk": (server(rules.anthropic, strict.anthropic), sdk(through_anthropic)),
    "google sdk": (server(rules.gemini, strict.gemini), sdk(through_google)),
    "mistral sdk": (server(*CHAT_SERVERS["mistral"]), sdk(through_mistral)),
    "openai sdk": (server(openai_for_sdk, strict.chat()), sdk(through_openai)),
    "responses sdk": (LenientResponses, sdk(through_responses)),
    "langgraph on mistral": (server(*CHAT_SERVERS["mistral"]), graph),
    "pydantic-ai agent on bedrock": (server(*CHAT_SERVERS["bedrock gateway"]), hosted),
}


async def talk(seed, names, turns=6):
    """Give each turn to one of these providers. Return what was wrong."""
    chat, wrong, models, servers = Chat(seed), [], {}, {}
    async with AsyncExitStack() as stack:
        http = await stack.enter_async_context(AsyncClient(timeout=60))
        for name in names:
            make_server, make_model = PROVIDERS[name]
            servers[name] = make_server(chat.answer, chat.cut)
            mock = await stack.enter_async_context(mock_openai(servers[name]))
            models[name] = make_model(mock, http)
        for name in chat.dice.choices(names, k=turns):
            handler = models[name]
            chat.is_tame = not hasattr(handler, "generate")
            if not chat.is_tame:
                tools = chat.dice.choice([TOOLS, TOOLS, [echo], []])
                handler = Agent(handler, tools=tools, max_steps=3, retries=0)
            if error := (await chat.turn(handler)).error:
                wrong.append(f"{name}: {error!r}")
    for name, each in servers.items():
        wrong += [f"{name}: {f}" for f in each.faults if not isinstance(f, rules.Particular)]
    return wrong


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("name", PROVIDERS)
async def test_whatever_a_chat_holds_its_prompts_are_valid(name):
    for seed in (f"{name} {number}" for number in range(4)):
        others = random.Random(seed).sample(sorted(PROVIDERS.keys() - {name}), 2)
        wrong = await talk(seed, [name, *others])
        assert not wrong, (seed, wrong)


@pytest.mark.parametrize("name", ["responses", "responses sdk", "anthropic sdk"])
async def test_reasoning_whose_answer_was_stopped_needs_no_correction(name):
    make_server, make_model = PROVIDERS[name]
    answer = [Thought("Hm"), "Looking", Thought("So"), Call("call_1", "echo", "{}")]
    async with AsyncClient(timeout=60) as http:
        for length in range(1, 15):
            chat = Chat(seed=2)
            cuts = iter([lambda events, n=length, chat=chat: [*events[:n], chat.stop]])
            server = make_server(lambda: answer, lambda events, cuts=cuts: next(cuts, list)(events))
            async with mock_openai(server) as mock:
                agent = Agent(make_model(mock, http), tools=[echo], max_steps=1)
                outcomes = [(await chat.turn(agent)).outcome for _ in range(2)]
            assert (outcomes, server.faults) == (["stopped", "completed"], []), length


@pytest.fixture
def sent_as_stored(monkeypatch):
    monkeypatch.setattr(PortablePrompt, "message", lambda _, message: message)
    monkeypatch.setattr(steps, "portable_tools", lambda tools: [tool.spec for tool in tools])


async def test_generated_chats_break_each_kind_of_rule_if_sent_as_stored(sent_as_stored):
    names = ["openai", "claude gateway"]
    wrong = json.dumps([await talk(seed, names) for seed in range(20)])
    kinds = ["surrogate", "too long", "unique", "function.name", "whitespace", "missing items"]
    assert [kind for kind in kinds if kind not in wrong] == []


@pytest.mark.parametrize("name", PROVIDERS)
async def test_each_mock_refuses_a_chat_that_is_sent_as_it_was_stored(name, sent_as_stored):
    call = {"type": "tool-multi_tool_use.parallel", "toolCallId": "a", "state": "input-available"}
    history = [Message.user("Hi"), {"id": "b", "role": "assistant", "parts": [call]}]
    make_server, make_model = PROVIDERS[name]
    server = make_server(lambda: ["Fine"], lambda events: events)
    async with mock_openai(server) as mock, AsyncClient(timeout=60) as http:
        model = make_model(mock, http)
        handler = Agent(model) if hasattr(model, "generate") else model
        result, _ = await play(handler, [*history, Message.user("Again")])
    assert result.outcome == "failed"
    assert "name" in json.dumps(server.faults)
