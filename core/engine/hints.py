"""Type hints in the form that pydantic reads."""

import inspect
import sys
from collections.abc import Callable
from types import UnionType
from typing import Any, NotRequired, Required, Union, get_args, get_origin, get_type_hints
from typing import is_typeddict as is_standard_typeddict


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return a function's parameters, also if a hint names something that is not defined yet."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    else:
        signature = inspect.signature(function)
    return list(signature.parameters.values())


def for_pydantic(hint: Any, within: tuple[Any, ...] = ()) -> Any:
    """Rebuild each `typing.TypedDict` in a hint, since pydantic refuses them on Python 3.11.

    One that holds itself, or is a field of another class, is left for pydantic to explain.
    """
    if sys.version_info >= (3, 12) or hint in within:
        return hint
    if is_standard_typeddict(hint):
        return _rebuilt(hint, (*within, hint))
    origin: Any = get_origin(hint)
    arguments = get_args(hint)
    changed = tuple(for_pydantic(argument, within) for argument in arguments)
    if changed == arguments:
        return hint
    generic: Any = Union if origin is UnionType else origin
    return generic[changed[0] if len(changed) == 1 else changed]


def _rebuilt(kind: Any, within: tuple[Any, ...]) -> Any:
    import typing_extensions

    fields: dict[str, Any] = {}
    for key, hint in get_type_hints(kind, include_extras=True).items():
        marked: Any = for_pydantic(hint, within)
        if get_origin(hint) not in (Required, NotRequired) and key in kind.__optional_keys__:
            marked = NotRequired[marked]
        fields[key] = marked
    make: Any = typing_extensions.TypedDict
    rebuilt = make(kind.__name__, fields)
    rebuilt.__doc__ = kind.__doc__
    return rebuilt
