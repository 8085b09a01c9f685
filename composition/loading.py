"""Finds the app that a command line names, and applies the options to it."""

import importlib
import os
import sys
from collections.abc import Sequence

import attrs

from ..core.engine.limits import DEFAULT_LIMITS, Limits
from ..core.protocol.errors import UsageError
from .models import load_model
from .runtime import Runtime
from .storage import data_folder, default_store_path


@attrs.frozen(kw_only=True)
class AppOptions:
    """What `serve` and `sidecar` have in common."""

    app: str | None = None
    store: str | None = None
    bus: str | None = None
    model: str | None = None
    mcp_config: str | None = None
    limit: Sequence[str] = ()


def load_runtime(options: AppOptions) -> Runtime:
    """Give the named app's runtime, or the demo's. Options win over what the app has set."""
    if options.model:
        # An app picks this up by calling load_model() with no name.
        os.environ["MANYWIRE_MODEL"] = options.model
    if options.app and options.mcp_config:
        raise UsageError(
            "--mcp-config is for the built-in agent. In an app, use load_mcp_config()."
        )
    runtime = _import_app(options.app) if options.app else _built_in(options)
    runtime.store = options.store or runtime.store
    runtime.bus = options.bus or runtime.bus
    runtime.options["limits"] = _with(runtime.options.get("limits", DEFAULT_LIMITS), options.limit)
    return runtime


def _built_in(options: AppOptions) -> Runtime:
    if not options.mcp_config:
        from .demo import make_demo

        demo = make_demo(load_model(options.model) if options.model else None)
        return Runtime(demo, store=data_folder() / "demo.db")
    if not options.model:
        raise UsageError("--mcp-config needs a model that can call its tools. Add --model.")
    from ..adapters.mcp import load_mcp_config
    from ..core.agents.agent import Agent

    agent = Agent(load_model(options.model), tools=load_mcp_config(options.mcp_config))
    return Runtime(agent, store=default_store_path(options.mcp_config, "mcp"))


def _import_app(target: str) -> Runtime:
    module_name, _, name = target.rpartition(":")
    if not module_name or not name:
        raise UsageError(f"Name the app as MODULE:NAME, such as app:handler, not {target!r}.")
    module_name = module_name.removesuffix(".py").replace("\\", ".").replace("/", ".").lstrip(".")
    if not getattr(sys, "frozen", False):
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise UsageError(f"There is no module {module_name!r} in {os.getcwd()}.") from None
    if (app := getattr(module, name, None)) is None:
        raise UsageError(f"{module_name} has nothing named {name!r}.")
    if isinstance(app, Runtime):
        return app
    return Runtime(app, store=default_store_path(module.__file__, name))


def _with(limits: Limits, settings: Sequence[str]) -> Limits:
    kinds = {field.name: field.type or float for field in attrs.fields(Limits)}
    for setting in settings:
        name, _, value = (piece.strip() for piece in setting.partition("="))
        if (name := name.replace("-", "_")) not in kinds:
            raise UsageError(f"There is no limit {name!r}. The limits are: {', '.join(kinds)}.")
        try:
            limits = attrs.evolve(limits, **{name: kinds[name](value)})
        except ValueError:
            raise UsageError(f"--limit {name} takes a plain number, not {value!r}.") from None
    return limits
