"""The tool loop of one agent in one message."""

from collections.abc import Awaitable, Callable, Sequence

import attrs

from ..engine.context import Context
from ..engine.tasks import resolve
from ..engine.usage import Usage
from ..protocol.chunks import FinishStep, StartStep
from ..protocol.messages import Message, Part
from .calls import run_calls, run_decided
from .prompt import as_steps
from .stage import calls_in, own_steps
from .steps import StepPlan, StopCondition, call_model
from .structured import OutputType
from .tools import by_name

_OUTPUT_RETRIES = 2


@attrs.define(kw_only=True)
class Loop:
    """Takes steps until the model has no more calls, a limit is met, or a call has to wait.

    `prompt` grows with each step, and `plan` turns it and the steps into the next step's plan.
    """

    ctx: Context
    prompt: list[Message]
    plan: Callable[[list[Message], list[Message]], Awaitable[StepPlan]]
    output: OutputType | None
    max_steps: int
    stop_when: Sequence[StopCondition]
    retries: int
    usage: Usage
    text: str = ""
    """What the last step said."""
    _steps: list[Message] = attrs.field(factory=list[Message], init=False)
    _misfits: int = attrs.field(default=0, init=False)

    async def run(self) -> bool:
        """Go on from where the message is. False if it pauses."""
        if self.ctx.is_continuation:
            await self._resume()
            if not self._record(own_steps(self.ctx)):
                return False
        while not await self._should_stop():
            start = len(self.ctx.source.draft.reducer)
            called_tools = await self._step()
            if not self._record(own_steps(self.ctx, start)):
                return False
            if not called_tools and not self._asks_again():
                break
        return True

    async def _resume(self) -> None:
        *done, paused = own_steps(self.ctx) or [[]]
        if decided := [call for call in calls_in(paused) if call.state == "approval-responded"]:
            # The calls were made under that step's plan, which may have had tools of its own.
            steps = self._as_messages(done)
            plan = await self.plan([*self.prompt, *steps], steps)
            await run_decided(self.ctx, decided, by_name(plan.tools))

    async def _should_stop(self) -> bool:
        if self.ctx.source.step >= self.max_steps:
            return True
        for condition in self.stop_when if self._steps else ():
            if await resolve(condition(self._steps)):
                return True
        return False

    async def _step(self) -> bool:
        ctx = self.ctx
        plan = await self.plan(self.prompt, self._steps)
        tools = by_name(plan.tools)
        ctx.write(StartStep())
        schema = self.output.schema if self.output else None
        writer, response = await call_model(ctx, plan, schema, self.retries)
        self.usage += response.usage
        ctx.source.draft.finish_reason = response.finish_reason
        if writer.calls:
            cut = response.finish_reason in ("length", "content-filter")
            await run_calls(ctx, writer.calls.values(), tools, cut=cut)
        ctx.write(FinishStep())
        return bool(writer.calls)

    def _record(self, steps: list[list[Part]]) -> bool:
        """Add finished steps to the prompt. False if one of their calls is still waiting."""
        if any(call.is_waiting for step in steps for call in calls_in(step)):
            return False
        messages = self._as_messages(steps)
        self._steps += messages
        self.prompt += messages
        self.text = messages[-1].text if messages else ""
        return True

    def _asks_again(self) -> bool:
        """If the answer does not fit the output type and tries are left, tell the model why."""
        if self.output is None or self._misfits == _OUTPUT_RETRIES:
            return False
        if complaint := self.output.complaint(self.text):
            self._misfits += 1
            self.prompt.append(Message.user(complaint))
        return complaint is not None

    def _as_messages(self, steps: list[list[Part]]) -> list[Message]:
        return list(as_steps(self.ctx.source.draft.reducer, steps))
