"""The `manywire` command. Each subcommand imports what it needs when it runs."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from ...core.protocol.errors import ManywireError
from .copy import copy
from .loading import AppOptions, load_runtime
from .types import types

Command = TypeVar("Command", bound=Callable[..., Any])


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ManywireError as error:
            raise click.ClickException(str(error)) from error


def _option(flag: str, metavar: str, text: str, **more: Any) -> Callable[[Command], Command]:
    variable = "MANYWIRE_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(
        flag,
        metavar=metavar,
        help=text,
        envvar=variable,
        show_envvar=True,
        show_default=True,
        **more,
    )


def _app_options(command: Command) -> Command:
    for decorate in (
        _option("--limit", "NAME=VALUE", "Change a limit, in bytes or seconds.", multiple=True),
        _option("--mcp-config", "FILE", "Serve --model with the tools of this mcpServers file."),
        _option(
            "--context-window",
            "TOKENS",
            "The model's window, for a server that cuts long prompts in silence.",
            type=click.IntRange(1),
        ),
        _option("--model", "SPEC", "A model such as openai:NAME, to use alone or in load_model()."),
        _option("--files", "URL", "An s3:// URL for files, which are otherwise in the store."),
        _option("--store", "STORE", "memory, a SQLite file or a postgresql:// URL."),
    ):
        command = decorate(command)
    return command


def _log_options(command: Command) -> Command:
    for flag, choices, text in (
        ("--log-format", ["text", "json"], "Write every library's log lines in this form."),
        ("--log-level", ["debug", "info", "warning", "error"], "The least that is logged."),
    ):
        choice = click.Choice(choices, case_sensitive=False)
        command = _option(flag, "|".join(choices), text, type=choice)(command)
    return command


@click.group(cls=_Commands)
@click.version_option(package_name="manywire")
def main() -> None:
    """Serve one agent over SSE, WebSocket rooms and stdio."""


@main.command()
@click.argument("app", metavar="[MODULE:NAME]", required=False)
@_option("--host", "HOST", "The address to listen on.", default="127.0.0.1")
@_option("--port", "PORT", "The port; 0 picks one.", default=8000, type=click.IntRange(0, 65535))
@_option("--token", "TOKEN", "The bearer token. Without one, a link with a new one is printed.")
@_option("--origin", "URL", "Let pages on this origin call the server.", multiple=True)
@_option("--allow-host", "NAME", "Accept this Host header, as from a proxy.", multiple=True)
@_option("--bus", "URL", "A redis:// URL, for nodes that share a PostgreSQL store and a --token.")
@_option(
    "--workers",
    "N",
    "Serve from this many processes. More than one need PostgreSQL and --bus.",
    default=1,
    type=click.IntRange(1),
)
@_option("--reload", "", "Restart when a Python file changes.", is_flag=True)
@_option(
    "--metrics-port",
    "PORT",
    "Let Prometheus scrape this port, and the next for each further worker.",
    type=click.IntRange(1, 65535),
)
@_app_options
@_log_options
def serve(**options: Any) -> None:
    """Serve a handler or Runtime over HTTP and WebSocket, with a chat page. Default: the demo."""
    from .serve import ServeOptions, serve

    serve(ServeOptions(**options))


@main.command()
@click.argument("app", metavar="[MODULE:NAME]", required=False)
@_option("--app-id", "ID", "A name such as com.example.notes for the default store.")
@_app_options
@_log_options
def sidecar(**options: Any) -> None:
    """Serve a handler or Runtime on standard input and output. Default: the demo."""
    from ...transports.ipc.pipes import claim_stdio
    from ..sidecar import run_sidecar

    claim_stdio()  # Before the app is imported, since it may print.
    run_sidecar(load_runtime(AppOptions(**options)))


@main.command()
@click.argument("app", metavar="[MODULE:NAME]", required=False)
@_app_options
@_log_options
def acp(**options: Any) -> None:
    """Serve a handler or Runtime to an editor, in the Agent Client Protocol. Default: the demo."""
    from ...transports.ipc.pipes import claim_stdio

    claim_stdio()  # Before the app is imported, since it may print.
    from ..acp import run_acp

    run_acp(load_runtime(AppOptions(**options)))


@main.command()
@click.argument("app", metavar="[MODULE:NAME | URL]", required=False)
@_option("--chat", "ID", "Reopen this chat.")
@_option("--token", "TOKEN", "The server's bearer token, unless the URL carries one.")
@_app_options
@click.pass_context
def chat(ctx: click.Context, /, chat: str | None, token: str | None, **options: Any) -> None:
    """Chat in the terminal with a handler or Runtime, or with a server. Default: the demo."""
    from .terminal.chat import as_url, run_chat

    is_remote = as_url(options["app"]) is not None
    for name in sorted(options.keys() - {"app"}) if is_remote else ["token"]:
        if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            reason = "is the server's to set, so it cannot go with" if is_remote else "needs"
            raise click.UsageError(f"--{name.replace('_', '-')} {reason} a URL.")
    ctx.exit(run_chat(AppOptions(**options), token, chat))


main.add_command(copy)
main.add_command(types)
