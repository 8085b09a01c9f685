"""`manywire types`: the TypeScript types of an app's tools."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from .loading import AppOptions, load_runtime


@click.command()
@click.argument("app", metavar="MODULE:NAME")
@click.argument("extras", metavar="[MODULE:NAME]...", nargs=-1)
@click.option(
    "--out",
    type=click.Path(dir_okay=False),
    help="The file to write. Default: standard output.",
    envvar="MANYWIRE_OUT",
    show_envvar=True,
)
@click.option(
    "--model",
    metavar="SPEC",
    help="For an app that calls load_model(). It is not asked.",
    envvar="MANYWIRE_MODEL",
    show_envvar=True,
)
def types(app: str, extras: list[str], out: str | None, model: str | None) -> None:
    """Write the TypeScript types of an app's tools, for useChat.

    The tools of a plain handler cannot be seen. Name the agents and tools that it uses after it.
    """
    from ..typescript.module import TypesModule

    with redirect_stdout(sys.stderr):  # The app may print.
        served, *others = (
            load_runtime(AppOptions(app=target, store="memory", model=model)).agents
            for target in (app, *extras)
        )
        module = TypesModule(served, [one for agents in others for one in agents.values()])
        source = module.source().encode(errors="replace")
    for gap in module.gaps:
        click.echo(f"Note: {gap}", err=True)
    if out is None:
        return click.echo(source, nl=False)
    try:
        Path(out).write_bytes(source)
    except OSError as error:
        raise click.FileError(out, error.strerror) from error
