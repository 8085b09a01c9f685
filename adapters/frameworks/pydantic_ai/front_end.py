"""Gives a pydantic-ai run the tools, instructions and settings that the front end has brought."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, cast

from pydantic_ai import ExternalToolset, RunContext, ToolDefinition
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.settings import ModelSettings
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from ....core.agents.front_end_plans import cannot_call, sampling_changes
from ....core.agents.front_end_tools import declared_tools, with_free_names
from ....core.agents.unverified_calls import name_for_model
from ....core.engine.context import Context
from ....core.protocol.codec import JsonObject


class FrontEndCapability(AbstractCapability[Any]):
    """Adds the front end's instructions, and its tools if the run `can_pause` for their results.

    Its sampling settings apply if the agent `answers_in_text`, as they do in an `Agent`.
    """

    def __init__(self, ctx: Context, *, can_pause: bool, answers_in_text: bool) -> None:
        if ctx.front_end.requires_call and not can_pause:
            raise cannot_call()
        self._ctx = ctx
        self._can_pause = can_pause
        self._sampling = ctx.front_end.sampling if answers_in_text else {}
        self._theirs: set[str] = set()
        """The names of the front end's tools that are free in the current step."""

    def get_instructions(self) -> str | None:
        return self._ctx.front_end.instructions or None

    def get_model_settings(self) -> Callable[[RunContext[Any]], ModelSettings]:
        return self._settings

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        has_tools = self._can_pause and self._ctx.front_end.tools
        return _WithFrontEnd(toolset, self._ctx, self._theirs) if has_tools else None

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._theirs:
            request_context.messages = [_unmark(m, self._theirs) for m in request_context.messages]
        if self._ctx.front_end.requires_call:
            # As in an `Agent`, no client can force a call of the server's.
            parameters = request_context.model_request_parameters
            if not (tools := [t for t in parameters.function_tools if t.name in self._theirs]):
                raise cannot_call()
            parameters = dataclasses.replace(parameters, function_tools=tools)
            request_context.model_request_parameters = parameters
        return request_context

    def _settings(self, ctx: RunContext[Any]) -> ModelSettings:
        own = cast(JsonObject, ctx.model_settings or {})
        added = sampling_changes(own | {"max_output_tokens": own.get("max_tokens")}, self._sampling)
        if limit := added.pop("max_output_tokens", None):
            added["max_tokens"] = limit
        if self._ctx.front_end.requires_call and own.get("tool_choice") in (None, "auto"):
            added["tool_choice"] = "required"
        return cast(ModelSettings, added)


@dataclasses.dataclass
class _WithFrontEnd(WrapperToolset[Any]):
    own_ctx: Context
    free_names: set[str]
    """Filled in at each step."""

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        own = await super().get_tools(ctx)
        clients = {name for name, tool in own.items() if tool.tool_def.kind == "external"}
        free = with_free_names(self.own_ctx, declared_tools(self.own_ctx), own, clients)
        self.free_names.clear()
        self.free_names.update(tool.name for tool in free)
        if (allowed := self.own_ctx.front_end.allowed_tools) is not None:
            free = [tool for tool in free if tool.name in allowed]
        definitions = [
            ToolDefinition(
                name=spec.name, description=spec.description, parameters_json_schema=spec.parameters
            )
            for spec in (tool.spec for tool in free)
        ]
        return own | await ExternalToolset[Any](definitions).get_tools(ctx)


def _unmark(message: ai.ModelMessage, offered: Collection[str]) -> ai.ModelMessage:
    parts = [
        dataclasses.replace(part, tool_name=name_for_model(part.tool_name, offered))
        if isinstance(part, ai.ToolCallPart | ai.ToolReturnPart)
        else part
        for part in message.parts
    ]
    return dataclasses.replace(message, parts=parts)
