"""A stage is a part of a handler that can pause, and that is not run again once it has finished."""

import abc
import re
from collections.abc import Sequence
from typing import Generic, TypeVar

import attrs

from ..engine.context import Context, Paused
from ..engine.tracing import span
from ..engine.usage import Usage
from ..protocol import codec, notes
from ..protocol.codec import Json
from ..protocol.errors import UsageError
from ..protocol.messages import Message, Part, ToolPart
from .prompt import as_prompt, as_steps, steps_of

Output = TypeVar("Output")
_QUOTED_REQUEST = 500
_INNERMOST_STAGE = re.compile(r".*/@.*?#\d+")


@attrs.frozen
class AgentResult(Generic[Output]):
    """What an agent gave: the text of its last step, its output, and the tokens it used."""

    text: str
    output: Output
    usage: Usage


class Stage(abc.ABC, Generic[Output]):
    """A handler that records its result. `Agent` and the framework adapters are stages.

    After a pause, stages are told apart by `name` and, within a name, by the order of their calls.
    """

    def __init__(self, name: str) -> None:
        self.name = self.__name__ = name

    async def __call__(self, ctx: Context, prompt: str | None = None) -> AgentResult[Output]:
        """Write to the message and give the result. If a call has to wait, the handler ends here.

        `prompt` is one more user message, which this stage alone sees and which is not stored.
        """
        with ctx.branch(f"@{self.name}").working() as own:
            own.source.draft.enter_stage(own.source.key)
            if record := own.source.draft.reducer.notes.get(notes.result(own.source.key)):
                text, output, usage = record
                return AgentResult(text, self.load(text, output), Usage.from_wire(usage))
            with ctx.stages:
                result = await self._perform_once(own, prompt)
        if result is not None:
            return result
        if ctx.tool_call_id is not None:
            own.source.close(failed=True)
            raise UsageError(f"{self.name} cannot wait for the client inside a tool.")
        # In a task group the exception would cancel the stages beside this one.
        await ctx.stages.until_empty()
        raise Paused

    async def _perform_once(self, ctx: Context, prompt: str | None) -> AgentResult[Output] | None:
        facts = {"gen_ai.agent.name": self.name, "gen_ai.conversation.id": ctx.chat_id}
        with span("invoke_agent", self.name, facts) as describe:
            result = await self.perform(ctx, _conversation(ctx, prompt))
            if result is not None:
                describe(result.usage.to_attributes())
                record = codec.plain([result.text, self.dump(result.output), result.usage])
                ctx.source.draft.note(notes.result(ctx.source.key), record)
            return result

    @abc.abstractmethod
    async def perform(self, ctx: Context, messages: list[Message]) -> AgentResult[Output] | None:
        """Do the work in a context of its own, or give `None` after leaving a call waiting.

        `messages` is the chat and what earlier stages said, as in a `ModelRequest`. After a pause
        `own_steps(ctx)` has this stage's parts, with the client's answers in them.
        """

    def dump(self, output: Output) -> Json:
        """Give the output as JSON, to be recorded."""
        return output

    def load(self, text: str, recorded: Json) -> Output:
        """Give the output back from its record."""
        return recorded


def own_steps(ctx: Context, start: int = 0) -> list[list[Part]]:
    """Give the text, reasoning and calls that this context wrote from part `start` on, by step."""
    return ctx.source.draft.steps_by(ctx.source.key, start)


def calls_in(parts: Sequence[Part]) -> list[ToolPart]:
    """Pick out the tool calls."""
    return [part for part in parts if isinstance(part, ToolPart)]


def _conversation(ctx: Context, prompt: str | None) -> list[Message]:
    message = ctx.message
    # Agents that are still at work beside this one stay out of its sight.
    said = steps_of(message.parts, message.notes, lambda source: _has_spoken(source, message))
    messages = [*as_prompt(ctx.messages), *as_steps(message, said)]
    if prompt is None and messages and _ends_in_text(messages[-1]):
        # Many providers take a last assistant message as text to extend, or refuse it.
        request = next((m.text for m in reversed(messages) if m.role == "user"), "")
        prompt = f"Continue with your part of the answer to: {request[:_QUOTED_REQUEST]}"
    return messages if prompt is None else [*messages, Message.user(prompt)]


def _has_spoken(source: str, message: Message) -> bool:
    stage = _INNERMOST_STAGE.match(source)
    return stage is None or notes.result(stage[0]) in message.notes


def _ends_in_text(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls
