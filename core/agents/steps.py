"""One step of the loop: its plan, its model call, and its record."""

import functools
import time
from collections.abc import Callable, Sequence

import attrs

from ..engine.metrics import FIRST_CHUNK
from ..engine.tasks import MaybeAwaitable
from ..engine.tracing import span
from ..protocol.codec import JsonObject
from ..protocol.errors import ModelError
from ..protocol.messages import Message
from .backoff import Backoff
from .metering import call_model
from .model import Model, ModelRequest, ModelResponse, ModelSettings, ToolSpec
from .output import StepWriter
from .probes import probe
from .prompting.builder import PromptBuilder
from .prompting.portable import portable_instructions, portable_tools
from .prompting.rejections import PromptRejected
from .prompting.summaries import Summarize, Summarizer
from .prompting.tokens import count_overhead
from .stage_context import StageContext
from .tools import Tool

StopCondition = Callable[[Sequence[Message]], MaybeAwaitable[bool]]
"""Sees the agent's steps so far, one message each, and says whether to stop."""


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


@attrs.define
class ModelCaller:
    """Makes the model calls of one agent in one message. The options are the agent's."""

    ctx: StageContext
    output_schema: JsonObject | None
    retries: int
    context_window: int | None
    compaction: Summarize | None
    _builders: dict[str, PromptBuilder] = attrs.field(factory=dict[str, PromptBuilder], init=False)

    async def call(self, plan: StepPlan) -> tuple[StepWriter, ModelResponse]:
        """Stream one model call into the message, trying again only while it has shown nothing."""
        ctx, model, settings = self.ctx, plan.model, plan.settings
        writer = StepWriter(ctx, plan.tools)
        facts = {
            "gen_ai.conversation.id": ctx.chat_id,
            "gen_ai.provider.name": model.provider,
            "gen_ai.request.model": model.name,
            "gen_ai.request.temperature": settings.temperature,
            "gen_ai.request.top_p": settings.top_p,
            "gen_ai.request.max_tokens": settings.max_output_tokens,
            "gen_ai.request.seed": settings.seed,
            "gen_ai.output.type": "json" if self.output_schema else None,
        }
        ctx.source.draft.facts["model"] = model.name
        with span("chat", model.name, facts) as describe:
            response = await self._generate(plan, writer)
            describe(
                {
                    "gen_ai.response.model": response.model,
                    "gen_ai.response.finish_reasons": [response.finish_reason.replace("-", "_")],
                    **response.usage.to_attributes(),
                }
            )
        writer.end_part()
        return writer, response

    async def _generate(self, plan: StepPlan, writer: StepWriter) -> ModelResponse:
        builder, backoff = self._builder_for(plan.model), Backoff(self.retries)
        while True:
            request = await self._request(builder, plan)
            began = time.perf_counter()
            try:
                response = await call_model(
                    self.ctx, plan.model, request, writer, count_output=writer.count_output
                )
            except ModelError as error:
                if writer.has_output:
                    await builder.confirm()
                    raise
                # A temporary failure uses up its retries before the prompt is changed.
                if not await backoff.wait(error):
                    if not isinstance(error, PromptRejected):
                        raise
                    passes = functools.partial(probe, self.ctx, plan.model, request, self.retries)
                    if not await builder.retry(error, probe=passes):
                        raise
                    del passes
            else:
                await builder.confirm()
                return response
            finally:
                if first := writer.first_output_at:
                    FIRST_CHUNK.record(first - began, "chat", plan.model.provider, plan.model.name)
            # The request may hold large files, and the next one holds them again.
            del request

    async def _request(self, builder: PromptBuilder, plan: StepPlan) -> ModelRequest:
        tools = portable_tools(plan.tools)
        overhead = functools.partial(_overhead, plan.instructions, tools, self.output_schema)
        return ModelRequest(
            instructions=portable_instructions(plan.instructions),
            messages=await builder.build(plan.messages, overhead, plan.settings.max_output_tokens),
            tools=tools,
            settings=plan.settings,
            output_schema=self.output_schema,
            resources=self.ctx.resources,
        )

    def _builder_for(self, model: Model) -> PromptBuilder:
        if (name := f"{model.provider}:{model.name}") not in self._builders:
            ctx, compaction = self.ctx, self.compaction
            # A model need not be a subclass of Model.
            self._builders[name] = PromptBuilder(
                ctx,
                name,
                context_window=self.context_window or getattr(model, "context_window", None),
                takes_file=getattr(model, "takes_file", lambda _type, _is_link: True),
                summarizer=compaction and Summarizer(ctx, compaction, model, name, self.retries),
            )
        return self._builders[name]


def _overhead(instructions: str | None, tools: list[ToolSpec], output: JsonObject | None) -> int:
    schemas = [[tool.name, tool.description, tool.parameters] for tool in tools]
    return count_overhead(instructions, [*schemas, output] if output else schemas)
