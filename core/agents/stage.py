"""A stage is a part of a handler that can pause, and that is not run again once it has finished."""

import abc
from typing import Generic, TypeVar

import anyio
import attrs

from ..engine.context import Context, Orphaned, Paused
from ..engine.identity import StageCall, checksum
from ..engine.memo import Memo
from ..engine.notices import CUT_SHORT, from_subagent
from ..engine.shared import copy_of
from ..engine.tracing import span
from ..protocol import codec, notes
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import ModelError, UsageError
from ..protocol.messages import Message, TextPart, ToolPart, new_id
from ..protocol.usage import Usage
from .prompting.conversation import as_prompt, as_steps, steps_of
from .prompting.rejections import PromptRejected
from .stage_context import StageContext, sources_of
from .structured import InvalidOutput

Output = TypeVar("Output")
_QUOTED_REQUEST = 500


@attrs.frozen
class AgentResult(Generic[Output]):
    """What an agent gave: the text of its last step, its output, and the tokens it used."""

    text: str
    output: Output
    usage: Usage


class Stage(abc.ABC, Generic[Output]):
    """A handler that records its result. `Agent` and the framework adapters are stages.

    `Checkpoints` tells stages apart when the handler runs again. `purpose` is a stage's
    instructions, and `traits` is any other text that sets it apart. `is_named` is false if `name`
    is a default that other stages may share.
    """

    is_durable = False
    """Whether `perform` can go on after a crash without repeating a tool. If not, a run that dies
    while the stage is at work ends as interrupted."""

    only_reads = False
    """Whether `perform` changes nothing in its messages, so that they need not be copied for it."""

    def __init__(
        self, name: str, purpose: str = "", *, traits: str = "", is_named: bool = True
    ) -> None:
        self.name = self.__name__ = name
        self._purpose, self._traits, self._is_named = checksum(purpose), checksum(traits), is_named

    async def __call__(self, ctx: Context, prompt: str | None = None) -> AgentResult[Output]:
        """Write to the message and return the result. If a call has to wait, the handler ends here.

        `prompt` is one more user message, which this stage alone sees and which is not stored.
        """
        await ctx.raise_if_stopped(self.name)
        with self._enter(ctx, prompt).working() as own:
            if recorded := self._recorded(own):
                return recorded
            try:
                with ctx.stages_at_work:
                    result = await self._perform_in_scope(own, prompt)
            finally:
                ctx.source.checkpoints.leave_stage(ctx.source.cursor, own.key)
        if result is not None:
            return result
        if ctx.tool_call_id is not None:
            own.source.close(failed=True)
            raise UsageError(
                f"{self.name} cannot wait for the client inside a tool. Offer it with as_tool()."
            )
        # In a task group the exception would cancel the stages beside this one.
        await ctx.stages_at_work.until_empty()
        raise Paused

    @abc.abstractmethod
    async def perform(
        self, ctx: StageContext, messages: list[Message]
    ) -> AgentResult[Output] | None:
        """Do the work in a context of its own, or return `None` after leaving a call waiting.

        `messages` is the chat and what earlier stages said, as in a `ModelRequest`. It is called
        again after a pause, with `ctx.recall()` intact, and after Continue, without it.
        """

    def dump(self, output: Output) -> Json:
        """Return the output as JSON, to be recorded."""
        return output

    def load(self, text: str, recorded: Json) -> Output:
        """Return the output from its record."""
        return recorded

    def may_call(self, tool_name: str) -> bool:
        """Whether this stage may have such a tool, which helps to recognise an unnamed agent."""
        return False

    def _enter(self, ctx: Context, prompt: str | None) -> StageContext:
        call = StageCall(
            name=self.name,
            is_named=self._is_named,
            purpose=self._purpose,
            prompt=checksum(prompt or ""),
            traits=self._traits,
            may_call=self.may_call,
        )
        caller = ctx.source
        caller.keep_step()
        key = caller.checkpoints.enter_stage(caller.cursor, call)
        return StageContext(ctx.run, caller.child_with_key(key), ctx.tool_call_id)

    def _recorded(self, ctx: StageContext) -> AgentResult[Output] | None:
        """Return or raise what an earlier pass recorded, so the handler takes the same path."""
        noted = ctx.source.draft.notes
        if failure := noted.get(notes.failure(ctx.key)):
            if "fault" in failure:
                raise InvalidOutput(failure["fault"])
            kind = failure.get("kind")
            raise ModelError(failure["text"], kind=kind, retryable=failure["retryable"])
        if record := noted.get(notes.result(ctx.key)):
            text, output, usage = record
            return AgentResult(text, self.load(text, output), Usage.from_wire(usage))
        return None

    async def _perform_in_scope(
        self, ctx: StageContext, prompt: str | None
    ) -> AgentResult[Output] | None:
        """Perform the stage in a scope that its source can cancel, and record a model's failure.

        `asyncio.gather` leaves its other tasks running when one fails, and those must stop too.
        """
        draft = ctx.source.draft
        try:
            with anyio.CancelScope() as ctx.source.scope:
                perform = self._perform_once if self.is_durable else self._perform_uninterrupted
                return await perform(ctx, prompt)
        except ModelError as error:
            # An app's own subclass could not be raised again as it was.
            if type(error) in (ModelError, InvalidOutput) or isinstance(error, PromptRejected):
                failure: JsonObject = {
                    "text": str(error),
                    "kind": error.kind,
                    "retryable": error.retryable,
                }
                if isinstance(error, InvalidOutput):
                    failure = {"fault": error.fault}
                draft.note(notes.failure(ctx.key), failure)
                draft.drop_note(notes.unresumable(ctx.key))
            raise
        finally:
            ctx.source.scope = None
        await ctx.raise_if_stopped(self.name)
        raise Orphaned(f"{self.name} was cancelled.")

    async def _perform_uninterrupted(
        self, ctx: StageContext, prompt: str | None
    ) -> AgentResult[Output] | None:
        """Perform a stage that cannot be resumed, so that no other run takes it up midway."""
        draft = ctx.source.draft
        if draft.reducer.waiting and _has_waiting_call(ctx):
            return None
        await ctx.next_step()
        with ctx.uninterrupted():
            draft.note(notes.unresumable(ctx.key), True)
            if ctx.run.is_durable:
                await draft.commit()
            result = await self._perform_once(ctx, prompt)
            draft.drop_note(notes.unresumable(ctx.key))
            draft.count_progress()
            return result

    async def _perform_once(
        self, ctx: StageContext, prompt: str | None
    ) -> AgentResult[Output] | None:
        facts = {"gen_ai.agent.name": self.name, "gen_ai.conversation.id": ctx.chat_id}
        with span("invoke_agent", self.name, facts) as describe:
            result = await self.perform(ctx, await _conversation(ctx, prompt, self.only_reads))
            # What a stopped stage wrote last was dropped, so it has not finished.
            if result is not None and not ctx.stopped:
                describe(result.usage.to_attributes())
                record = codec.plain([result.text, self.dump(result.output), result.usage])
                if (cause := ctx.cut_short) and ctx.tool_call_id is None:
                    ctx.source.draft.note(notes.cut_short(ctx.key), True)
                    ctx.add_notice(cause, CUT_SHORT[cause])
                elif cause:
                    ctx.add_notice(*from_subagent(cause, CUT_SHORT[cause]))
                ctx.source.draft.note(notes.result(ctx.key), record)
            return result


