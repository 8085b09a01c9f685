"""Writes what a pydantic-ai run does as chunks."""

from collections.abc import Container
from contextlib import suppress
from typing import Any

from pydantic_ai import ModelRequestNode, ModelRetry, RunContext, ToolDefinition
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import RunCancelled, ToolFailed, UsageLimitExceeded
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.settings import ToolOrOutput
from pydantic_ai.ui.vercel_ai.response_types import BaseChunk

from ....core.agents.arguments import read_arguments
from ....core.agents.inputs import explain_failure
from ....core.agents.output import StepWriter
from ....core.agents.stage_context import StageContext
from ....core.protocol import codec
from ....core.protocol.chunks import Chunk, FinishStep, StartStep
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import JSONError
from ...models.pydantic_ai_cuts import check_whole, finish_reason_of, require_finish_reason
from ...models.pydantic_ai_messages import PartWriter
from ..calls import Calls
from ..checks import reason_to_refuse
from .files import read_result, serializable
from .privacy import OutputPrivacy


class RunWriter(AbstractCapability[Any]):
    """The capability that one run is given. It commits tool calls, and marks the steps."""

    def __init__(self, ctx: StageContext, calls: Calls, privacy: OutputPrivacy) -> None:
        self._ctx = ctx
        self._calls = calls
        self._privacy = privacy
        self.has_tool_output = False
        """Whether an output tool has given the run's output."""
        self._output_tools: set[str] = set()
        self._refusals: dict[str, str] = {}
        self._accepted_outputs: list[ai.ToolReturnPart] = []
        self._new_writer()

    @property
    def has_output(self) -> bool:
        """Whether the current step has shown anything."""
        return self._writer.has_output

    def count_output(self) -> int:
        """Return an estimate of the tokens that the current step has shown."""
        return self._writer.count_output()

    def end_step(self) -> None:
        """Close the open text, and the calls of output tools that pydantic-ai has accepted.

        Those results wait until here, so that a crash never leaves one without the stage's result.
        """
        self._writer.end_part()
        for result in self._accepted_outputs:
            self._calls.confirm(result.tool_call_id, result.model_response_str())
        self._accepted_outputs.clear()

    def get_ordering(self) -> CapabilityOrdering:
        # The agent's own capabilities get the first chance to recover from an error.
        return CapabilityOrdering(position="outermost")

    async def wrap_node_run(self, ctx: RunContext[Any], *, node: Any, handler: Any) -> Any:
        if isinstance(node, ModelRequestNode):
            self._finish_step()
            await self._ctx.next_step()
        with self._ctx.finishing_step(), self._ctx.uninterrupted():
            return await handler(node)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._begin_step()
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # This runs for each attempt, since a fallback may change the model between them.
        require_finish_reason(request_context.model)
        parameters = request_context.model_request_parameters
        self._output_tools = {tool.name for tool in parameters.output_tools}
        for tool in (*parameters.function_tools, *parameters.output_tools):
            self._calls.schemas[tool.name] = tool.parameters_json_schema
        return request_context

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: ai.ModelResponse,
    ) -> ai.ModelResponse:
        # pydantic-ai itself goes on with a response that the provider has suspended.
        if response.state != "suspended":
            check_whole(response)
        self._parts.finish(response)
        calls, reason = response.tool_calls, finish_reason_of(response)
        allowed = _allowed(request_context, self._output_tools)
        self._refusals = {}
        for call in calls:
            key, name = call.tool_call_id, call.tool_name
            if schema := self._calls.schemas.get(name):
                _decode_input(call, schema)
            text, is_last = call.args_as_json_str(), call is calls[-1]
            if cause := reason_to_refuse(name, text, reason, is_last=is_last, allowed=allowed):
                self._refusals[key] = cause
            # One of the agent's capabilities may have put in a call that was never streamed.
            if key not in self._calls.pending and not self._is_hidden(call):
                self._calls.add(key, name, call.args_as_dict())
        return response

    async def on_event(self, ctx: RunContext[Any], *, event: ai.AgentStreamEvent) -> None:
        if isinstance(event, ai.PartStartEvent | ai.PartEndEvent) and self._is_hidden(event.part):
            return
        self._parts.write(event)
        match event:
            case ai.PartDeltaEvent():
                pass
            case ai.PartEndEvent(part=ai.ToolCallPart(tool_call_id=key)):
                # The call is adopted at its end, since its id may come in a later delta.
                self._calls.adopt(key, self._writer.calls[event.index], self._ctx)
            case ai.ToolResultEvent(part=result):
                await self._show_result(result, getattr(event, "content", None))
            case ai.ModelResponseRejectedEvent():
                self._begin_step()
            case ai.CustomEvent(ui=True):
                payload = event.to_payload()
                self._ctx.write(
                    _as_chunk(payload) or {"type": f"data-{event.name}", "data": payload}
                )
            case _:
                pass

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if cause := self._refusals.get(call.tool_call_id):
            raise ModelRetry(cause)
        return args

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        await self._calls.start(call.tool_call_id)
        return args

    async def after_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ai.ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        result: Any,
    ) -> Any:
        return serializable(result)

    async def on_tool_execute_error(
        self,
        ctx: RunContext[Any],
        *,
        call: ai.ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        error: Exception,
    ) -> Any:
        if isinstance(error, RunCancelled | UsageLimitExceeded):
            raise error
        raise ToolFailed(explain_failure(error, call.tool_name))

    async def before_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any
    ) -> Any:
        if (call := output_context.tool_call) is None:
            self._privacy.validated = output
            return output
        if cause := self._refusals.get(call.tool_call_id):
            raise ModelRetry(cause)
        if self._is_hidden(call):
            self._calls.add(call.tool_call_id, call.tool_name, self._privacy.as_input(output))
        if output_context.has_function:
            await self._calls.start(call.tool_call_id)
        return output

    def _is_hidden(self, part: ai.ModelResponsePart) -> bool:
        if isinstance(part, ai.ToolCallPart):
            return self._privacy.hides_calls and part.tool_name in self._output_tools
        return self._privacy.hides_text and isinstance(part, ai.TextPart)

    def _finish_step(self) -> None:
        self.end_step()
        self._calls.close()
        if self._writer.has_output:  # An empty step is used again by the next request.
            self._ctx.write(FinishStep())

    def _begin_step(self) -> None:
        self._finish_step()
        self._ctx.write(StartStep())
        self._privacy.validated = None
        self._new_writer()

    def _new_writer(self) -> None:
        self._writer = StepWriter(self._ctx)
        self._parts = PartWriter(self._writer)

    async def _show_result(self, result: ai.ToolReturnPart, content: object) -> None:
        key, is_output = result.tool_call_id, result.tool_name in self._output_tools
        if result.outcome == "success" and is_output:
            self._accepted_outputs.append(result)
            self.has_tool_output = True
        elif is_output and self._privacy.hides_calls:
            # The complaint may quote the input.
            await self._calls.fail(key, "The output was not accepted.")
        elif result.outcome != "success":
            await self._calls.fail(key, result.model_response_str(wrap_if_error=False))
        else:
            await self._calls.finish(key, *read_result(result, content))
            metadata: Json = result.metadata
            for item in metadata if metadata.__class__ is list else [metadata]:
                if chunk := _as_chunk(item):
                    self._ctx.write(chunk)


def _decode_input(call: ai.ToolCallPart, schema: JsonObject) -> None:
    """Replace an input in which the model has encoded something as JSON once too often."""
    with suppress(JSONError):
        given = codec.loads_exactly(call.args) if isinstance(call.args, str) else call.args
        if (read := read_arguments(given, schema)) != given:
            call.args = codec.dumps(read).decode()


def _allowed(request: ModelRequestContext, output_tools: set[str]) -> Container[str] | None:
    """Return the tools that the request's `tool_choice` leaves, if it limits them."""
    settings: Any = {**(request.model.settings or {}), **(request.model_settings or {})}
    choice = settings.get("tool_choice")
    if isinstance(choice, ToolOrOutput):
        return output_tools.union(choice.function_tools)
    if choice.__class__ is list:
        return output_tools.union(choice)
    return output_tools if choice == "none" else None


def _as_chunk(value: object) -> Json:
    """Return a chunk of ours, or of pydantic-ai's own AI SDK adapter, in a form to write."""
    if isinstance(value, BaseChunk):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value if isinstance(value, Chunk) else None
