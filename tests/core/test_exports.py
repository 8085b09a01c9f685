"""The public names: listed, and each with its contract."""

import importlib
import inspect

import pytest

from manywire.core import StreamWriter

MODULES = [
    "core",
    "adapters.frameworks",
    "adapters.mcp",
    "adapters.models",
    "adapters.models.chat_completions",
    "adapters.models.pydantic_ai",
]


@pytest.mark.parametrize("name", MODULES)
def test_each_export_and_its_methods_have_a_docstring(name):
    module = importlib.import_module(f"manywire.{name}")
    bare = []
    for export in module.__all__:
        value = getattr(module, export)
        if inspect.isclass(value) or inspect.isfunction(value):
            bare += [] if value.__doc__ else [export]
        for key, member in vars(value).items() if inspect.isclass(value) else ():
            is_code = inspect.isroutine(member) or isinstance(member, property)
            # A writer's methods have the protocol's contract.
            owner = StreamWriter if key in ("write", "write_transient") else value
            if is_code and key[0] != "_" and not inspect.getdoc(getattr(owner, key)):
                bare.append(f"{export}.{key}")
    assert bare == []


def test_core_offers_exactly_what_it_lists():
    core = importlib.import_module("manywire.core")
    public = [k for k, value in vars(core).items() if k[0] != "_" and not inspect.ismodule(value)]
    assert sorted(public) == sorted(core.__all__)
