"""Reads and rewrites the schemas of the tools that a graph's nodes bind to their models."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage

from ....core.agents.arguments import read_arguments
from ....core.agents.prompting.schemas import portable_schema
from ....core.protocol.codec import JsonObject


def make_portable(tools: Sequence[Any]) -> None:
    """Rewrite the tools of a model call that is about to start, if they are in OpenAI's format.

    Nodes bind their own tools, so the only way to them is to change the objects that LangChain
    shows its callbacks. Input is still validated against the tool's own schema.
    """
    for tool in tools:
        function = _definition(tool)
        # Strict mode has rules of its own, which LangChain has applied.
        if "parameters" in function and "type" in tool and not function.get("strict"):
            function["parameters"] = portable_schema(function["parameters"])


def schemas_of(tools: Sequence[Any]) -> dict[str, JsonObject]:
    """Return the input schema of each tool in OpenAI's or Anthropic's format, by its name."""
    return {
        function["name"]: schema
        for function in map(_definition, tools)
        if "name" in function
        and (schema := function.get("parameters") or function.get("input_schema"))
    }


def decode_inputs(message: AIMessage, schemas: Mapping[str, JsonObject]) -> None:
    """Replace each input in which the model has encoded something as JSON once too often."""
    for call in message.tool_calls:
        if schema := schemas.get(call["name"]):
            call["args"] = read_arguments(call["args"], schema)


def _definition(tool: Any) -> JsonObject:
    return tool.get("function", tool) if tool.__class__ is dict else {}
