"""Where the log goes, embedded and on the command line, and what it may hold."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from websockets.asyncio.client import connect

from support.puppets import eventually
from support.servers import MANYWIRE, ROOT, TOKEN, command, serve, sidecar

pytestmark = pytest.mark.anyio
APP = "tests/support/operated_app.py:handler"
ODD = '100% "é" {0} \x1b[2J\r\u2028\n2027-01-01 error forged'
FAILING = """
import anyio
from manywire.composition import Runtime
from manywire.core import User

async def handler(ctx):
    private_local = "".join(["hun", "ter2"])
    raise ValueError("bad \\x1b[2J")

async def main():
    async with Runtime(handler, store="memory") as runtime:
        await runtime.chats.run("hi", user=User("ann"))

anyio.run(main)
"""
EMBEDDED = """
import asyncio, httpx
from manywire.composition import Runtime
from manywire.composition.logs import set_up_logging
from manywire.composition.server import Server
from manywire.core import User

async def handler(ctx):
    raise ValueError("bad")

async def main():
    runtime = Runtime(handler, store="memory")
    server = Server(runtime.asgi(auth=lambda _: User("ann")), runtime, port=0{settings})
    serving = asyncio.create_task(server.serve())
    while not server.started:
        await asyncio.sleep(0.01)
    port = server.servers[0].sockets[0].getsockname()[1]
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{{port}}", trust_env=False) as client:
        await client.get("/api/chat/files/secret-link")
        await client.get("/api/chat?q=private-search")
    await runtime.chats.run("hi", user=User("ann"))
    server.should_exit = True
    await serving

{set_up}
asyncio.run(main())
"""
WITH_STRUCTLOG = """
import logging, structlog
from support.operated_app import handler as inner

logging.basicConfig(format="own set-up: %(message)s", level="DEBUG")
structlog.configure(
    [lambda _, __, entry: entry | {"key": "hidden"}, lambda _, __, entry: f"own renderer: {entry}"],
    logger_factory=structlog.stdlib.LoggerFactory(),
)

async def handler(ctx):
    structlog.get_logger().warning("50% paid", key="hunter2", name="ann", odd={1j: float("nan")})
    await inner(ctx)
"""


def embed(set_up):
    done = subprocess.run([sys.executable, "-c", set_up + FAILING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "hunter2" not in done.stdout + done.stderr and "\x1b" not in done.stdout + done.stderr
    return done.stdout, done.stderr


def entries(process):
    """Return the log's whole lines, each of which has to be JSON."""
    return [json.loads(line) for line in process.log().rpartition("\n")[0].splitlines()]


@pytest.mark.parametrize("set_up", ["", "import structlog"])
def test_with_no_set_up_a_failure_goes_to_standard_error(set_up):
    out, log = embed(set_up)
    assert out == "" and log.startswith("run failed") and "ValueError: bad" in log


def test_entries_go_through_the_apps_logging():
    out, log = embed(
        "import logging, sys\n"
        "logging.basicConfig(stream=sys.stdout, format='%(name)s %(levelname)s %(reference)s')"
    )
    assert log == "" and re.fullmatch(r"manywire ERROR \w{8}\nTraceback.*ValueError.*", out, re.S)


def test_the_apps_level_silences_them():
    assert embed("import logging; logging.getLogger('manywire').setLevel('CRITICAL')") == ("", "")


def test_entries_go_through_the_apps_structlog():
    out, log = embed("import structlog; structlog.configure([structlog.processors.JSONRenderer()])")
    entry = json.loads(out)
    assert log == "" and entry["event"] == "run failed" and "ValueError" in entry["exception"]


def test_a_server_leaves_uvicorns_lines_to_the_apps_logging():
    out, log = embed(
        "import logging, sys\n"
        "from manywire.composition import Runtime\n"
        "from manywire.composition.server import Server\n"
        "logging.basicConfig(stream=sys.stdout, format='own: %(message)s')\n"
        "Server(print, Runtime(print))\n"
        "logging.getLogger('uvicorn.error').warning('from uvicorn')"
    )
    assert log == "" and out.startswith("own: from uvicorn\n")


@pytest.mark.parametrize("settings", ["", ", access_log=True"])
def test_a_server_logs_no_file_link_or_search_unless_it_is_asked_to(settings):
    out, log = embed(EMBEDDED.format(set_up="", settings=settings))
    assert bool(re.search("secret-link|private-search", out + log)) == bool(settings)


