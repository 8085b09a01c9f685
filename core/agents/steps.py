"""One step of the loop: its plan, its model call, and its record."""

import random
from collections.abc import Callable, Sequence

import anyio
import attrs

from ..engine.log import logger
from ..engine.tasks import MaybeAwaitable
from ..engine.tracing import span
from ..protocol.codec import JsonObject
from ..protocol.errors import ModelError
from ..protocol.messages import Message
from .model import Model, ModelRequest, ModelResponse, ModelSettings
from .output import StepWriter
from .stage_context import StageContext
from .tools import Tool

StopCondition = Callable[[Sequence[Message]], MaybeAwaitable[bool]]
"""Sees the agent's steps so far, one message each, and says whether to stop."""

_FIRST_DELAY = 0.5
_LONGEST_DELAY = 60


def has_tool_call(name: str) -> StopCondition:
    """Stop after a step in which this tool gave a result."""
    return lambda steps: any(
        call.tool_name == name and call.state == "output-available" for call in steps[-1].tool_calls
    )


@attrs.define(kw_only=True)
class StepPlan:
    """What the next step will use. `prepare_step` may change it, for that step alone.

    `number` counts from 0. `steps` has the agent's earlier steps, which also end `messages`.
    """

    number: int
    steps: Sequence[Message]
    model: Model
    instructions: str | None
    tools: list[Tool]
    messages: list[Message]
    settings: ModelSettings


async def call_model(
    ctx: StageContext, plan: StepPlan, output_schema: JsonObject | None, retries: int
) -> tuple[StepWriter, ModelResponse]:
    """Stream one model call into the message, trying again only while it has shown nothing."""
    model, settings = plan.model, plan.settings
    request = ModelRequest(
        instructions=plan.instructions,
        messages=plan.messages,
        tools=[tool.spec for tool in plan.tools],
        settings=settings,
        output_schema=output_schema,
        resources=ctx.resources,
    )
    writer = StepWriter(ctx, {tool.name for tool in plan.tools if tool.dynamic}.__contains__)
    facts = {
        "gen_ai.conversation.id": ctx.chat_id,
        "gen_ai.provider.name": model.provider,
        "gen_ai.request.model": model.name,
        "gen_ai.request.temperature": settings.temperature,
        "gen_ai.request.top_p": settings.top_p,
        "gen_ai.request.max_tokens": settings.max_output_tokens,
        "gen_ai.request.seed": settings.seed,
        "gen_ai.output.type": "json" if output_schema else None,
    }
    ctx.source.draft.facts["model"] = model.name
    with span("chat", model.name, facts) as describe:
        response = await _generate(model, request, writer, retries)
        describe(
            {
                "gen_ai.response.model": response.model,
                "gen_ai.response.finish_reasons": [response.finish_reason.replace("-", "_")],
                **response.usage.to_attributes(),
            }
        )
    writer.end_part()
    return writer, response


async def _generate(
    model: Model, request: ModelRequest, writer: StepWriter, retries: int
) -> ModelResponse:
    for attempt in range(retries):
        try:
            return await model.generate(request, writer)
        except ModelError as error:
            delay = error.retry_after
            if delay is None:
                delay = min(_FIRST_DELAY * 2**attempt * random.uniform(1, 1.5), _LONGEST_DELAY)
            if not error.retryable or writer.has_output or delay > _LONGEST_DELAY:
                raise
            logger().warning("model call will be retried", error=str(error), delay=round(delay, 1))
            await anyio.sleep(delay)
    return await model.generate(request, writer)
