"""Tools: what they are, and how a typed function becomes one."""

import abc
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypedDict, Unpack, overload

import attrs

from ..engine.context import Context
from ..engine.tasks import MaybeAwaitable
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import UsageError
from .functions import FunctionCall
from .model import ToolSpec

ApprovalRule = bool | Callable[[Context, JsonObject], MaybeAwaitable[bool]]


def _check_name(_: object, __: object, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise UsageError(
            f"Models take tool names of up to 64 ASCII letters, digits, _ and -, not {name!r}. "
            "Give one with name=."
        )


@attrs.frozen(kw_only=True, eq=False)
class Tool:
    """Something that a model can call. `@tool` makes one from a function.

    - `describe` gives the description and the JSON Schema of the input.
    - `validate` turns the model's input into arguments, or raises `ToolError` with the reason.
    - `execute` runs it. Without one, it is a client tool.
    - `needs_approval` is a flag, or a predicate of the context and the validated arguments.
    - `to_model` picks what the model sees of the output. Clients see all of it.
    - `dynamic` marks a tool that the front end has no type for.
    """

    name: str = attrs.field(validator=_check_name)
    describe: Callable[[], tuple[str, JsonObject]]
    validate: Callable[[JsonObject], JsonObject] = lambda arguments: arguments
    execute: Callable[[Context, JsonObject], Awaitable[Json]] | None = None
    needs_approval: ApprovalRule = False
    timeout: float | None = 600
    to_model: Callable[[Any], Json] | None = None
    dynamic: bool = False

    @property
    def spec(self) -> ToolSpec:
        """The tool as a model sees it."""
        return ToolSpec(self.name, *self.describe())


class Toolset(abc.ABC):
    """Tools that are known only when a run asks, such as an MCP server's."""

    @abc.abstractmethod
    async def tools(self, ctx: Context) -> Sequence[Tool]:
        """Give the tools for this run. Connections belong in `ctx.scene.resources`."""


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of `@tool`. `Tool` explains the last three."""

    name: str
    description: str
    needs_approval: ApprovalRule
    timeout: float | None
    to_model: Callable[[Any], Json]


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None, /, **options: Unpack[ToolOptions]
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function, with a schema from its type hints and docstring.

    It may take a `Context` first. A sync function runs in a thread. A generator's values show as
    progress, and its last one is the result.
    """
    if function is None:
        return lambda function: tool(function, **options)
    call = FunctionCall(function, options.pop("description", None))
    fields: JsonObject = {"name": getattr(function, "__name__", ""), **options}
    return Tool(describe=call.describe, validate=call.validate, execute=call.execute, **fields)


def client_tool(function: Callable[..., Any], /) -> Tool:
    """Declare a tool that the front end runs. Only the signature and the docstring are used."""
    return attrs.evolve(tool(function), execute=None)


def as_tool(item: Tool | Callable[..., Any]) -> Tool:
    """Accept a bare function where a tool is wanted."""
    if isinstance(item, Tool):
        return item
    if not (inspect.isfunction(item) or inspect.ismethod(item)):
        raise UsageError(
            f"Expected a tool or a function, got {type(item).__name__}. "
            "For an agent, use its as_tool()."
        )
    return tool(item)
