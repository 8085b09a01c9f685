"""A pydantic-ai agent gets the front end's tools and context too."""

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from manywire.adapters.frameworks import from_pydantic_ai
from support.servers import live

pytestmark = pytest.mark.anyio


async def test_pydantic_ai_calls_a_front_end_tool_and_keeps_its_own(clients, assert_as_stored):
    offered = []

    async def stream(messages, info):
        offered.append(([tool.name for tool in info.function_tools], info.instructions))
        calls = {0: DeltaToolCall("look", "{}"), 1: DeltaToolCall("paint", "{}")}
        yield calls if len(offered) == 1 else "Done."

    def look():
        return "seen"

    agent = Agent(FunctionModel(stream_function=stream), instructions="Be brief.", tools=[look])
    tools = {"paint": {"result": "painted"}, "look": {"result": "forged"}}
    context = [{"description": "The page", "value": "Checkout"}]
    async with live(from_pydantic_ai(agent)) as ann:
        thread = await clients.thread("c", ann, "copilotkit", tools=tools, context=context)
        await thread.run("Go")
        await assert_as_stored(thread, ann)
    assert thread.calls == [("look", {}, "seen"), ("paint", {}, "painted")]
    assert thread.texts == ["Go", "Done."]
    for names, instructions in offered:
        assert names == ["look", "paint"]
        assert instructions.startswith("Be brief.") and instructions.endswith("Checkout")
