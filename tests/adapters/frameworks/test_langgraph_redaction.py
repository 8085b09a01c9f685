"""What `PIIMiddleware` keeps out of LangGraph's own stream stays out of the chat."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware
from langchain_core.tools import tool

from manywire.adapters.frameworks import from_langgraph
from support.chatting import calls_of, decide, say
from support.frameworks import answers, wants
from support.mock_openai import mock_openai
from support.servers import live
from support.wire import text_of

from .test_langgraph_messages import chain

pytestmark = pytest.mark.anyio
ADDRESS = "bob@example.com"
IN_PIECES = answers("Write to bo", "b@exam", "ple.com today.")


@tool
def look_up(name: str) -> str:
    """Find a customer."""
    return f"Found {ADDRESS}"


@pytest.mark.parametrize("wrap", [lambda agent: agent, chain], ids=["agent", "subgraph"])
async def test_an_address_reaches_no_client_and_no_later_prompt(model_for, wrap):
    guard = PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)
    replies = wants(("look_up", {"name": ADDRESS})), IN_PIECES, answers("Bye.")
    async with mock_openai(*replies) as mock:
        agent = create_agent(model_for(mock), [look_up], middleware=[guard])
        async with live(from_langgraph(wrap(agent))) as server:
            chunks = await server.ask("c", "Who?")
            await server.ask("c", "Thanks")
            history = await server.history("c")
    assert text_of(chunks) == text_of(history[1]) == "Write to [REDACTED_EMAIL] today."
    assert [call["output"] for call in calls_of(history[1])] == ["Found [REDACTED_EMAIL]"]
    assert "bob@" not in str([chunks, history, mock.bodies[-1]])


async def test_a_blocked_answer_is_not_shown(model_for):
    guard = PIIMiddleware("email", strategy="block", apply_to_output=True)
    async with mock_openai(IN_PIECES) as mock:
        agent = create_agent(model_for(mock), middleware=[guard])
        async with live(from_langgraph(agent)) as server:
            answer = await say(server, "c", "Who?")
    assert (text_of(answer), answer["metadata"]["outcome"]) == ("", "failed")


@pytest.mark.parametrize("order", [1, -1])
async def test_a_redacted_call_is_approved_as_one_call(model_for, order):
    guard = PIIMiddleware("email", apply_to_output=True)
    middleware = [guard, HumanInTheLoopMiddleware({"look_up": True})][::order]
    async with mock_openai(wants(("look_up", {"name": ADDRESS})), answers("Done.")) as mock:
        agent = create_agent(model_for(mock), [look_up], middleware=middleware)
        async with live(from_langgraph(agent)) as server:
            answer = await decide(server, "c", await say(server, "c", "Who?"), True)
    assert [call["state"] for call in calls_of(answer)] == ["output-available"]
    assert text_of(answer) == "Done."
