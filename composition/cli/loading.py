"""Finds the app that a command line names, and applies the options to it."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import attrs

from ...core.engine.limits import Limits
from ...core.protocol.errors import UsageError
from ..logs import set_up_logging
from ..models import load_model
from ..runtime import Runtime
from ..storage import app_store_path, data_folder, id_store_path, named_store_path


@attrs.frozen(kw_only=True)
class AppOptions:
    """What the commands that run an app have in common."""

    app: str | None = None
    app_id: str | None = None
    store: str | None = None
    bus: str | None = None
    files: str | None = None
    model: str | None = None
    context_window: int | None = None
    mcp_config: str | None = None
    limit: Sequence[str] = ()
    log_level: str | None = None
    log_format: str | None = None


def load_runtime(options: AppOptions) -> Runtime:
    """Return the named app's runtime, or a built-in one. Options win over what the app has set."""
    if options.model:
        # An app picks this up by calling load_model() with no name.
        os.environ["MANYWIRE_MODEL"] = options.model
    if options.context_window:
        os.environ["MANYWIRE_CONTEXT_WINDOW"] = str(options.context_window)
    if options.app and options.mcp_config:
        raise UsageError(
            "--mcp-config is for the built-in agent. In an app, use load_mcp_config()."
        )
    apply_log_options(options)
    runtime = _import_app(options.app, options) if options.app else _built_in(options)
    apply_log_options(options)
    if options.app_id is not None and not (options.app or options.store):
        # An --mcp-config has a store of its own to take over. The demo's belongs to no one app.
        earlier = Path(str(runtime.store)) if options.mcp_config else None
        runtime.store = id_store_path(options.app_id, earlier)
    runtime.store = options.store or runtime.store
    runtime.bus = options.bus or runtime.bus
    runtime.files = options.files or runtime.files
    runtime.options["limits"] = _with(runtime.limits, options.limit)
    return runtime


def apply_log_options(options: AppOptions) -> None:
    """Set the log up. The app's own loggers are those named after its modules."""
    own: list[str] = []
    if options.log_level and options.app:
        own = [module.name for module in pkgutil.iter_modules(map(str, app_folders(options)))]
        own.append(_locate(options.app.rpartition(":")[0])[0].partition(".")[0])
    set_up_logging(options.log_level, options.log_format, filter(None, own))


def app_folders(options: AppOptions) -> set[Path]:
    """Return the folders that an app's modules are imported from."""
    _, folder, beside = _locate((options.app or "").rpartition(":")[0])
    return {folder, beside}


def _built_in(options: AppOptions) -> Runtime:
    """Return the model as a plain assistant, or the demo if there is no model."""
    store = data_folder() / "demo.db"
    if not options.model:
        if options.mcp_config:
            raise UsageError("--mcp-config needs a model that can call its tools. Add --model.")
        from ..demo import PAGE, make_demo

        return Runtime(make_demo(), store=store, page=PAGE)
    from ...core.agents.agent import Agent

    model = load_model(options.model)
    if not options.mcp_config:
        return Runtime(Agent(model), store=store)
    from ...adapters.mcp import load_mcp_config

    agent = Agent(model, tools=load_mcp_config(options.mcp_config))
    config = Path(options.mcp_config).resolve()
    return Runtime(agent, store=named_store_path(config.stem, str(config)))


def _import_app(target: str, options: AppOptions) -> Runtime:
    module_name, _, name = target.rpartition(":")
    if not module_name or not name:
        raise UsageError(f"Name the app as MODULE:NAME, such as app:handler, not {target!r}.")
    module = _import_module(module_name)
    if (app := getattr(module, name, None)) is None:
        raise UsageError(f"{module_name} has nothing named {name!r}.")
    runtime = app if isinstance(app, Runtime) else Runtime(app)
    if not (options.store or runtime.store):
        runtime.store = app_store_path(vars(module), runtime.handler, runtime)
        if options.app_id is not None:
            runtime.store = id_store_path(options.app_id, runtime.store)
    return runtime


def _locate(name: str) -> tuple[str, Path, Path]:
    """Return a module's dotted name, the folder to import it from, and the folder that it is in.

    A shell completes file names, so those are taken too.
    """
    folder = beside = Path.cwd()
    if name.endswith(".py") or Path(name).name != name:
        path = Path(os.path.abspath(name.removesuffix(".py")))
        beside = path.parent
        folder = folder if path.is_relative_to(folder) else path.parent
        name = ".".join(path.relative_to(folder).parts)
    return name, folder, beside


def _import_module(given: str) -> ModuleType:
    name, folder, beside = _locate(given)
    if not getattr(sys, "frozen", False):
        sys.path.insert(0, str(folder))
        # Like `python FILE`, for the modules beside it. Last, so that they hide no others.
        sys.path.append(str(beside))
    missing = UsageError(f"There is no module {name!r} in {folder}.")
    if not all(name.split(".")):
        raise missing
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise missing from None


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
