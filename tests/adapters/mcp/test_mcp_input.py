"""An MCP tool's odd schema, and input that was encoded once too often."""

import sys

import pytest

from manywire.adapters.mcp import MCPServer
from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent
from support.provider_rules import json_schema
from support.runs import play

pytestmark = pytest.mark.anyio

SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("test", log_level="CRITICAL")

@server.tool()
def tag(points: list[tuple[int, int]], note: str) -> str:
    return f"{points} {note}"

server.run()
"""


async def test_a_server_is_sent_the_one_clear_reading():
    server = MCPServer("t", command=sys.executable, args=["-c", SERVER], safe=["*"])
    model = ScriptedModel([Call("t__tag", {"points": ["[1, 2]"], "note": "[3]"}), "Done"])
    result, _ = await play(Agent(model, tools=[server]))
    assert not list(json_schema(model.requests[0].tools[0].parameters))
    assert result.message.tool_calls[0].output["content"][0]["text"] == "[(1, 2)] [3]"
