"""An agent: a model, its instructions and its tools."""

import functools
import linecache
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import anyio

from ..engine.context import Context
from ..engine.identity import DEFAULT_NAME, checksum
from ..engine.shared import SharedMessages, copy_of, taken_from_app
from ..engine.tasks import MaybeAwaitable, resolve
from ..protocol.codec import Json
from ..protocol.errors import UsageError
from ..protocol.messages import Message
from .front_end_plans import adapt_plan, with_sampling
from .front_end_tools import declared_tools, merge_tools, without_reserved
from .functions import as_tool
from .loop import Loop
from .model import Model, ModelSettings
from .prompting.conversation import as_prompt
from .prompting.memory import check_window
from .prompting.summaries import Summarize
from .stage import AgentResult, Stage
from .stage_context import StageContext
from .steps import ModelCaller, StepPlan, StopCondition
from .structured import OutputType
from .subagents import delegate
from .tools import Tool, Toolset, by_name
from .unverified_calls import mark_name_clashes

Output = TypeVar("Output")
PrepareStep = Callable[[Context, StepPlan], MaybeAwaitable[object]]


class Agent(Stage[Output]):
    """A handler that calls a model and its tools until the model has no more calls.

    - `instructions` is text, or a function of the context that gives it.
    - `tools` are functions, `Tool`s, or `Toolset`s such as an MCP server.
    - `settings` go with each model call.
    - `output` is a type. The model is asked for JSON that fits it, with two more tries.
    - The loop also ends after `max_steps`, or when one of `stop_when` holds.
    - `prepare_step` may change the plan before each step.
    - A failed model call is tried `retries` more times, if it had shown nothing.
    - `context_window` is the model's, in tokens, for a server that cuts a prompt in silence.
    - `compaction=Summarize()` puts a summary in place of the turns that no longer fit.
    - `name` tells agents apart when the handler runs again. By default their instructions and
      tools do.
    """

    is_durable = True
    only_reads = True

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
        prepare_step: PrepareStep | None = None,
        retries: int = 2,
        context_window: int | None = None,
        compaction: Summarize | None = None,
        name: str | None = None,
    ) -> None:
        if not hasattr(model, "generate"):
            raise UsageError(f"Expected a model, got {type(model).__name__}. Use load_model().")
        if max_steps < 1:
            raise UsageError("max_steps must be at least 1.")
        if not isinstance(cast(object, compaction), Summarize | None):
            raise UsageError(f"compaction is Summarize() or None, not {compaction!r}.")
        check_window(context_window)
        self._model = model
        self._instructions = instructions
        self._toolsets = [item for item in tools if isinstance(item, Toolset)]
        self._tools = [as_tool(item) for item in tools if not isinstance(item, Toolset)]
        self.output_type = output
        self._output = None if output is str else OutputType(output)
        self._settings = settings or ModelSettings()
        self._max_steps = max_steps
        self._stop_when = [stop_when] if callable(stop_when) else list(stop_when)
        self._prepare_step = prepare_step
        self._retries = retries
        self._context_window = context_window
        self._compaction = compaction
        tool_names = ",".join(sorted(by_name(self._tools)) + ["*"] * len(self._toolsets))
        traits = (
            getattr(model, "name", ""),
            getattr(output, "__name__", ""),
            _traits_of(instructions),
            None if name else _defining_line(),
        )
        super().__init__(
            name or f"{DEFAULT_NAME}{checksum(tool_names):08x}",
            instructions if isinstance(instructions, str) else "",
            traits=repr(traits),
            is_named=bool(name),
        )

    def as_tool(self, name: str, description: str, *, timeout: float | None = 600) -> Tool:
        """Offer this agent to another, which gives it a task and sees only its output.

        Clients see its whole message, growing, as the call's output.
        """
        return delegate(self, name, description, timeout)

    @property
    def listed_tools(self) -> Sequence[Tool]:
        """The tools that are known before a run."""
        return self._tools

    @property
    def has_unlisted_tools(self) -> bool:
        """Whether a run may have more tools than those."""
        return bool(self._toolsets or self._prepare_step)

    def may_call(self, tool_name: str) -> bool:
        return self.has_unlisted_tools or any(tool.name == tool_name for tool in self._tools)

    def dump(self, output: Output) -> Json:
        return None

    def load(self, text: str, recorded: Json) -> Output:
        return self._parse(text)

    async def perform(
        self, ctx: StageContext, messages: list[Message]
    ) -> AgentResult[Output] | None:
        lent = ctx.front_end.toolsets
        listed = await _list_tools(ctx, [*self._toolsets, *lent])
        own = [*self._tools, *(tool for item in self._toolsets for tool in listed[item])]
        brought = [*(tool for item in lent for tool in listed[item]), *declared_tools(ctx)]
        brought = without_reserved(ctx, brought, self._toolsets)
        added = [await item.instructions(ctx) for item in (*self._toolsets, *lent)]
        added.append(ctx.front_end.instructions)
        schema = self._output.schema if self._output else ctx.front_end.output_schema
        _, memo = ctx.history
        loop = Loop(
            ctx=ctx,
            prompt=await mark_name_clashes(messages, own, memo),
            plan=functools.partial(self._plan, ctx, own, brought, added),
            output=self._output,
            max_steps=self._max_steps,
            stop_when=self._stop_when,
            caller=ModelCaller(ctx, schema, self._retries, self._context_window, self._compaction),
        )
        if await loop.run():
            if self._output and ctx.cut_short == "content-filter":
                self._output.check_not_refused(loop.text)
            return AgentResult(loop.text, self._parse(loop.text), loop.usage)
        return None

    def _parse(self, text: str) -> Any:
        return self._output.parse(text) if self._output else text

    async def _plan(
        self,
        ctx: StageContext,
        own: list[Tool],
        brought: list[Tool],
        added_instructions: list[str | None],
        prompt: list[Message],
        steps: list[Message],
    ) -> StepPlan:
        instructions = self._instructions
        if callable(instructions):
            instructions = await resolve(instructions(ctx))
        plan = StepPlan(
            number=len(steps),
            steps=tuple(steps),
            model=self._model,
            instructions="\n\n".join(filter(None, [instructions, *added_instructions])) or None,
            tools=merge_tools(ctx, own, brought),
            messages=list(prompt),
            settings=self._settings
            if self._output
            else with_sampling(self._settings, ctx.front_end),
        )
        if self._prepare_step:
            await _prepare(self._prepare_step, ctx, plan, brought)
        await adapt_plan(plan, ctx)
        return plan


