"""Applies what a front end asks of a step: its tool choice, its settings and its own history."""

import attrs

from ..engine.front_end import FrontEnd
from ..protocol.codec import JsonObject
from ..protocol.errors import BadRequest
from .model import ModelSettings
from .stage_context import StageContext
from .steps import StepPlan
from .unverified_calls import unmark


async def adapt_plan(plan: StepPlan, ctx: StageContext) -> None:
    """Change a finished plan. Where the agent has made a choice of its own, that one holds."""
    front_end, (_, memo) = ctx.front_end, ctx.history
    declared = {tool.name for tool in front_end.tools}
    theirs = {
        tool.name
        for tool in plan.tools
        if tool.name in declared and tool.execute is None and not tool.needs_approval
    }
    if theirs:
        plan.messages = await unmark(plan.messages, theirs, memo)
    if front_end.allowed_tools is not None:
        withheld = theirs.difference(front_end.allowed_tools)
        plan.tools = [tool for tool in plan.tools if tool.name not in withheld]
    if front_end.requires_call and plan.settings.tool_choice in (None, "auto"):
        _require_call(plan, theirs)


def with_sampling(own: ModelSettings, front_end: FrontEnd) -> ModelSettings:
    """Return the agent's settings, with those of the front end that apply."""
    if not front_end.sampling:
        return own
    return attrs.evolve(
        own, **sampling_changes(attrs.asdict(own, recurse=False), front_end.sampling)
    )


def sampling_changes(own: JsonObject, asked: JsonObject) -> JsonObject:
    """Return the front end's settings where the agent has none. The lower token limit wins."""
    changes = {name: value for name, value in asked.items() if own.get(name) is None}
    if limit := asked.get("max_output_tokens"):
        changes["max_output_tokens"] = min(limit, own.get("max_output_tokens") or limit)
    return changes


def cannot_call() -> BadRequest:
    """Return the refusal for a front end that requires a call of a tool that cannot be offered."""
    return BadRequest("tool_choice: the agent has a tool of this name, or does not offer it.")


def _require_call(plan: StepPlan, theirs: set[str]) -> None:
    """Offer only the front end's tools, so that no client can force a call of the server's."""
    plan.tools = [tool for tool in plan.tools if tool.name in theirs]
    if not plan.tools:
        raise cannot_call()
    choice = plan.tools[0].name if len(plan.tools) == 1 else "required"
    plan.settings = attrs.evolve(plan.settings, tool_choice=choice)
