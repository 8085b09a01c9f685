"""The tool loop."""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import anyio

from ..engine.context import Context
from ..engine.tasks import MaybeAwaitable, resolve
from ..engine.usage import Usage
from ..protocol.chunks import FinishStep, StartStep
from ..protocol.codec import Json
from ..protocol.errors import UsageError
from ..protocol.messages import Message
from .calls import run_calls, run_decided
from .model import Model, ModelSettings
from .prompt import as_prompt, as_steps
from .stage import AgentResult, Stage, calls_in, own_steps
from .steps import StepPlan, StopCondition, call_model
from .structured import InvalidOutput, OutputType
from .subagents import delegate
from .tools import Tool, Toolset, as_tool

Output = TypeVar("Output")
_OUTPUT_RETRIES = 2


class Agent(Stage[Output]):
    """A handler that calls a model and its tools until the model has no more calls.

    - `instructions` is text, or a function of the context that gives it.
    - `output` is a type. The model is asked for JSON that fits it, with two more tries.
    - The loop also ends after `max_steps`, or when one of `stop_when` holds.
    - `prepare_step` may change the plan before each step.
    - A failed model call is tried `retries` more times, if it had shown nothing.
    - `name` tells agents apart after a pause. By default their tools' names do.
    """

    def __init__(
        self,
        model: Model,
        *,
        instructions: str | Callable[[Context], MaybeAwaitable[str]] | None = None,
        tools: Sequence[Tool | Toolset | Callable[..., Any]] = (),
        output: type[Output] = str,
        settings: ModelSettings | None = None,
        max_steps: int = 20,
        stop_when: StopCondition | Sequence[StopCondition] = (),
        prepare_step: Callable[[Context, StepPlan], MaybeAwaitable[object]] | None = None,
        retries: int = 2,
        name: str | None = None,
    ) -> None:
        if not hasattr(model, "generate"):
            raise UsageError(f"Expected a model, got {type(model).__name__}. Use load_model().")
        if max_steps < 1:
            raise UsageError("max_steps must be at least 1.")
        self._model = model
        self._instructions = instructions
        self._toolsets = [item for item in tools if isinstance(item, Toolset)]
        self._tools = [as_tool(item) for item in tools if not isinstance(item, Toolset)]
        self._output = None if output is str else OutputType(output)
        self._settings = settings or ModelSettings()
        self._max_steps = max_steps
        self._stop_when = [stop_when] if callable(stop_when) else list(stop_when)
        self._prepare_step = prepare_step
        self._retries = retries
        tool_names = ",".join(sorted(_by_name(self._tools)))
        super().__init__(name or f"agent-{zlib.crc32(tool_names.encode()):08x}")

    def as_tool(self, name: str, description: str, *, timeout: float | None = 600) -> Tool:
        """Offer this agent to another, which gives it a task and sees only its output.

        Clients see its whole message, growing, as the call's output.
        """
        if waits := [t.name for t in self._tools if t.needs_approval or t.execute is None]:
            raise UsageError(
                f"An agent that is a tool cannot wait for the client, but {waits[0]} would. "
                "Give that tool to the parent, or await this agent from the handler."
            )
        return delegate(self, name, description, timeout)

    def dump(self, output: Output) -> Json:
        return None

    def load(self, text: str, recorded: Json) -> Output:
        return self._parse(text)

    async def perform(self, ctx: Context, messages: list[Message]) -> AgentResult[Output] | None:
        tools = [*self._tools, *await self._listed_tools(ctx)]
        plan_step = functools.partial(self._plan, ctx, messages, tools)
        usage = Usage.from_wire(ctx.recall())
        steps: list[Message] = []
        if ctx.is_continuation and (earlier := own_steps(ctx)):
            steps = list(as_steps(ctx.message, earlier[:-1]))
            paused = calls_in(earlier[-1])
            if any(call.state == "approval-responded" for call in paused):
                await run_decided(ctx, paused, _by_name((await plan_step(steps)).tools))
            if any(call.is_waiting for call in paused):
                return None
            steps = list(as_steps(ctx.message, own_steps(ctx)))

        complaints: list[Message] = []
        attempts, text = 0, steps[-1].text if steps else ""
        while not self._should_stop(ctx, steps):
            plan = await plan_step(steps, complaints)
            start = len(ctx.source.draft.reducer)
            ctx.write(StartStep())
            schema = self._output and self._output.schema
            writer, response = await call_model(ctx, plan, schema, self._retries)
            usage += response.usage
            reason = ctx.source.draft.finish_reason = response.finish_reason
            if writer.calls:
                cut = reason in ("length", "content-filter")
                await run_calls(ctx, writer.calls.values(), _by_name(plan.tools), cut=cut)
            ctx.write(FinishStep())
            parts = own_steps(ctx, start)
            if any(call.is_waiting for step in parts for call in calls_in(step)):
                ctx.remember(usage)
                return None
            step = list(as_steps(ctx.message, parts))
            steps += step
            text, complaints = step[0].text if step else "", []
            if not writer.calls:
                try:
                    return AgentResult(text, self._parse(text), usage)
                except InvalidOutput as error:
                    if (attempts := attempts + 1) > _OUTPUT_RETRIES:
                        raise
                    complaints = [Message.user(error.complaint)]
        return AgentResult(text, self._parse(text), usage)

    def _should_stop(self, ctx: Context, steps: list[Message]) -> bool:
        if ctx.source.step >= self._max_steps:
            return True
        return bool(steps) and any(condition(steps) for condition in self._stop_when)

    def _parse(self, text: str) -> Any:
        return self._output.parse(text) if self._output else text

    async def _listed_tools(self, ctx: Context) -> list[Tool]:
        if not self._toolsets:
            return []
        listed: dict[Toolset, Sequence[Tool]] = {}

        async def fetch(toolset: Toolset) -> None:
            listed[toolset] = await toolset.tools(ctx)

        async with anyio.create_task_group() as tasks:
            for toolset in self._toolsets:
                tasks.start_soon(fetch, toolset)
        return [tool for toolset in self._toolsets for tool in listed[toolset]]

    async def _plan(
        self,
        ctx: Context,
        messages: list[Message],
        tools: list[Tool],
        steps: list[Message],
        complaints: Sequence[Message] = (),
    ) -> StepPlan:
        instructions = self._instructions
        plan = StepPlan(
            number=len(steps),
            steps=tuple(steps),
            model=self._model,
            instructions=await resolve(instructions(ctx))
            if callable(instructions)
            else instructions,
            tools=list(tools),
            messages=[*messages, *steps, *complaints],
            settings=self._settings,
        )
        if self._prepare_step:
            await resolve(self._prepare_step(ctx, plan))
            plan.tools = [as_tool(tool) for tool in plan.tools]
            plan.messages = as_prompt(plan.messages)
        _by_name(plan.tools)
        return plan


def _by_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise UsageError(f"Two tools are named {tool.name!r}.")
    return named
