"""The tool loop of one agent in one message."""

import bisect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence

import attrs

from ..engine.notices import CUT_SHORT_BY
from ..engine.tasks import resolve
from ..protocol import notes
from ..protocol.chunks import FINISH_STEP, START_STEP
from ..protocol.codec import JsonObject
from ..protocol.messages import Message, Part, Said, ToolPart
from ..protocol.usage import Usage
from .calls import is_waiting, needs_resuming, resume_calls, run_calls
from .inputs import accept_calls
from .prompting.conversation import GO_ON, as_steps
from .stage_context import StageContext
from .steps import ModelCaller, StepPlan, StopCondition
from .structured import OutputType
from .tools import by_name

_OUTPUT_RETRIES = 2


@attrs.define(kw_only=True)
class Loop:
    """Takes steps until the model has no more calls, a limit is met, or a call has to wait.

    `prompt` grows with each step, and `plan` turns it and the steps into the next step's plan.
    The steps of earlier passes are read back from the message, in the same way as new ones.
    """

    ctx: StageContext
    prompt: list[Message]
    plan: Callable[[list[Message], list[Message]], Awaitable[StepPlan]]
    output: OutputType | None
    max_steps: int
    stop_when: Sequence[StopCondition]
    caller: ModelCaller
    usage: Usage = attrs.field(factory=Usage, init=False)
    text: str = attrs.field(default="", init=False)
    """The last step's text. If it continues a step that was cut off, that text comes first."""
    _steps: list[Message] = attrs.field(factory=list[Message], init=False)
    _answers: dict[str, str] = attrs.field(factory=dict[str, str], init=False)
    """By its number, the finish reason of each whole step that called no tool, or `empty`."""
    _allowance: int = attrs.field(default=0, init=False)
    """The last step before Continue. `max_steps` and the output's retries count from there."""
    _cut_text: str = attrs.field(default="", init=False)
    _invalid_outputs: int = attrs.field(default=0, init=False)
    _is_done: bool = attrs.field(default=False, init=False)

    async def run(self) -> bool:
        """Go on from where the message is. Return `False` if a call has to wait."""
        ctx, cursor = self.ctx, self.ctx.source.cursor
        if not await self._resume():
            return False
        while not self._is_done and not await self._meets_stop_condition():
            if cursor.step >= self._allowance + self.max_steps:
                ctx.cut_short = "max-steps"
                return True
            await ctx.next_step()
            start = len(ctx.source.draft.reducer)
            with ctx.finishing_step():
                await self._step()
            if not self._add_step(cursor.step, self._parts_from(start)[cursor.step]):
                return False
        ctx.cut_short = CUT_SHORT_BY.get(self._answers.get(str(cursor.step), ""))
        return True

    async def _resume(self) -> bool:
        ctx, cursor = self.ctx, self.ctx.source.cursor
        noted = ctx.source.draft.notes
        # Release 0.1.0 kept the usage as the stage's memory.
        record: JsonObject = noted.get(notes.loop(ctx.key)) or {"usage": ctx.recall()}
        self.usage = Usage.from_wire(record["usage"])
        self._answers = dict(record.get("answers", {}))
        # The cursor counts steps by their parts, and so misses a step that was empty.
        last = cursor.step = max([cursor.step, *map(int, self._answers)])
        self._allowance = noted.get(notes.allowance(ctx.key), 0)
        if not last:
            return True
        steps = self._parts_from(0)
        for number in range(1, last):
            self._add_step(number, steps[number])
        if calls := [call for call in _calls_in(steps[last]) if needs_resuming(ctx, call)]:
            with ctx.finishing_step():
                # The calls were made under that step's plan, which may have had tools of its own.
                cursor.step -= 1
                plan = await self.plan(self.prompt, self._steps)
                cursor.step += 1
                await resume_calls(ctx, calls, by_name(plan.tools))
            steps = self._parts_from(0)
        return self._add_step(last, steps[last])

    async def _meets_stop_condition(self) -> bool:
        for condition in self.stop_when if self._steps else ():
            if await resolve(condition(self._steps)):
                return True
        return False

    async def _step(self) -> None:
        ctx = self.ctx
        with ctx.uninterrupted():
            plan = await self.plan(self.prompt, self._steps)
            tools = by_name(plan.tools)
            ctx.write(START_STEP)
            writer, response = await self.caller.call(plan)
            reason, calls = response.finish_reason, list(writer.calls.values())
            self.usage += response.usage
            ready = await accept_calls(ctx, calls, tools, plan.settings.tool_choice, reason)
            await ctx.source.draft.inline_files.until_stored()
            await ctx.raise_if_stopped("The step")
            if not calls:
                is_empty = reason not in CUT_SHORT_BY and not writer.has_answer
                self._answers[str(ctx.source.cursor.step)] = "empty" if is_empty else reason
            record = {"usage": self.usage.to_wire(), "answers": self._answers.copy()}
            ctx.source.draft.note(notes.loop(ctx.key), record)
            ctx.set_finish_reason(reason)
            ctx.keep_step()
        await run_calls(ctx, ready)
        ctx.write(FINISH_STEP)

    def _add_step(self, number: int, parts: list[Part]) -> bool:
        """Add a step to the prompt. Return `False` if one of its calls is still waiting."""
        calls = _calls_in(parts)
        if any(is_waiting(self.ctx, call) for call in calls):
            return False
        messages = list(as_steps(self.ctx.source.draft.reducer, [parts]))
        self._steps += messages
        self.prompt += messages
        self.text, self._cut_text = self._cut_text + (messages[0].text if messages else ""), ""
        reason = self._answers.get(str(number))
        if calls:
            self._is_done = False
        elif reason is None or (reason in CUT_SHORT_BY and number <= self._allowance):
            self._is_done, self._cut_text = False, self.text
            if messages:
                self.prompt.append(Message.user(GO_ON))
        else:
            self._is_done = reason == "content-filter" or not self._asks_again(number)
        return True

    def _asks_again(self, number: int) -> bool:
        """If the answer does not fit the output type and tries are left, tell the model why."""
        if self.output is None or self._invalid_outputs == _OUTPUT_RETRIES:
            return False
        if complaint := self.output.complaint(self.text):
            if number > self._allowance:
                self._invalid_outputs += 1
            self.prompt.append(Message.user(complaint))
        return complaint is not None

    def _parts_from(self, start: int) -> defaultdict[int, list[Part]]:
        """Return this agent's text, reasoning and calls from a position on, by step."""
        steps: defaultdict[int, list[Part]] = defaultdict(list)
        draft, positions = self.ctx.source.draft, self.ctx.source.cursor.positions
        for index in positions[bisect.bisect_left(positions, start) :]:
            if isinstance(part := draft.reducer.part(index), Said):
                steps[notes.origin_of(draft.notes, index)[1]].append(part)
        return steps


def _calls_in(parts: Sequence[Part]) -> list[ToolPart]:
    return [part for part in parts if isinstance(part, ToolPart)]
