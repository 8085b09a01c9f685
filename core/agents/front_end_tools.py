"""Offers a front end's tools beside an agent's own, which always come first."""

from collections.abc import Collection, Sequence

from ..engine.context import Context
from ..engine.front_end import FrontEndTool
from ..engine.questions import ASK_USER
from ..protocol.codec import JsonObject
from .tools import Tool, Toolset


def declared_tools(ctx: Context) -> list[Tool]:
    """Return the tools that the run's front end has declared, as client tools."""
    return [_client_tool(tool) for tool in ctx.front_end.tools]


def merge_tools(ctx: Context, own: Sequence[Tool], brought: Sequence[Tool]) -> list[Tool]:
    """Return the agent's tools, and then the front end's whose names are free."""
    if not brought:
        return list(own)
    clients = {tool.name for tool in own if tool.execute is None}
    return [*own, *with_free_names(ctx, brought, [tool.name for tool in own], clients)]


def with_free_names(
    ctx: Context, brought: Sequence[Tool], own: Collection[str], clients: Collection[str]
) -> list[Tool]:
    """Return the front end's tools that have none of the agent's `own` names.

    Each tool that is left out gets a notice, unless its name is in `clients`. Those are the agent's
    own client tools, which the front end runs and so may well declare too.
    """
    taken, free = {ASK_USER, *own}, list[Tool]()
    for tool in brought:
        if tool.name not in taken:
            taken.add(tool.name)
            free.append(tool)
        elif tool.execute or tool.name not in clients:
            _add_left_out_notice(ctx, tool.name)
    return free


def without_reserved(ctx: Context, brought: Sequence[Tool], own: Sequence[Toolset]) -> list[Tool]:
    """Leave out the front end's tools whose names a toolset reserves, even while it is down."""
    reserved = {tool.name for tool in brought if any(item.reserves(tool.name) for item in own)}
    for name in sorted(reserved):
        _add_left_out_notice(ctx, name)
    return [tool for tool in brought if tool.name not in reserved]


def _add_left_out_notice(ctx: Context, name: str) -> None:
    text = f"The front end's tool {name} was left out, because its name is taken."
    ctx.add_notice("tool-left-out", text)


def _client_tool(tool: FrontEndTool) -> Tool:
    schema: JsonObject = {"type": "object", "properties": {}, **(tool.parameters or {})}
    return Tool(name=tool.name, describe=lambda: (tool.description, schema), dynamic=True)
