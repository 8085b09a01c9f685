"""An agent with an MCP server's tools. Reading is listed as safe; adding asks for approval.

    manywire serve examples.mcp_tools:handler [--model openai:NAME]

Without --model, a script plays the model: it reads the notes, then adds your message as one.
"""

import os
import sys
from pathlib import Path

from manywire.adapters.mcp import MCPServer
from manywire.adapters.models import Call, ScriptedModel
from manywire.composition import load_model
from manywire.core import Agent, ModelRequest


def script(request: ModelRequest) -> Call | str:
    last = request.messages[-1]
    if not last.tool_calls:
        return Call("notebook__read")
    if last.tool_calls[0].tool_name == "notebook__read":
        return Call("notebook__add", {"note": request.messages[-2].text})
    added = last.tool_calls[0]
    return added.output if added.state == "output-available" else "Nothing was added."


notebook = MCPServer(
    "notebook",
    command=sys.executable,
    args=[str(Path(__file__).with_name("mcp_server.py"))],
    safe=["read"],
)
model = load_model() if "MANYWIRE_MODEL" in os.environ else ScriptedModel(script)
handler = Agent(model, instructions="You keep the user's notebook.", tools=[notebook])
