"""Other frameworks' agents behind Chat Completions."""

import json

import pytest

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
