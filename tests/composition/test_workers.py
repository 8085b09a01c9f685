"""`serve --reload` and `serve --workers`, as processes."""

import os
import shutil
import signal
import socket
import uuid
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress

import aiohttp
import anyio
import psutil
import pytest

from support.ports import reserved_port
from support.puppets import eventually
from support.servers import MANYWIRE, ROOT, command
from support.services import PASSWORD, Redis
from support.wire import http_client, text_of

pytestmark = pytest.mark.anyio


@pytest.fixture
def app(tmp_path):
    return shutil.copy(ROOT / "tests/support/operated_app.py", tmp_path / "app.py")


@pytest.fixture
def shared(postgres):
    with Redis() as redis:
        yield "--workers", 2, "--store", postgres.new_database(), "--bus", redis.url()


@asynccontextmanager
async def start(app, *options):
    """Run `serve` as the leader of a process group, as a shell does."""
    arguments = ("serve", "app:handler", "--port", 0, "--limit", "shutdown_grace=0.1", *options)
    async with command("setsid", MANYWIRE, *arguments, cwd=app.parent) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@asynccontextmanager
async def client_of(process):
    """Give an `Http` that holds the token of the printed link."""
    link = (await process.stdout.readline()).decode().split()[-1]
    async with http_client(*link.split("/#token=")) as client:
        yield client


async def socket_on_each_worker(client, stack):
    """Return two connections, by the pid of the worker that has each."""
    first = await stack.enter_async_context(client.socket())
    pid = await pid_behind(first)
    # The system may favour one worker, so that one is kept from accepting.
    os.kill(pid, signal.SIGSTOP)
    second = await stack.enter_async_context(client.socket(open_timeout=60))
    os.kill(pid, signal.SIGCONT)
    return {pid: first, await pid_behind(second): second}


async def pid_behind(frames):
    return int(text_of(await (await frames.send(uuid.uuid4().hex, "pid")).rest()).split()[1])


@contextmanager
def two_ports():
    """Give the first of two free ports in a row."""
    while True:
        with reserved_port() as port, socket.socket() as following:
            try:
                following.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
            following.close()
            yield port
            return


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def edit(app, old, new):
    app.write_text(app.read_text().replace(old, new))


async def test_a_durable_answer_goes_on_over_a_syntax_error_and_its_fix(app, tmp_path):
    async with start(app, "--reload") as process, client_of(process) as client:
        await (await client.send("c", "hold go")).until("text-delta")
        edit(app, '"one"', '"two" +')
        await eventually(lambda: "could not start" in process.log())
        assert "SyntaxError" in process.log() and process.returncode is None
        edit(app, '"two" +', '"two"')
        # This request waits on the parent's socket, and its token is still good.
        resumed = await client.resume("c")
        await resumed.until("text-delta")
        (tmp_path / "go").touch()
        assert text_of(await resumed.rest()) == "before after two"
        assert (tmp_path / "go.paid").read_text() == "paid\n"


async def test_a_reloader_outlasts_a_broken_start_and_a_crash_and_ends_at_ctrl_c(app):
    edit(app, "def handler", "def misnamed")
    async with start(app, "--reload") as process:
        await eventually(lambda: "app has nothing named 'handler'" in process.log())
        edit(app, "def misnamed", "def handler")
        async with client_of(process) as client:
            first = int(text_of(await client.ask("c", "pid")).split()[1])
            os.kill(first, signal.SIGKILL)
            await eventually(lambda: "a worker ended" in process.log())
            second = int(text_of(await client.ask("c", "pid")).split()[1])
        os.killpg(process.pid, signal.SIGINT)
        assert await process.wait() == 0
        assert is_gone(second) and "Traceback" not in process.log()


async def test_a_worker_does_not_outlive_a_killed_parent(app):
    async with start(app, "--reload") as process, client_of(process) as client:
        worker = int(text_of(await client.ask("c", "pid")).split()[1])
        process.kill()
        await eventually(lambda: is_gone(worker))


@pytest.mark.parametrize(
    ("options", "needs"),
    [
        ((), "Add --store postgresql://USER:PASSWORD@HOST/DATABASE and --bus redis://HOST, or"),
        (("--store", "postgresql://127.0.0.1:1/chats"), "Add --bus redis://HOST, or"),
    ],
)
async def test_workers_say_what_they_need(app, options, needs):
    async with start(app, "--workers", 3, *options) as process:
        assert await process.wait() == 1
        [line] = process.log().splitlines()
        assert line.startswith("Error: ") and needs in line


async def test_workers_are_one_server(app, shared, tmp_path):
    async with (
        start(app, *shared) as process,
        client_of(process) as client,
        AsyncExitStack() as stack,
    ):
        (pid, here), (other_pid, there) = (await socket_on_each_worker(client, stack)).items()
        member = await there.request("join", id="c")
        await member.frame("history")
        await (await here.send("c", "hold stopped")).until("text-delta")
        assert (await member.until("text-delta"))["delta"] == "before "
        resumed = await there.request("resume", id="c")
        await resumed.until("text-delta")
        await there.request("stop", id="c")
        assert (await resumed.rest())[-1]["type"] == "abort"
        await (await here.send("c", "pid")).rest()
        assert (await member.until("data-pid"))["data"] == pid

        await (await here.send("d", "hold killed")).until("text-delta")
        await eventually((owner := tmp_path / "killed.owner").exists)
        os.kill(pid, signal.SIGKILL)
        await eventually(lambda: owner.read_text() not in ("", str(pid)))
        resumed = await there.request("resume", id="d")
        await resumed.until("text-delta")
        (tmp_path / "killed").touch()
        assert text_of(await resumed.rest()) == "before after one"
        assert (tmp_path / "killed.paid").read_text() == "paid\n"
        pids = await socket_on_each_worker(client, stack)
        assert other_pid in pids and pid not in pids

        await (await there.send("e", "hold restart")).until("text-delta")
        process.terminate()
        assert await process.wait() == 0
        assert all(map(is_gone, pids))
        assert "Traceback" not in process.log() and PASSWORD not in process.log()
    (tmp_path / "restart").touch()
    async with start(app, *shared) as process, client_of(process) as client:
        while (answer := (await client.history("e"))[-1])["metadata"]["outcome"] == "running":
            await anyio.sleep(0.05)
        assert (text_of(answer), answer["metadata"]["outcome"]) == ("before after one", "completed")


async def test_each_worker_has_a_port_for_its_metrics(app, shared):
    with two_ports() as first:
        async with (
            start(app, *shared, "--metrics-port", first) as process,
            client_of(process) as client,
            AsyncExitStack() as stack,
        ):
            await socket_on_each_worker(client, stack)
            for port in (first, first + 1):
                async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as response:
                    lines = (await response.text()).splitlines()
                counts = [n for n in lines if n.startswith("manywire_run_time_to_first_token")]
                assert [n.split()[-1] for n in counts if "_count{" in n] == ["1.0"]
