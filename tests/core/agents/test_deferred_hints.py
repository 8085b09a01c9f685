"""Hints that exist only for a type checker. Python 3.14 defers them with no `__future__` import."""

import sys

import pytest

from manywire.core import UsageError

PROGRAM = """
from typing import TYPE_CHECKING
from manywire.core import tool

if TYPE_CHECKING:
    from decimal import Decimal
    from manywire.core import Context

@tool
def price(ctx: Context, count: int) -> Decimal: ...

@tool
def pay(amount: Decimal): ...
"""


def test_only_a_hint_that_the_model_has_to_fill_must_exist():
    future = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    exec(future + PROGRAM, names := {"__name__": "app"})
    assert list(names["price"].spec.parameters["properties"]) == ["count"]
    with pytest.raises(UsageError, match=r"pay: .*'Decimal' is not defined"):
        names["pay"].describe()