async def _prepare(hook: PrepareStep, ctx: Context, plan: StepPlan, brought: list[Tool]) -> None:
    """Let `prepare_step` change a plan, and check what it has made of it."""
    prompt, given = plan.messages, SharedMessages(plan.messages)
    plan.messages = cast(list[Message], given)
    returned = await resolve(hook(ctx, plan))
    if returned is not plan and isinstance(returned, dict | StepPlan):
        raise UsageError("prepare_step changes the plan that it is given. It returns nothing.")
    # A tool that prepare_step has added is the agent's own too.
    kept = [tool for tool in brought if tool in plan.tools]
    plan.tools = merge_tools(ctx, [as_tool(tool) for tool in plan.tools if tool not in kept], kept)
    if plan.messages is given and not given.is_changed:
        plan.messages = prompt
        return
    originals, wanted, plan.messages = given.unchanged_copies(), [*plan.messages], []
    for message in wanted:
        if original := originals.get(id(message)):
            plan.messages.append(original)
        else:
            plan.messages += map(taken_from_app, as_prompt([copy_of(message)]))


async def _list_tools(ctx: Context, toolsets: list[Toolset]) -> dict[Toolset, Sequence[Tool]]:
    """Ask the toolsets side by side."""
    listed: dict[Toolset, Sequence[Tool]] = {}

    async def fetch(toolset: Toolset) -> None:
        listed[toolset] = await toolset.tools(ctx)

    if toolsets:
        async with anyio.create_task_group() as tasks:
            for toolset in toolsets:
                tasks.start_soon(fetch, toolset)
    return listed


def _traits_of(instructions: object) -> list[str]:
    """Return the name and the texts of a function that gives instructions."""
    constants = getattr(getattr(instructions, "__code__", None), "co_consts", ())
    return [getattr(instructions, "__name__", ""), *(c for c in constants if isinstance(c, str))]


def _defining_line() -> str:
    """Return the code that is making an agent, such as `title = Agent(model)`.

    It tells apart agents that differ in nothing else. The line's number is not used, since a deploy
    may change that.
    """
    frame = sys._getframe(2)  # pyright: ignore[reportPrivateUsage]
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
