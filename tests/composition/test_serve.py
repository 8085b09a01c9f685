"""`manywire serve` as a process: its guards, its logs, its connections and its end."""

import asyncio
import json
import re
import signal
import socket
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
from fastapi import FastAPI

from manywire.composition import Runtime
from manywire.composition.server import Server
from manywire.core import Limits
from support.puppets import begun, eventually, joined, refusal, texts
from support.servers import MANYWIRE, ROOT, TOKEN, command, live, serve, token_is_user
from support.wire import http_client, text_of, user

pytestmark = pytest.mark.anyio
APP = "tests/support/moody_app.py:handler"
HOST = """
from manywire.composition import Runtime
from manywire.core import Limits, User
from support.moody_app import handler

runtime = Runtime(handler, store="chats.db", limits=Limits(shutdown_grace=0))
app = runtime.asgi(auth=lambda _: User("ann"))
"""


def port_of(client):
    return int(client.url.rpartition(":")[2])


@asynccontextmanager
async def raw_connection(client):
    reader, writer = await asyncio.open_connection("127.0.0.1", port_of(client))
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def test_by_default_it_is_on_loopback_behind_a_token_of_its_own():
    async with command(MANYWIRE, "serve", "--port", 0, env={"MANYWIRE_TOKEN": " "}) as process:
        url, _, token = (await process.stdout.readline()).decode().split()[-1].partition("/#token=")
        assert url.startswith("http://127.0.0.1:") and len(token) >= 32
        async with http_client(url, token) as client:
            assert await client.history("c") == []
            for wrong in (None, token[:-1], "é"):
                assert (await refusal(await client.as_user(wrong).send("c", "hi")))[0] == 401
            for foreign in ({"Origin": "http://localhost:5173"}, {"Host": "rebound.example"}):
                assert (await refusal(await client.call("GET", "", foreign)))[0] == 403
            assert (await client.json("GET"))["chats"] == []
        async with command(MANYWIRE, "serve", "--port", port_of(client)) as second:
            assert await second.wait() == 1
            assert "Cannot listen" in second.log() and "Traceback" not in second.log()


async def test_its_log_has_failures_but_no_token_or_message_text():
    secret = "a-private-remark"
    options = {"MANYWIRE_ORIGIN": "http://localhost:5173", "MANYWIRE_STORE": "memory"}
    async with serve(APP, env=options) as client, client.socket() as frames:
        assert (await client.call("GET", "", {"Origin": "http://localhost:5173"})).status == 200
        for over in (client, frames):
            await (await over.send("c", secret)).rest()
            failed = (await (await over.send("c", f"fail {secret}")).rest())[-1]
            await refusal(await over.send("c", user(secret) | {"role": secret}))
        await refusal(await client.call("POST", f"?token={TOKEN}", data=f'{{"id": "{secret}'))
        await refusal(await client.as_user(secret).send("c", "hi"))
        await refusal(await frames.request("ping", headers={"Authorization": f"Bearer {secret}"}))
        client.process.terminate()
        log = (await client.process.stdout.read()).decode() + client.process.log()
    assert "a planned failure" in log and failed["errorText"].split()[-1].strip(").") in log
    assert secret not in log and TOKEN not in log


async def test_it_lets_go_of_clients_that_stall():
    limits = ("--limit", "send_timeout=1", "--limit", "receive_timeout=2")
    async with serve(APP, "--store", "memory", *limits) as client:
        body = json.dumps({"id": "c", "messages": [user("flood")]})
        head = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
        async with (
            client.socket() as frames,
            raw_connection(client) as (_, deaf),
            raw_connection(client) as (_, silent),
            raw_connection(client) as (_, halting),
            raw_connection(client) as (refused, endless),
            raw_connection(client) as (turned_away, uploading),
        ):
            await joined(frames, "c")
            stalling = [frames.socket.transport, deaf.transport]
            for transport in stalling:
                transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_RCVBUF, 65536
                )
                transport.pause_reading()
            deaf.write(f"POST /api/chat HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
            halting.write(b"GET /healthz HTTP/1.1\r\nHost:")
            endless.write(b"GET /healthz HTTP/1.1\r\nCookie: " + b"x" * 70_000)
            assert b"past 64 KiB" in await refused.read()
            uploading.write(
                b"POST /api/chat HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
            )
            assert b"401" in await turned_away.readline()
            uploading.write(b"{")

            stalling += [silent.transport, halting.transport, uploading.transport]
            ports = {transport.get_extra_info("sockname")[1] for transport in stalling}
            held = psutil.Process(client.process.pid).net_connections
            await eventually(lambda: not ports & {c.raddr.port for c in held() if c.raddr})
            frames.socket.transport.abort()
        assert text_of(await (await client.resume("c")).rest()).endswith("xflood")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda n: n.name)