def _has_waiting_call(ctx: StageContext) -> bool:
    message = ctx.message
    return any(
        isinstance(part, ToolPart) and part.is_waiting and notes.is_under(source, ctx.key)
        for part, source in zip(message.parts, sources_of(message), strict=True)
    )


async def _conversation(ctx: StageContext, prompt: str | None, only_reads: bool) -> list[Message]:
    message, (chat, memo) = ctx.message, ctx.history
    # The prompt leaves out the stages that are still running beside this one.
    said = steps_of(message.parts, message.notes, lambda source: _has_finished(source, message))
    messages = await memo.convert(as_prompt, chat, lambda earlier: as_prompt([earlier]))
    if not only_reads:
        messages = await Memo().convert(copy_of, messages, lambda earlier: [copy_of(earlier)])
    messages += as_steps(message, said)
    if prompt is None and messages and _ends_in_text(messages[-1]):
        # Many providers take a last assistant message as text to extend, or refuse it.
        request = next((m for m in reversed(messages) if m.role == "user"), Message.user(""))
        text = f"Continue with your part of the answer to: {request.text[:_QUOTED_REQUEST]}"
        # It keeps the request's author, since it quotes that author's words.
        return [*messages, attrs.evolve(request, id=new_id(), parts=[TextPart(text)])]
    return messages if prompt is None else [*messages, Message.user(prompt)]


def _has_finished(source: str, message: Message) -> bool:
    stage = notes.stage_of(message.notes, source)
    return stage is None or notes.result(stage) in message.notes


def _ends_in_text(message: Message) -> bool:
    return message.role == "assistant" and not message.tool_calls
