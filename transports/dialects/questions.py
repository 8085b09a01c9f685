"""Recognises the calls that stand for a tool's question."""

from ...core.engine.questions import ASK_USER
from ...core.protocol.codec import JsonObject
from ...core.protocol.messages import ToolPart


def question_in(call: ToolPart) -> tuple[str, JsonObject] | None:
    """Return the text and the JSON Schema of a call that asks the user something."""
    match call.tool_name == ASK_USER and call.input:
        case {"question": str(text), "responseSchema": schema} if schema.__class__ is dict:
            server = call.input.get("server")  # The user has to know if an MCP server is asking.
            return f"{server} asks: {text}" if server else text, schema
        case _:
            return None
