"""Other frameworks' agents behind Chat Completions."""

import json

import openai
import pydantic_ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from manywire.adapters.frameworks import from_pydantic_ai
from support.frameworks import answers, scene, wants, with_langgraph, with_pydantic_ai
from support.openai_client import answered, complete, completions, function_tool

pytestmark = pytest.mark.anyio

HI = {"role": "user", "content": "hi"}


@pytest.mark.parametrize("build", [with_pydantic_ai, with_langgraph])
async def test_tools_run_unseen_and_an_approval_is_denied(build):
    replies = wants(("weather", {"city": "Oslo"})), wants(("wipe", {"path": "/"})), answers("Mild.")
    messages = [{"role": "system", "content": "In French."}, HI]
    async with scene(build, *replies) as made, completions(made.handler()) as client:
        completion = await complete(client, messages, stream=True)
    assert (completion.choices[0].message.content, made.tools.ran) == ("Mild.", ["Oslo"])
    sent = json.dumps(made.model.bodies[-1])
    assert "Be brief." in sent and "In French." in sent


async def test_a_callers_tool_repeats_none_of_the_servers():
    replies = wants(("weather", {"city": "Oslo"})), wants(("locate", {})), answers("Mild.")
    fields = {"stream": False, "tools": [function_tool("locate")]}
    async with scene(with_pydantic_ai, *replies) as made, completions(made.handler()) as client:
        first = await complete(client, [HI], **fields)
        second = await complete(client, [HI, *answered(first, "59N")], **fields)
    assert (second.choices[0].message.content, made.tools.ran) == ("Mild.", ["Oslo"])
    results = [m["content"] for m in made.model.bodies[-1]["messages"] if m["role"] == "tool"]
    assert results == ['{"degrees":21}', "59N"]


async def test_tool_choice_none_withholds_the_callers_tools():
    fields = {"stream": False, "tools": [function_tool("locate")], "tool_choice": "none"}
    async with (
        scene(with_pydantic_ai, answers("Hi")) as made,
        completions(made.handler()) as client,
    ):
        await complete(client, [HI], **fields)
    offered = [tool["function"]["name"] for tool in made.model.bodies[0]["tools"]]
    assert offered == ["weather", "wipe"]


async def test_pydantic_ai_takes_the_callers_settings_where_it_has_none():
    asked = {"temperature": 0.9, "top_p": 0.5, "max_tokens": 500, "stop": "END"}
    own = {"model_settings": {"temperature": 0.1, "max_tokens": 100}}

    def build(client, _):
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
        return from_pydantic_ai(pydantic_ai.Agent(model, **own))

    async with scene(build, answers("Hi")) as made, completions(made.handler()) as client:
        await complete(client, [HI], stream=False, **asked)
    sent = made.model.bodies[0]
    assert (sent["temperature"], sent["top_p"], sent["stop"]) == (0.1, 0.5, ["END"])
    assert sent.get("max_completion_tokens", sent.get("max_tokens")) == 100


async def test_pydantic_ai_can_be_made_to_call_and_later_sees_the_bare_name():
    fields = {"stream": False, "tools": [function_tool("locate")]}
    async with (
        scene(with_pydantic_ai, wants(("locate", {})), answers("Oslo.")) as made,
        completions(made.handler()) as client,
    ):
        first = await complete(client, [HI], tool_choice="required", **fields)
        asked, result = answered(first, "59N")
        asked["tool_calls"][0]["id"] = result["tool_call_id"] = "from-another-provider"
        await complete(client, [HI, asked, result, HI], **fields)
    forced, later = made.model.bodies
    assert [tool["function"]["name"] for tool in forced["tools"]] == ["locate"]
    assert forced["tool_choice"] == "required"
    calls = [call for message in later["messages"] for call in message.get("tool_calls", ())]
    assert [call["function"]["name"] for call in calls] == ["locate"]


@pytest.mark.parametrize(
    ("build", "name"), [(with_pydantic_ai, "weather"), (with_langgraph, "locate")]
)
async def test_a_required_call_that_cannot_be_offered_runs_nothing(build, name):
    fields = {"stream": False, "tools": [function_tool(name)], "tool_choice": "required"}
    async with scene(build) as made, completions(made.handler()) as client:
        with pytest.raises(openai.BadRequestError, match="tool_choice"):
            await complete(client, [HI], **fields)
    assert made.model.bodies == []
