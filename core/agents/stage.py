"""A stage is a part of a handler that can pause, and that is not run again once it has finished."""

import abc
import re
import zlib
from collections.abc import Sequence
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel
import attrs

from ..engine.context import Context, LeftBehind, Paused
from ..engine.tracing import span
from ..engine.usage import Usage
from ..protocol import codec, notes
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import ModelError, UsageError
from ..protocol.messages import Message, Part, ToolPart
from .places import Places
from .prompt import as_prompt, as_steps, steps_of
from .structured import InvalidOutput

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

    After a pause, stages are told apart by `name`. Within a name they go by `purpose` and prompt,
    and then by the order of their calls.
    """

    def __init__(self, name: str, purpose: str = "") -> None:
        self.name = self.__name__ = name
        self._purpose = _checksum(purpose)

    async def __call__(self, ctx: Context, prompt: str | None = None) -> AgentResult[Output]:
        """Write to the message and give the result. If a call has to wait, the handler ends here.

        `prompt` is one more user message, which this stage alone sees and which is not stored.
        """
        if ctx.stopped:
            raise await self._left_behind()
        with self._branch(ctx, prompt).working() as own:
            if recorded := self._recorded(own):
                return recorded
            had_begun = bool(own.source.step)
            with ctx.stages.at_work:
                result = await self._perform_while_heard(own, prompt)
            ctx.stages.has_resumed |= had_begun
        if result is not None:
            return result
        if ctx.tool_call_id is not None:
            own.source.close(failed=True)
            raise UsageError(f"{self.name} cannot wait for the client inside a tool.")
        # In a task group the exception would cancel the stages beside this one.
        await ctx.stages.at_work.until_empty()
        raise Paused

    def _branch(self, ctx: Context, prompt: str | None) -> Context:
        draft, stages = ctx.source.draft, ctx.stages
        task = self._purpose, _checksum(prompt or "")
        if self.name not in stages.places:
            stages.places[self.name] = Places(self.name, ctx.source.key, draft.reducer.notes)
        own = ctx.branch(stages.places[self.name].take(task, is_past_pause=stages.has_resumed))
        draft.note(notes.task(own.source.key), [*task])
        draft.enter_stage(own.source.key)
        return own

    def _recorded(self, ctx: Context) -> AgentResult[Output] | None:
        """End as this call did before a pause, so that the handler takes the same way again."""
        noted = ctx.source.draft.reducer.notes
        if failure := noted.get(notes.failure(ctx.source.key)):
            if "fault" in failure:
                raise InvalidOutput(failure["fault"])
            raise ModelError(failure["text"], retryable=failure["retryable"])
        if record := noted.get(notes.result(ctx.source.key)):
            text, output, usage = record
            return AgentResult(text, self.load(text, output), Usage.from_wire(usage))
        return None

    async def _perform_while_heard(
        self, ctx: Context, prompt: str | None
    ) -> AgentResult[Output] | None:
        """asyncio.gather leaves its other tasks running when one fails. They must not work on."""
        try:
            with anyio.CancelScope() as ctx.source.scope:
                return await self._perform_once(ctx, prompt)
        except ModelError as error:
            # An app's own subclass could not be raised again as it was.
            if type(error) in (ModelError, InvalidOutput):
                failure: JsonObject = {"text": str(error), "retryable": error.retryable}
                if isinstance(error, InvalidOutput):
                    failure = {"fault": error.fault}
                ctx.source.draft.note(notes.failure(ctx.source.key), failure)
            raise
        finally:
            ctx.source.scope = None
        raise await self._left_behind()

    async def _left_behind(self) -> LeftBehind:
        await anyio.lowlevel.checkpoint()  # A task that the run owns ends here, as cancelled.
        return LeftBehind(f"{self.name} was stopped, since its run or its caller had ended.")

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
        """Return the output as JSON, to be recorded."""
        return output

    def load(self, text: str, recorded: Json) -> Output:
        """Return the output back from its record."""
        return recorded


def own_steps(ctx: Context, start: int = 0) -> list[list[Part]]:
    """Return the text, reasoning and calls that it wrote from part `start` on, by step."""
    return ctx.source.draft.steps_by(ctx.source.key, start)


def calls_in(parts: Sequence[Part]) -> list[ToolPart]:
    """Pick out the tool calls."""
    return [part for part in parts if isinstance(part, ToolPart)]


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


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
