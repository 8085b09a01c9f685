import re
import socket
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from manywire.composition.cli.main import main
from manywire.core import TooLarge
from manywire.transports.client import connect
from support.servers import MANYWIRE, ROOT, command, serve

OPTIONS = [
    pytest.param(subcommand, option, id=f"{name} {option.opts[0]}")
    for name, subcommand in main.commands.items()
    for option in subcommand.params
    if isinstance(option, click.Option)
]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command that ends before it serves, in this process and an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANYWIRE_PORT", "0")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return lambda *arguments, **env: CliRunner().invoke(
        main, list(map(str, arguments)), env={"MANYWIRE_MODEL": None} | env, catch_exceptions=False
    )


def test_help_lists_the_commands(run):
    assert re.findall(r"(?m)^  ([a-z]+) ", run("--help").output.partition("Commands:")[2]) == [
        "acp",
        "chat",
        "copy",
        "serve",
        "sidecar",
        "types",
    ]


@pytest.mark.parametrize(("subcommand", "option"), OPTIONS)
def test_each_option_has_a_variable_help_and_a_place_in_the_manual(
    subcommand, option, run, monkeypatch
):
    flag = option.opts[0]
    variable = "MANYWIRE_" + flag[2:].upper().replace("-", "_")
    assert variable in run(subcommand.name, "--help").output
    assert f"`{flag}" in (ROOT / "docs/command-line.md").read_text()
    given = "1" if option.is_flag else getattr(option.type, "choices", "7")[0]
    monkeypatch.setenv(variable, given)
    value = subcommand.make_context("", [], resilient_parsing=True).params[option.name]
    assert value in (given, 7, ("7",), True)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("serve app", "MODULE:NAME, such as app:handler, not 'app'"),
        ("serve missing:handler", "There is no module 'missing' in"),
        ("serve json:missing", "json has nothing named 'missing'"),
        ("serve json:__name__", "A handler is an async callable, not str"),
        ("serve --store mysql://db", "A store is `memory`"),
        ("serve --store notes.txt", "notes.txt"),
        ("serve --store notes.txt/chats.db", "notes.txt"),
        ("serve --port 70000", "not in the range"),
        ("serve --limit speed=1", "There is no limit 'speed'"),
        ("serve --limit runs=many", "takes a plain number"),
        ("serve --model gpt", "PROVIDER:NAME"),
        ("serve --bus db --token t", "A bus is a redis://"),
        ("serve --mcp-config mcp.json", "Add --model"),
        ("serve --reload --workers 2", "--reload runs one process"),
        ("serve --workers 2 --metrics-port 65535", "Each worker needs a port"),
        ("serve --log-level loud", "is not one of 'debug', 'info'"),
        ("chat --token t", "--token needs a URL"),
        ("chat ws://localhost:1 --store memory", "--store is the server's to set"),
    ],
)
def test_a_mistake_gets_a_line_that_names_it(run, tmp_path, arguments, text):
    (tmp_path / "notes.txt").write_text("These are notes, and no database. " * 50)
    result = run(*arguments.split())
    assert result.exit_code in (1, 2)
    assert re.fullmatch(f"Error: .*{re.escape(text)}.*", result.stderr.splitlines()[-1])


@pytest.mark.parametrize("arguments", ["--bus unix://bus.sock", "clustered:runtime"])
def test_a_node_on_a_bus_needs_a_token(run, tmp_path, arguments):
    (tmp_path / "clustered.py").write_text(
        "from manywire.composition import Runtime\n"
        "runtime = Runtime(print, bus='unix://bus.sock')\n"
    )
    result = run("serve", *arguments.split(), "--port", 0, "--store", "memory", MANYWIRE_TOKEN=" ")
    assert result.exit_code == 1 and "MANYWIRE_TOKEN" in result.stderr


def test_a_port_in_use_is_named(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run("serve", MANYWIRE_PORT=str(port), MANYWIRE_STORE="memory")
    assert result.exit_code == 1
    assert f"Cannot listen on 127.0.0.1:{port}: Address already in use" in result.stderr


@pytest.mark.anyio
async def test_variables_set_up_a_server_whose_link_opens_it(tmp_path, port):
    store = tmp_path / "chats.db"
    env = {"PORT": port, "STORE": store, "LIMIT": "runs=5 request_size=1000"}
    env = {f"MANYWIRE_{name}": str(value) for name, value in env.items()}
    async with command(MANYWIRE, "serve", env=env) as process:
        link = (await process.stdout.readline()).decode().split()[-1]
        assert link.startswith(f"http://127.0.0.1:{port}/#token=")
        async with connect(link) as client:
            with pytest.raises(TooLarge, match="1000 bytes"):
                await client.ask("c", "x" * 1000)
    assert store.exists()


def test_a_sidecar_does_not_load_the_client():
    program = [sys.executable, "-X", "importtime", MANYWIRE, "sidecar", "--store", "memory"]
    imports = subprocess.run(program, input="", capture_output=True, text=True, check=True).stderr
    assert "manywire.composition.sidecar" in imports
    assert not re.findall(r"transports\.client|cli\.terminal|prompt_toolkit", imports)


@pytest.mark.anyio
async def test_a_server_does_not_load_the_terminal():
    async with serve("--store", "memory", env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        imports = server.process.log()
    assert "manywire.composition.server" in imports
    assert not re.findall(r"cli\.terminal|prompt_toolkit", imports)
