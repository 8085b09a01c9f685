"""Calls a typed Python function with a model's JSON.

The schema is built on first use, which keeps pydantic out of a program's start-up.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import anyio.lowlevel
import anyio.to_thread

from ..engine.context import Context
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import ToolError, UsageError, explain_invalid

if TYPE_CHECKING:
    from pydantic import BaseModel

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class FunctionCall:
    """The schema, validation and execution of one function."""

    def __init__(self, function: Callable[..., Any], description: str | None) -> None:
        self._function = function
        self._description = description
        self._name = getattr(function, "__name__", "tool")
        self._parameters = list(inspect.signature(function).parameters.values())
        self._takes_context = bool(self._parameters) and _is_context(self._parameters[0])
        del self._parameters[: self._takes_context]
        for parameter in self._parameters:
            if parameter.kind in _VARIADIC or parameter.kind is parameter.POSITIONAL_ONLY:
                raise UsageError(f"{self._name}: a model can fill only named parameters.")
            if _is_context(parameter):
                raise UsageError(f"{self._name}: the Context must be the first parameter.")

    def describe(self) -> tuple[str, JsonObject]:
        """Give the description and the JSON Schema."""
        return self._built[1:]

    def validate(self, arguments: JsonObject) -> JsonObject:
        """Give keyword arguments, or raise `ToolError` with each field at fault."""
        from pydantic import ValidationError

        try:
            values = self._built[0].model_validate(arguments)
        except ValidationError as error:
            raise ToolError(f"Invalid input: {explain_invalid(error)}") from None
        return {p.name: getattr(values, f"p{n}") for n, p in enumerate(self._parameters)}

    async def execute(self, ctx: Context, arguments: JsonObject) -> Json:
        """Call the function. If this is cancelled, a thread is left to finish unheard."""
        function = self._function
        call = functools.partial(function, *[ctx][: self._takes_context], **arguments)
        if inspect.iscoroutinefunction(function):
            return await call()
        if inspect.isasyncgenfunction(function):
            last = None
            async with aclosing(call()) as values:
                async for last in values:
                    ctx.progress(last)
                    await anyio.lowlevel.checkpoint()
            return last
        if inspect.isgeneratorfunction(function):
            call = functools.partial(_exhaust, ctx, call())
        result = await anyio.to_thread.run_sync(call, abandon_on_cancel=True)
        # A sync decorator around an async function hands back its coroutine.
        return await result if inspect.isawaitable(result) else result

    @functools.cached_property
    def _built(self) -> "tuple[type[BaseModel], str, JsonObject]":
        import docstring_parser
        from pydantic import ConfigDict, Field, PydanticUserError, create_model

        doc = docstring_parser.parse(inspect.getdoc(self._function) or "")
        documented = {entry.arg_name: entry.description for entry in doc.params}
        try:
            hints = get_type_hints(
                self._function, localns={"Context": Context}, include_extras=True
            )
            # Fields go by alias, so that a parameter may be called `schema`, `copy` or `_id`.
            fields: JsonObject = {}
            for number, parameter in enumerate(self._parameters):
                hint: Any = Annotated[hints.get(parameter.name, Any), Field(alias=parameter.name)]
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"p{number}"] = (hint, default)
            model = create_model(self._name, __config__=ConfigDict(extra="forbid"), **fields)
            schema = model.model_json_schema()
        except (NameError, PydanticUserError) as error:
            raise UsageError(
                f"{self._name}: its type hints give no JSON Schema: {error}"
            ) from error
        del schema["title"]
        for name, field in schema["properties"].items():
            field.pop("title", None)
            if documented.get(name):
                field.setdefault("description", documented[name])
        return model, self._description or (doc.description or "").strip(), schema


def _is_context(parameter: inspect.Parameter) -> bool:
    hint = parameter.annotation
    if hint is parameter.empty:
        return parameter.name == "ctx"
    return hint is Context or (isinstance(hint, str) and hint.split(".")[-1] == "Context")


def _exhaust(ctx: Context, values: Iterable[Json]) -> Json:
    last = None
    for last in values:
        if ctx.stopped:
            break
        ctx.progress(last)
    return last
