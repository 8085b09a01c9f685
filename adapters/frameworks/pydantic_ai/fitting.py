"""Runs a pydantic-ai agent on the builder's prompt, and again on a new one when that is needed.

A new run goes on from the steps in the message, as one does after a crash, so it repeats no tool.
Changing the messages of a single request instead would go around the agent's history processors.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from pydantic_ai import RunContext
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent, AgentRunResult
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from ....core.agents.prompting.schemas import portable_schema
from ....core.agents.prompting.tokens import count_overhead
from ....core.engine.tasks import first_cause
from ....core.protocol.codec import JsonObject
from ...models.prompt_rules import PromptRules
from ...models.pydantic_ai_messages import to_model_messages
from ...models.sdk_errors import is_from_sdk
from ..calls import Calls
from ..prompts import HostedPrompt
from .endings import cut_short_by

Output = TypeVar("Output")


class _Outdated(Exception):
    """Ends a run whose next request would not fit the window, or must show a tool's files."""


class PromptFitter(AbstractCapability[Any]):
    """Watches a run's requests. `has_output` says whether the current one has shown anything."""

    def __init__(self, prompt: HostedPrompt, calls: Calls, has_output: Callable[[], bool]) -> None:
        self._prompt = prompt
        self._calls = calls
        self._has_output = has_output
        self._model_error: Exception | None = None

    async def run(
        self, agent: AbstractAgent[Any, Output], options: JsonObject, resumed: JsonObject
    ) -> AgentRunResult[Output]:
        """Run the agent. After a pause, `resumed` has the arguments that it goes on from."""
        while True:
            history = await self._prompt.build(with_own_steps=not resumed)
            start = resumed or _split(await to_model_messages(history))
            try:
                return await agent.run(**options | start)
            except Exception as error:
                resumed, cause = {}, first_cause(error)
                self._calls.has_new_files = False
                is_models, self._model_error = error is self._model_error, None
                if (is_models or is_from_sdk(cause)) and not cut_short_by(cause):
                    await self._prompt.recover(cause, may_retry=not self._has_output())
                elif not isinstance(cause, _Outdated):
                    raise

    def get_ordering(self) -> CapabilityOrdering:
        # The agent's own capabilities get the first chance to recover from an error.
        return CapabilityOrdering(position="outermost")

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._calls.has_new_files:
            raise _Outdated
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        request_context.model_request_parameters = _with_portable_schemas(
            request_context.model_request_parameters, self._prompt.rules
        )
        if self._prompt.has_window:
            self._prompt.overhead = overhead_of(request_context)
            if await self._prompt.is_outgrown():
                raise _Outdated
        return request_context

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: ai.ModelResponse,
    ) -> ai.ModelResponse:
        await self._prompt.confirm()
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ai.ModelResponse:
        self._model_error, self._prompt.overhead = error, overhead_of(request_context)
        raise error


def _with_portable_schemas(
    parameters: ModelRequestParameters, rules: PromptRules
) -> ModelRequestParameters:
    """Change only what the model is shown. pydantic-ai validates against the true types."""

    def portable(tool: ToolDefinition) -> ToolDefinition:
        schema = rules.schema(portable_schema(tool.parameters_json_schema))
        strict = rules.strict if tool.strict is None else tool.strict
        return replace(tool, parameters_json_schema=schema, strict=strict)

    if output := parameters.output_object:
        output = replace(output, json_schema=rules.schema(portable_schema(output.json_schema)))
    return replace(
        parameters,
        function_tools=[*map(portable, parameters.function_tools)],
        output_tools=[*map(portable, parameters.output_tools)],
        output_object=output,
    )


def overhead_of(request: ModelRequestContext) -> int:
    """Return the tokens of a request's instructions and tools."""
    parameters = request.model_request_parameters
    first = request.messages[0].parts if request.messages else ()
    texts = [part.content for part in first if isinstance(part, ai.SystemPromptPart)]
    texts += [part.content for part in parameters.instruction_parts or ()]
    tools = [*parameters.function_tools, *parameters.output_tools]
    schemas = ([tool.name, tool.description, tool.parameters_json_schema] for tool in tools)
    return count_overhead("\n".join(texts), schemas)


def _split(history: list[ai.ModelMessage]) -> JsonObject:
    """Split off the last user message, so that tools see it as `ctx.prompt`."""
    match history:
        case [*earlier, ai.ModelRequest(parts=[ai.UserPromptPart(content=prompt)])]:
            return {"message_history": earlier, "user_prompt": prompt}
        case _:
            return {"message_history": history}
