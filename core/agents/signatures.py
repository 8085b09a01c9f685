"""Reads a function's type hints and docstring as the JSON Schema of a tool.

The schema is built on first use, which keeps pydantic out of a program's start-up.
"""

import functools
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_type_hints

from ..engine.context import Context
from ..engine.hints import for_pydantic, parameters_of
from ..protocol import codec
from ..protocol.codec import JsonObject
from ..protocol.errors import ToolError, UsageError, explain_invalid

if TYPE_CHECKING:
    from pydantic import BaseModel

_NAME = re.compile(r"\w+")
_CAUTIONS = ("Note", "Notes", "Warning", "Warnings", "Important")


class Signature:
    """The parameters of a function that a model is to fill.

    Those are all but `self`, a leading `Context`, and whatever a `functools.partial` has bound.
    """

    def __init__(self, function: Callable[..., Any], description: str | None) -> None:
        bound = getattr(function, "keywords", ())
        parameters = parameters_of(function)
        self._parameters = [parameter for parameter in parameters if parameter.name not in bound]
        self._original = _original(function)
        self._description = description
        hints = " ".join(str(parameter.annotation) for parameter in self._parameters)
        self._scope = _local_names(self._original, set(_NAME.findall(hints)))
        self.name: str = getattr(function, "__name__", self._original.__name__)
        self.takes_self = self._drop_first(lambda first: first.name in ("self", "cls"))
        self.takes_context = self._drop_first(self._is_context)
        for parameter in self._parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(f"{self.name}: a model can fill only named parameters.")
            if self._is_context(parameter):
                raise UsageError(f"{self.name}: the Context must be the first parameter.")

    def describe(self) -> tuple[str, JsonObject]:
        """Return the description and the JSON Schema."""
        return self._built[1:]

    def validate(self, arguments: JsonObject) -> JsonObject:
        """Return keyword arguments, or raise `ToolError` with each field at fault."""
        from pydantic import ValidationError

        try:
            # A strict model takes a date or a tuple only when it validates JSON text.
            values = self._built[0].model_validate_json(codec.dumps(arguments))
        except ValidationError as error:
            raise ToolError(f"Invalid input: {explain_invalid(error)}") from None
        return {p.name: getattr(values, f"p{n}") for n, p in enumerate(self._parameters)}

    @property
    def is_generator(self) -> bool:
        """Whether the function's own body yields."""
        original = self._original
        return inspect.isgeneratorfunction(original) or inspect.isasyncgenfunction(original)

    def returns(self) -> Any:
        """Return the hint of the result, which is `Any` if there is none. May raise `NameError`."""
        hint = self._original.__annotations__.get("return", Any)
        return self._hint(
            inspect.Parameter("result", inspect.Parameter.KEYWORD_ONLY, annotation=hint)
        )

    def _drop_first(self, test: Callable[[inspect.Parameter], bool]) -> bool:
        if drops := bool(self._parameters) and test(self._parameters[0]):
            del self._parameters[0]
        return drops

    def _hint(self, parameter: inspect.Parameter) -> Any:
        # Hints are resolved one by one, since the return type may exist for the type checker alone.
        holder = SimpleNamespace(__annotations__={parameter.name: parameter.annotation})
        names = {"Context": Context, **self._original.__globals__, **self._scope}
        return get_type_hints(holder, names, include_extras=True)[parameter.name]

    def _is_context(self, parameter: inspect.Parameter) -> bool:
        if parameter.annotation is parameter.empty:
            return parameter.name == "ctx"
        try:
            hint = self._hint(parameter)
        except NameError:
            return "Context" in _NAME.findall(str(parameter.annotation))
        return any(kind is Context for kind in (hint, *get_args(hint)))

    @functools.cached_property
    def _built(self) -> "tuple[type[BaseModel], str, JsonObject]":
        from pydantic import ConfigDict, PydanticUserError, create_model

        description, documented = _read_docstring(inspect.getdoc(self._original) or "")
        try:
            # Fields go by alias, so that a parameter may be called `schema`, `copy` or `_id`.
            fields: JsonObject = {f"p{n}": self._field(p) for n, p in enumerate(self._parameters)}
            model = create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
            model.model_rebuild(_types_namespace=self._scope)
            schema = model.model_json_schema()
        except (NameError, PydanticUserError) as error:
            raise UsageError(f"{self.name}: its type hints give no JSON Schema: {error}") from error
        del schema["title"]
        for name, field in schema["properties"].items():
            field.pop("title", None)
            if documented.get(name):
                field.setdefault("description", documented[name])
        return model, self._description or description, schema

    def _field(self, parameter: inspect.Parameter) -> Any:
        from pydantic import Field

        hint: Any = Any if parameter.annotation is parameter.empty else self._hint(parameter)
        kind, *extras = get_args(hint) if hasattr(hint, "__metadata__") else (hint,)
        if parameter.default is None and kind is not Any:
            kind = kind | None
        extras = [Field(description=item) if isinstance(item, str) else item for item in extras]
        field: Any = Annotated[for_pydantic(kind), *extras, Field(alias=parameter.name)]
        return field if parameter.default is parameter.empty else (field, parameter.default)


def _original(function: Any) -> Any:
    """Find the `def` behind decorators, a partial or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _original(function.func)  # pyright: ignore[reportUnknownMemberType]
    if not hasattr(function, "__globals__"):
        function = function.__call__
    if not hasattr(function, "__globals__"):
        raise UsageError("A tool is a function or method written in Python. Wrap this in one.")
    return function


def _local_names(function: Any, mentioned: set[str]) -> dict[str, Any]:
    """Return the types that were local where a function was defined.

    Postponed annotations name them, but keep no reference to them.
    """
    scopes: list[dict[str, Any]] = []
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        encloses = function.__qualname__.startswith(f"{frame.f_code.co_qualname}.")
        if encloses and frame.f_globals is function.__globals__:
            scopes.append(frame.f_locals)
    if owner := getattr(function, "__self__", None):
        scopes.insert(0, {**owner.__class__.__dict__})
    return {
        name: value
        for scope in reversed(scopes)
        for name, value in scope.items()
        if isinstance(value, type) or (name in mentioned and not inspect.isfunction(value))
    }


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return the description, and that of each parameter, from Google, NumPy or Sphinx style."""
    from docstring_parser import ParseError, google, parse

    # The parsers take a first line for the summary, even if it is the title of a section.
    text = f"\n{text}"
    cautions = [google.Section(title, "notes", google.SectionType.SINGULAR) for title in _CAUTIONS]
    readings = [parse(text)]
    with suppress(ParseError):
        readings.insert(0, google.GoogleParser(google.DEFAULT_SECTIONS + cautions).parse(text))
    doc = max(readings, key=lambda reading: len(reading.meta))
    notes = [item.description for item in doc.meta if item.args[0] in ("notes", "warnings")]
    documented = {
        name: " ".join((entry.description or "").split())
        for entry in doc.params
        for name in _NAME.findall(entry.arg_name)
    }
    paragraphs = [paragraph.strip() for paragraph in (doc.description, *notes) if paragraph]
    return "\n\n".join(paragraphs), documented
