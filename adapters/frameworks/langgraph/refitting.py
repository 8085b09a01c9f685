"""Lets a graph go on from a checkpoint with a new prompt, so that no finished node runs again."""

# pyright: reportMissingTypeStubs=false

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.channels import LastValue
from langgraph.types import Command, Overwrite

from ....core.protocol.messages import Message
from .stream import output_of


def replacing_messages(graph: Any, history: list[BaseMessage]) -> Command[Any]:
    """Return the input that resumes a graph with these in place of its `messages`."""
    has_reducer = not isinstance(graph.channels["messages"], LastValue)
    return Command(update={"messages": Overwrite(history) if has_reducer else history})


def holds_only_the_chat(
    state: Sequence[BaseMessage], given: Sequence[BaseMessage], steps: Sequence[Message]
) -> bool:
    """Return whether a graph's messages are what it was given and the steps that it has shown.

    If not, a node has added or redacted something, and a new prompt would undo that.
    """
    texts = {str(message.text) for message in given}
    outputs = [call.output for step in steps for call in step.tool_calls]

    def is_shown_result(message: BaseMessage) -> bool:
        return isinstance(message, ToolMessage) and (
            message.status == "error" or message.text in outputs or output_of(message) in outputs
        )

    return all(isinstance(m, AIMessage) or m.text in texts or is_shown_result(m) for m in state)
