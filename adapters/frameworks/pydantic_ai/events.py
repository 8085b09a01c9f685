"""Writes what a pydantic-ai run does as chunks."""

from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import RunCancelled, ToolFailed, UsageLimitExceeded
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.ui.vercel_ai.response_types import BaseChunk

from ....core.agents.inputs import explain_failure
from ....core.agents.output import StepWriter
from ....core.agents.stage_context import StageContext
from ....core.protocol.chunks import Chunk, StartStep
from ....core.protocol.codec import Json
from ....core.protocol.records import UNSET
from ...models.pydantic_ai_cuts import check_whole, require_finish_reason
from ...models.pydantic_ai_messages import PartWriter
from ..calls import Calls


class Narrator(AbstractCapability[Any]):
    """The capability that one run is given. `response` is the last that its model gave."""

    def __init__(self, ctx: StageContext, calls: Calls) -> None:
        self.response: ai.ModelResponse | None = None
        self._ctx = ctx
        self._calls = calls
        self._new_writer()

    def get_ordering(self) -> CapabilityOrdering:
        # The agent's own capabilities get the first chance to recover from an error.
        return CapabilityOrdering(position="outermost")

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._begin_step()
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        # Here, because a fallback may change the model from one attempt to the next.
        require_finish_reason(request_context.model)
        return request_context

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: ai.ModelResponse,
    ) -> ai.ModelResponse:
        self.response = response
        # pydantic-ai itself goes on with one that the provider has suspended.
        if response.state != "suspended":
            check_whole(response)
        for call in response.tool_calls:
            # One of the agent's capabilities may have put in a call that was never streamed.
            if call.tool_call_id not in self._calls.pending:
                self._calls.add(call.tool_call_id, call.tool_name, call.args_as_dict())
        return response

    async def on_event(self, ctx: RunContext[Any], *, event: ai.AgentStreamEvent) -> None:
        self._parts.write(event)
        match event:
            case ai.PartDeltaEvent():
                pass
            case ai.PartEndEvent(part=ai.ToolCallPart(tool_call_id=key)):
                # Not at its start, since the id may come in a later delta.
                self._calls.adopt(key, self._writer.calls[event.index], self._ctx)
            case ai.ToolResultEvent(part=result):
                self._show_result(result)
            case ai.ModelResponseRejectedEvent():
                self._begin_step()
            case ai.CustomEvent(ui=True):
                payload = event.to_payload()
                self._ctx.write(
                    _as_chunk(payload) or {"type": f"data-{event.name}", "data": payload}
                )
            case _:
                pass

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ai.ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        self._calls.start(call.tool_call_id)
        return args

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

    def _begin_step(self) -> None:
        self._writer.end_part()
        self._calls.close()
        self._ctx.write(StartStep())
        self._new_writer()

    def _new_writer(self) -> None:
        self._writer = StepWriter(self._ctx)
        self._parts = PartWriter(self._writer)

    def _show_result(self, result: ai.ToolReturnPart) -> None:
        key = result.tool_call_id
        if result.outcome != "success":
            self._calls.fail(key, result.model_response_str(wrap_if_error=False))
            return
        output = ai.tool_return_ta.dump_python(result.content, mode="json")
        self._calls.finish(key, output, result.model_response_str() if result.files else UNSET)
        metadata: Json = result.metadata
        for item in metadata if metadata.__class__ is list else [metadata]:
            if chunk := _as_chunk(item):
                self._ctx.write(chunk)


def _as_chunk(value: object) -> Json:
    """Give a chunk of ours, or of pydantic-ai's own AI SDK adapter, in a form to write."""
    if isinstance(value, BaseChunk):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value if isinstance(value, Chunk) else None
