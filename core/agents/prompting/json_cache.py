"""Caches what is made of a schema, by its JSON. So a change to a schema always shows."""

import functools
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def json_cache(
    *, entries: int, longest: int
) -> Callable[[Callable[[bytes], T]], Callable[[bytes], T]]:
    """Keep a function's latest results, for JSON of up to `longest` bytes. They must be frozen."""

    def decorate(function: Callable[[bytes], T]) -> Callable[[bytes], T]:
        cached = functools.lru_cache(entries)(function)
        return lambda encoded: (cached if len(encoded) <= longest else function)(encoded)

    return decorate
