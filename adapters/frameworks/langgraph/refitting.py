"""Lets a graph go on from a checkpoint with a new prompt, so that no finished node runs again."""

# pyright: reportMissingTypeStubs=false

from collections.abc import Collection, Sequence
from typing import Any

import attrs
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.channels import LastValue
from langgraph.types import Command, Overwrite

from ....core.agents.stage_context import StageContext
from ....core.protocol.messages import Message
from ..prompts import HostedPrompt
from .callbacks import RunListener
from .results import output_of
from .shown import digest_of
from .stream import GraphStream

_NO_FILES = "The model may not have been given a file that a tool returned."
_TOO_LONG = "The prompt outgrew the context window, so the model may have missed some of it."


@attrs.frozen
class Refitter:
    """Decides whether one attempt can go on with a new prompt, and whether it has to.

    `has_messages` says whether the graph has that key, and `can_resume` whether it is free of
    static breakpoints.
    """

    ctx: StageContext
    prompt: HostedPrompt
    stream: GraphStream
    listener: RunListener
    has_messages: bool
    can_resume: bool

    def is_possible(self) -> bool:
        """Return whether new `messages` would undo nothing that the graph has done."""
        if not (self.has_messages and self.stream.is_between_steps):
            return False
        if not self.ctx.has_written():
            return True
        state = self.stream.shown.read(self.stream.latest)
        return self.can_resume and _holds_only_the_chat(
            state, self.stream.from_chat, self.ctx.own_steps()
        )

    async def is_due(self) -> bool:
        """Before a model call, return whether to stop the graph and give it a new prompt."""
        calls, is_outgrown = self.stream.calls, False
        if not (calls.has_new_files or self.prompt.has_window) or calls.pending:
            return False
        if self.prompt.has_window:
            self.prompt.overhead = self.listener.overhead()
            is_outgrown = await self.prompt.is_outgrown()
        if not (is_outgrown or calls.has_new_files):
            return False
        # After a step of text, the node that wrote it may be the one that would run again.
        if all(step.tool_calls for step in self.ctx.own_steps()[-1:]) and self.is_possible():
            return True
        if calls.has_new_files:
            self.ctx.add_notice("file-left-out", _NO_FILES)
        if is_outgrown and self.prompt.is_window_set:
            self.ctx.add_notice("context-trimmed", _TOO_LONG)
        return False


def replacing_messages(graph: Any, history: list[BaseMessage]) -> Command[Any]:
    """Return the input that resumes a graph with these in place of its `messages`."""
    has_reducer = not isinstance(graph.channels["messages"], LastValue)
    return Command(update={"messages": Overwrite(history) if has_reducer else history})


def _holds_only_the_chat(
    state: Sequence[BaseMessage], from_chat: Collection[str], steps: Sequence[Message]
) -> bool:
    """Return whether a graph's messages are what it was given and the steps that it has shown.

    If not, a node has added or redacted something, and a new prompt would undo that.
    """
    outputs = [call.output for step in steps for call in step.tool_calls]

    def is_shown_result(message: BaseMessage) -> bool:
        return isinstance(message, ToolMessage) and (
            message.status == "error" or message.text in outputs or output_of(message) in outputs
        )

    return all(
        isinstance(m, AIMessage) or digest_of(m) in from_chat or is_shown_result(m) for m in state
    )
