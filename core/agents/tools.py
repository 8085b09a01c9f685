"""What a tool is."""

import abc
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import attrs

from ..engine.context import Context
from ..engine.front_end import TOOL_NAME
from ..engine.tasks import MaybeAwaitable
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import UsageError
from .model import ToolSpec

ApprovalRule = bool | Callable[[Context, JsonObject], MaybeAwaitable[bool]]


def _check_name(_: object, __: object, name: str) -> None:
    if not TOOL_NAME.fullmatch(name):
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
    - `editable` lets the approver change the input, which is then validated again.
    - `idempotent` lets a call that a crash cut off run again.
    - `timeout` is in seconds. Past it the call fails, and the loop goes on.
    - `to_model` picks what the model sees of the output. Clients see all of it.
    - `dynamic` marks a tool that the front end has no type for.
    - `is_agent` marks what `Agent.as_tool` makes, which goes on from its own last step.
    """

    name: str = attrs.field(validator=_check_name)
    describe: Callable[[], tuple[str, JsonObject]]
    validate: Callable[[JsonObject], JsonObject] = lambda arguments: arguments
    execute: Callable[[Context, JsonObject], Awaitable[Json]] | None = None
    needs_approval: ApprovalRule = False
    editable: bool = False
    idempotent: bool = False
    timeout: float | None = 600
    to_model: Callable[[Any], Json] | None = None
    dynamic: bool = False
    is_agent: bool = False

    def __attrs_post_init__(self) -> None:
        if self.editable and not self.needs_approval:
            raise UsageError(f"{self.name} is editable, so it needs needs_approval as well.")

    @property
    def spec(self) -> ToolSpec:
        """The tool as a model sees it."""
        return ToolSpec(self.name, *self.describe())


class Toolset(abc.ABC):
    """Tools that are known only when a run asks, such as an MCP server's."""

    @abc.abstractmethod
    async def tools(self, ctx: Context) -> Sequence[Tool]:
        """Return the tools for this run. Connections belong in `ctx.resources`."""

    async def instructions(self, ctx: Context) -> str | None:
        """Return text that follows the agent's own instructions. It is called after `tools`."""
        return None

    def reserves(self, name: str) -> bool:
        """Whether no front end's tool may have this name, even while `tools` does not list it."""
        return False


def by_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    """Index tools, or raise `UsageError` if two share a name."""
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise UsageError(f"Two tools are named {tool.name!r}.")
    return named
