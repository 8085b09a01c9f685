import enum

import pytest

from manywire.core import User


def test_an_id_is_any_kind_of_string_and_nothing_else():
    assert User(enum.StrEnum("Account", ["ann"]).ann) == User("ann")
    with pytest.raises(TypeError, match="id is a string, not int"):
        User(7)
