"""Makes tools of typed Python functions."""

import functools
import inspect
from collections.abc import Callable
from contextlib import aclosing
from typing import Any, Self, TypedDict, Unpack, overload

import anyio.lowlevel
import anyio.to_thread
import attrs

from ..engine.context import Context
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import UsageError
from .signatures import Signature
from .stage import Stage
from .tools import ApprovalRule, Tool

Function = Callable[..., Any]


@attrs.frozen(kw_only=True, eq=False)
class FunctionTool(Tool):
    """A tool that can still be called as its function, and that binds as a method does."""

    function: Function
    signature: Signature
    needs_instance: bool
    agent: Stage[Any] | None = None
    """The sub-agent that it runs, if `as_tool` made it."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        if instance is None or not self.needs_instance:
            return self
        method = functools.partial(self.function, instance)
        execute = self.execute and functools.partial(_execute, method, self.signature)
        return attrs.evolve(self, function=method, execute=execute, needs_instance=False)


class Naming(TypedDict, total=False):
    """What to tell the model in place of the function's name and docstring."""

    name: str
    """By default the function's."""
    description: str
    """By default it comes from the function's docstring."""


class ToolOptions(Naming, total=False):
    """The keyword arguments of `@tool`."""

    needs_approval: ApprovalRule
    """Whether the user is asked first: a flag, or a predicate of the context and the arguments."""
    editable: bool
    """Whether the approver may change the input."""
    idempotent: bool
    """Whether a call that a crash cut off may run again."""
    timeout: float | None
    """The seconds after which a call fails, by default 600. `None` sets no limit."""
    to_model: Callable[[Any], Json]
    """Picks what the model sees of the output. Clients see all of it."""


@overload
def tool(function: Function, /, **options: Unpack[ToolOptions]) -> FunctionTool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Function], FunctionTool]: ...
def tool(
    function: Function | None = None, /, **options: Unpack[ToolOptions]
) -> FunctionTool | Callable[[Function], FunctionTool]:
    """Make a tool of a function or method, with a schema from its type hints and docstring.

    It may take a `Context` first. A sync function runs in a thread. A generator's values show as
    progress, and the result is what it returns, or else its last value.
    """
    if function is None:
        return functools.partial(tool, **options)
    if isinstance(function, Stage):
        raise UsageError("To make a tool of an agent, use its as_tool().")
    if not callable(function) or isinstance(function, type):
        raise UsageError(f"Expected a tool or a function, got {function!r:.60}.")
    signature = Signature(function, options.pop("description", None))
    fields: JsonObject = {"name": signature.name, **options}
    return FunctionTool(
        function=function,
        signature=signature,
        needs_instance=signature.takes_self,
        describe=signature.describe,
        validate=signature.validate,
        execute=functools.partial(_execute, function, signature),
        **fields,
    )


@overload
def client_tool(function: Function, /, **options: Unpack[Naming]) -> FunctionTool: ...
@overload
def client_tool(**options: Unpack[Naming]) -> Callable[[Function], FunctionTool]: ...
def client_tool(
    function: Function | None = None, /, **options: Unpack[Naming]
) -> FunctionTool | Callable[[Function], FunctionTool]:
    """Declare a tool that the front end runs. Only the signature and the docstring are used."""
    if function is None:
        return functools.partial(client_tool, **options)
    return attrs.evolve(tool(function, **options), execute=None)


def as_tool(item: Tool | Function) -> Tool:
    """Accept a bare function where a tool is wanted."""
    made = item if isinstance(item, Tool) else tool(item)
    if isinstance(made, FunctionTool) and made.needs_instance:
        raise UsageError(f"{made.name} is a method. Take it from an instance, not from its class.")
    return made


async def _execute(
    function: Function, signature: Signature, ctx: Context, arguments: JsonObject
) -> Json:
    """Call the function. If this is cancelled, a thread runs on and its result is dropped."""
    leading = [ctx] if signature.takes_context else []
    call = functools.partial(function, *leading, **arguments)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        result = call()
    else:
        (result,) = await anyio.to_thread.run_sync(
            _in_thread, ctx, call, abandon_on_cancel=True, limiter=ctx.run.threads
        )
    # A sync decorator may hide an async function, so the type of the result decides.
    if inspect.isawaitable(result):
        return await result
    if not inspect.isasyncgen(result):
        return result
    last = None
    async with aclosing(result):
        async for last in result:
            ctx.progress(last)
            await anyio.lowlevel.checkpoint()
    return last


def _in_thread(ctx: Context, call: Function) -> tuple[Json]:
    """Call a sync function. Its result is in a tuple, since trio refuses a returned coroutine."""
    if not inspect.isgenerator(result := call()):
        return (result,)
    last = None
    while not ctx.stopped:
        try:
            last = next(result)
        except StopIteration as end:
            return (last if end.value is None else end.value,)
        ctx.progress(last)
    return (last,)