async def test_a_signal_gives_runs_a_grace_saves_them_and_tells_viewers(number, tmp_path, puppet):
    store = tmp_path / "chats.db"
    async with (
        serve(APP, "--store", store, "--limit", "shutdown_grace=2.5") as client,
        client.socket() as frames,
    ):
        idle = await joined(frames, "idle")
        stuck = [await client.send("stuck", "stuck tool")]
        await stuck[0].until("data-stuck")
        stuck.append(await begun(await frames.request("resume", id="stuck")))
        brief = await begun(await client.send("brief", "sleep 0.4"))
        client.process.send_signal(number)
        assert (await brief.rest())[-1]["type"] == "finish"
        for viewer in stuck:
            assert "interrupted" in (await viewer.rest())[-1]["errorText"]
        assert await refusal(idle) == (503, "The server is shutting down. Try again.")
        assert await client.process.wait() == 0
        assert "Traceback" not in client.process.log()
    async with live(puppet, store=store) as reopened:
        local = reopened.as_user("local")
        answer = (await local.history("stuck"))[1]
        assert (text_of(answer), answer["metadata"]["outcome"]) == ("re: ", "interrupted")
        assert await texts(local, "brief") == ["sleep 0.4", "re: sleep 0.4"]


async def test_a_second_ctrl_c_skips_the_grace():
    async with serve(APP, "--store", "memory", "--limit", "shutdown_grace=600") as client:
        stream = await begun(await client.send("c", "sleep 600"))
        client.process.send_signal(signal.SIGINT)
        while (await client.session.get(f"{client.url}/readyz")).status == 200:
            pass
        client.process.send_signal(signal.SIGINT)
        assert "interrupted" in (await stream.rest())[-1]["errorText"]
        assert await client.process.wait() == 0


async def test_a_hosts_own_app_gets_the_same_server(puppet):
    runtime = Runtime(puppet, store="memory", limits=Limits(shutdown_grace=0))
    app = FastAPI(lifespan=runtime.lifespan)
    app.mount("/agent", runtime.asgi(auth=token_is_user))
    server = Server(app, runtime, log_config=None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/agent"
        async with http_client(url, "ann") as ann, ann.socket() as frames:
            # Past the 16 MiB at which a plain uvicorn closes a socket.
            stream = await begun(await frames.send("c", "hold", metadata="x" * 17_000_000))
            server.should_exit = True
            assert "interrupted" in (await stream.rest())[-1]["errorText"]
        await serving


async def test_a_plain_uvicorn_with_the_manuals_settings_saves_runs_at_sigterm(
    tmp_path, puppet, port
):
    manual = (ROOT / "docs/http.md").read_text(encoding="utf-8")
    flags = " ".join(re.findall(r"^\| `(--[^`]+)`", manual, re.MULTILINE)).split()
    (tmp_path / "host.py").write_text(HOST)
    flags += ["--timeout-graceful-shutdown", "1", "--port", port]
    env = {"PYTHONPATH": str(ROOT / "tests")}
    uvicorn = (sys.executable, "-m", "uvicorn", "host:app", *flags)
    async with command(*uvicorn, cwd=tmp_path, env=env) as process:
        await eventually(lambda: "Uvicorn running" in process.log())
        async with http_client(f"http://127.0.0.1:{port}", "ann") as ann:
            await begun(await ann.send("c", "sleep 600"))
            process.terminate()
            await process.wait()
        assert "Application shutdown complete" in process.log()
    async with live(puppet, store=tmp_path / "chats.db") as ann:
        answer = (await ann.history("c"))[1]
    assert (text_of(answer), answer["metadata"]["outcome"]) == ("re: ", "interrupted")


async def test_it_raises_a_low_limit_on_open_files():
    script = f'ulimit -Sn 64 && exec "{MANYWIRE}" serve --port 0 --store memory'
    async with command("sh", "-c", script, cwd=ROOT) as process:
        await process.stdout.readline()
        assert psutil.Process(process.pid).rlimit(psutil.RLIMIT_NOFILE)[0] > 1000
