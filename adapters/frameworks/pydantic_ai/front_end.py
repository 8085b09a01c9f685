"""Gives a pydantic-ai run the tools and instructions that the front end has brought."""

import dataclasses
from typing import Any

from pydantic_ai import ExternalToolset, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from ....core.agents.front_end_tools import declared_tools, with_free_names
from ....core.engine.context import Context


class FrontEndCapability(AbstractCapability[Any]):
    """Adds the front end's instructions, and its tools if the run `can_pause` for their results."""

    def __init__(self, ctx: Context, *, can_pause: bool) -> None:
        self._ctx = ctx
        self._can_pause = can_pause

    def get_instructions(self) -> str | None:
        return self._ctx.front_end.instructions or None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        has_tools = self._can_pause and self._ctx.front_end.tools
        return _WithFrontEnd(toolset, self._ctx) if has_tools else None


@dataclasses.dataclass
class _WithFrontEnd(WrapperToolset[Any]):
    own_ctx: Context

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        own = await super().get_tools(ctx)
        clients = {name for name, tool in own.items() if tool.tool_def.kind == "external"}
        free = with_free_names(self.own_ctx, declared_tools(self.own_ctx), own, clients)
        if (allowed := self.own_ctx.front_end.allowed_tools) is not None:
            free = [tool for tool in free if tool.name in allowed]
        definitions = [
            ToolDefinition(
                name=spec.name, description=spec.description, parameters_json_schema=spec.parameters
            )
            for spec in (tool.spec for tool in free)
        ]
        return own | await ExternalToolset[Any](definitions).get_tools(ctx)
