"""What the model and the log are told when a server refuses, stalls or answers oddly."""

import json
import sys
from pathlib import Path

import pytest
from structlog.testing import capture_logs

import support
from manywire.adapters.mcp import MCPServer
from support.chatting import calls_of, say
from support.mcp_agents import agent_with, remote
from support.wire import text_of

pytestmark = pytest.mark.anyio

PROGRAM = str(Path(support.__file__).with_name("odd_mcp_server.py"))
TOOL = {"name": "a", "inputSchema": {"type": "object"}}


def odd(results):
    args = [PROGRAM, json.dumps({"tools/list": {"tools": [TOOL]}} | results)]
    return MCPServer("t", command=sys.executable, args=args, safe=["*"])


def causes(logs, event):
    return [entry["cause"] for entry in logs if entry["event"] == event]


@pytest.mark.parametrize(("status", "advice"), [(404, "check its url"), (500, "HTTP 500")])
async def test_a_refusal_is_logged_with_its_status(status, advice):
    with capture_logs() as logs:
        async with remote() as front, agent_with(MCPServer("t", url=front.url)) as server:
            front.status = status
            assert text_of(await say(server, "c", "hi")) == "Hello."
    assert advice in causes(logs, "MCP server is not available")[0]


async def test_a_listing_that_fails_later_leaves_the_last_one_in_force():
    async def broken():
        raise RuntimeError("The catalogue is down.")

    with capture_logs() as logs:
        async with (
            remote() as front,
            agent_with(MCPServer("t", url=front.url, safe=["*"])) as server,
        ):
            await say(server, "c", "hi")
            front.server.list_tools = broken
            assert text_of(await say(server, "c", 't__echo {"text": "still"}')) == "still"
    assert causes(logs, "MCP server did not list its tools")


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ({"tools/list": {"tools": "none"}}, "tools"),
        ({"tools/list": {"tools": [], "nextCursor": "gone"}}, "Unknown"),
    ],
)
async def test_a_first_listing_that_fails_leaves_the_server_out(results, cause):
    with capture_logs() as logs:
        async with agent_with(odd(results)) as server:
            assert text_of(await say(server, "c", "hi")) == "Hello."
            assert server.offered() == []
    assert cause in causes(logs, "MCP server is not available")[0]


async def test_a_call_that_the_server_finds_invalid_goes_back_to_the_model():
    async with agent_with(odd({})) as server:
        (call,) = calls_of(await say(server, "c", "t__a"))
    assert call["errorText"] == "Invalid input: Unknown"


async def test_a_link_to_a_resource_is_described_to_the_model():
    link = {"type": "resource_link", "name": "Plan", "uri": "file:///plan.md"}
    results = {"initialize": {"protocolVersion": "2025-11-25"}, "tools/call:a": {"content": [link]}}
    async with agent_with(odd(results)) as server:
        seen = text_of(await say(server, "c", "t__a"))
    assert seen == "[resource_link, not shown here: Plan, file:///plan.md]"