def test_an_embedding_app_can_have_the_commands_json_log():
    out, log = embed(EMBEDDED.format(set_up="set_up_logging('info', 'json')", settings=""))
    logged = [json.loads(line) for line in log.splitlines()]
    assert out == "" and {"manywire", "uvicorn.error"} <= {entry["logger"] for entry in logged}


async def test_every_line_is_json_and_debug_leaks_nothing():
    options = ("--store", "memory", "--log-format", "json", "--log-level", "DEBUG")
    async with serve(APP, *options) as client, client.socket() as frames:
        await (await frames.send("c", "a-private-remark")).rest()
        await client.ask("c", f"noise {ODD}")
        await client.ask("c", f"fail {ODD}")
        async with connect(f"ws{client.api[4:]}?token={TOKEN}", proxy=None):
            pass
        reader, writer = await asyncio.open_connection(*client.url[7:].split(":"))
        writer.write(b"not HTTP, which uvicorn logs\r\n\r\n")
        await reader.read()
        writer.close()
        client.process.terminate()
        await client.process.wait()
        logged, text = entries(client.process), client.process.log()
    said = {(entry["logger"], entry["level"], entry["event"]) for entry in logged}
    assert ("tests.support.operated_app", "debug", f"own line: {ODD}") in said
    assert ("library", "warning", f"library line: {ODD}") in said
    kinds = {("uvicorn.error", "info"), ("uvicorn.error", "warning"), ("py.warnings", "warning")}
    assert kinds <= {entry[:2] for entry in said}
    in_thread, in_run = (entry for entry in logged if "exception" in entry)
    assert "ZeroDivisionError" in in_thread["exception"]
    assert in_run["chat"] == "c" and in_run["exception"].endswith(f"ValueError: {ODD}")
    assert not re.findall(f"{TOKEN}|a-private-remark|library-secret", text)


@pytest.mark.parametrize(("level", "count"), [("warning", 2), ("error", 1)])
async def test_text_stays_text_and_the_level_holds_for_libraries(level, count):
    async with serve(APP, "--store", "memory", "--log-level", level) as client:
        await client.ask("c", f"noise {ODD}")
        await client.ask("c", f"fail {ODD}")
        await eventually(lambda: "ValueError" in client.process.log())
        log = client.process.log()
    assert log.count(r"\x1b[2J\r\u2028") == count and "\x1b" not in log
    assert re.search(r"(?m)^\d{4}-\S+ error +manywire\[\d+\]: run failed chat='c'", log)
    assert "\n2027-01-01 error forged" not in log


@pytest.mark.parametrize("options", [(), ("--log-format", "json")])
async def test_an_apps_own_set_up_stands_until_an_option_is_given(options, tmp_path):
    (tmp_path / "app.py").write_text(WITH_STRUCTLOG)
    where = {"cwd": tmp_path, "env": {"PYTHONPATH": f"{ROOT}/tests"}}
    async with serve("app:handler", "--store", "memory", *options, **where) as client:
        async with client.socket() as frames:
            await (await frames.send("c", "fail now")).rest()
        await eventually(lambda: "ValueError" in client.process.log())
        assert not re.findall(f"hunter2|{TOKEN}|fail now", client.process.log())
        if options:
            own, ours = (entry for entry in entries(client.process) if "key" in entry)
            assert (own["event"], own["key"], own["name"]) == ("50% paid", "hidden", "ann")
            assert (ours["event"], ours["key"]) == ("run failed", "hidden")
        else:
            assert client.process.log().count("own set-up: own renderer") == 2


async def test_a_failed_import_is_json_too(tmp_path):
    (tmp_path / "app.py").write_text("1 / 0")
    arguments = ("serve", "app:handler", "--port", 0, "--log-format", "json")
    async with command(MANYWIRE, *arguments, cwd=tmp_path) as process:
        assert await process.wait() == 1
        assert "ZeroDivisionError" in entries(process)[0]["exception"]


@pytest.mark.parametrize("options", [(), ("--log-format", "json")])
async def test_a_sidecars_log_stays_off_standard_output(options, tmp_path):
    (tmp_path / "app.py").write_text(
        "import logging, sys\n"
        "logging.basicConfig(stream=sys.stdout)\n"
        "async def handler(ctx): raise ValueError"
    )
    async with sidecar("app:handler", "--store", "memory", *options, cwd=tmp_path) as frames:
        await (await frames.send("c", "hi")).rest()
        frames.process.stdin.close()
        assert await frames.process.stdout.read() == b""
        assert "run failed" in frames.process.log()
        assert frames.process.log().startswith("{") == bool(options)
