"""Slow readers, proxies and awkward text."""

import datetime
import math
import socket
from contextlib import asynccontextmanager

import anyio
import psutil
import pytest
from starlette.middleware.gzip import GZipMiddleware

from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.composition import Runtime
from manywire.core import Agent, Data, Limits, TextDelta, TextEnd, TextStart, open_outbox
from manywire.transports.frames.dispatcher import Dispatcher
from manywire.transports.quotas import Quotas
from manywire.transports.sse import SSEWriter
from manywire.transports.websocket import RoomWriter
from support.chatting import as_sent
from support.puppets import begun, eventually, joined, refusal, shown_history, site, texts
from support.servers import live, serve_asgi, token_is_user
from support.services import nginx_before
from support.wire import Http, http_client, text_of

pytestmark = pytest.mark.anyio
MIB = 1 << 20


@asynccontextmanager
async def stalled(place):
    """Give a socket that takes a few kilobytes, and no more until `.resume()`."""
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    sock.connect(("127.0.0.1", int(place.rooms.url.rpartition(":")[2])))
    async with place.socket(sock=sock, compression=None) as frames:
        frames.room = await joined(frames, "c")
        frames.socket.transport.pause_reading()
        frames.resume = frames.socket.transport.resume_reading
        try:
            yield frames
        finally:
            frames.socket.transport.abort()


async def test_a_slow_reader_catches_up_on_joined_deltas(server):
    async def handler(ctx):
        ctx.write_text("x" * 8 * MIB)  # More than the kernel buffers.
        ctx.write(TextStart("t"))
        for _ in range(2000):
            await anyio.lowlevel.checkpoint()
            ctx.write(TextDelta("t", "y"))
        ctx.write(TextEnd("t"))

    async with site(server, handler) as place, stalled(place) as slow:
        fast = await place.http.ask("c", "go")
        slow.resume()
        await slow.room.until("finish")
        assert text_of(slow.room.seen) == text_of(fast) == "x" * 8 * MIB + "y" * 2000
        assert len(slow.room.seen) < 20


async def test_a_reader_past_its_backlog_is_dropped_alone_and_can_resume(server):
    async def handler(ctx):
        for _ in range(200):
            ctx.write_transient(Data("blob", "x" * 100_000))
            await taken.acquire()
        ctx.write_text("done")

    taken = anyio.Semaphore(0)
    limits = Limits(viewer_backlog=MIB, answer_size=MIB)
    async with site(server, handler, limits=limits) as place, stalled(place) as slow:
        fast = await place.http.send("c", "go")
        for _ in range(200):
            await fast.until("data-blob")
            taken.release()
        assert text_of(await fast.rest()) == "done"
        slow.resume()
        status, text = await refusal(slow.room)
        assert (status, slow.room.frames[-1]["code"]) == (503, "too-slow")
        assert "viewer_backlog limit of 1 MiB" in text
        assert text_of(await (await slow.request("resume", id="c")).rest()) == "done"


async def test_the_plain_server_releases_a_reader_that_has_stalled():
    async def handler(ctx):
        ctx.write_text("x" * 8 * MIB)

    async with (
        site("plain", handler, limits=Limits(send_timeout=0.1)) as place,
        stalled(place) as deaf,
    ):
        port, held = deaf.socket.local_address[1], psutil.Process().net_connections
        assert port in [connection.raddr.port for connection in held() if connection.raddr]
        (await place.http.send("c", "go")).drop()
        await eventually(lambda: port not in [c.raddr.port for c in held() if c.raddr])
        assert len((await texts(place.http, "c"))[1]) == 8 * MIB


async def test_a_burst_is_excused_only_while_the_connection_has_not_been_stuck_for_long():
    sent, reading = [], anyio.Event()

    async def send(payloads):
        await reading.wait()
        sent.extend(payloads)

    async with open_outbox(send, Limits(viewer_backlog=1000)) as outbox:
        writer = SSEWriter(outbox)
        writer.write(TextStart("t"))
        await anyio.wait_all_tasks_blocked()
        for _ in range(10):
            writer.write_transient(Data("blob", "x" * 1000))
        assert not writer.ended
        while not writer.ended:
            writer.write_transient(Data("tick", 1))
            await anyio.sleep(0.1)
        reading.set()
    assert b"viewer_backlog" in sent[-2] and sent[-1] == b"data: [DONE]\n\n"


async def test_bad_frames_are_answered_again_after_their_answers_overflowed(puppet):
    sent, limits = [], Limits(viewer_backlog=500, answer_size=500)
    quotas = Quotas(limits)

    async def receive(frame):
        upload = quotas.upload(quotas.unauthenticated)
        await upload.add(frame.encode())
        await dispatcher.receive(upload)

    async def send(payloads):
        sent.extend(payloads)

    async with (
        Runtime(puppet, store="memory") as runtime,
        open_outbox(send, limits) as outbox,
        anyio.create_task_group() as tasks,
    ):
        dispatcher = Dispatcher(runtime.chats, quotas, outbox, tasks, RoomWriter, identify=None)
        for number in range(20):
            await receive(f'{{"requestId": "{number}"}}')
        await anyio.wait_all_tasks_blocked()
        await receive('{"requestId": "last"}')
    assert b"too-slow" in sent[0] and b'"requestId":"last"' in sent[-1]


async def test_a_history_larger_than_any_backlog_can_be_joined(server, puppet):
    async with site(server, puppet, limits=Limits(viewer_backlog=1000, answer_size=2000)) as place:
        for _ in range(5):
            await place.http.ask("c", "x" * 1000)
        async with place.socket() as frames:
            assert shown_history(await joined(frames, "c")) == await place.http.history("c")


async def test_many_deltas_in_one_go_reach_the_client_as_a_few():
    async def handler(ctx):
        ctx.write(TextStart("t"))
        for _ in range(50_000):
            ctx.write(TextDelta("t", "x"))

    async with live(handler, limits=Limits(viewer_backlog=100_000, answer_size=100_000)) as ann:
        chunks = await ann.ask("c", "go")
        assert text_of(chunks) == "x" * 50_000 and len(chunks) < 10


async def test_heartbeats_outlast_a_proxys_idle_limit(puppet):
    async with live(puppet, limits=Limits(heartbeat=0.1)) as direct:
        with nginx_before(direct.url, "proxy_read_timeout 1s;") as nginx:
            stream = await begun(await Http(direct.session, nginx.url, "ann").send("c", "hold"))
            for _ in range(25):
                await stream.response.content.readuntil(b": keep-alive\n\n")
            puppet.release("hold")
            assert (await stream.rest())[-1]["type"] == "finish"
        assert await texts(direct, "c") == ["hold", "re: hold"]


async def test_nginx_and_gzip_hold_nothing_back(puppet):
    settings = """gzip on; gzip_types *; gzip_proxied any; gzip_min_length 0;
        proxy_http_version 1.1; proxy_set_header Host $http_host;
        proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;"""
    app = GZipMiddleware(Runtime(puppet, store="memory").asgi(auth=token_is_user), minimum_size=0)
    async with serve_asgi(app) as url:
        with nginx_before(url, settings) as nginx:
            async with http_client(nginx.url, "ann") as ann, ann.socket(origin=ann.url) as frames:
                streams = [await begun(await ann.send("c", "hold"))]
                streams.append(await begun(await frames.request("resume", id="c")))
                puppet.release("hold")
                assert [text_of(await stream.rest()) for stream in streams] == ["re: hold"] * 2


@pytest.mark.parametrize("over", ["http", "ws"])
async def test_surrogates_cross_the_wire_and_the_save(oracle, tmp_path, over):
    async def handler(ctx):
        ctx.write(TextStart("t"))
        ctx.write(TextDelta("t", "\ud83c"))
        await half_shown.wait()
        ctx.write(TextDelta("t", f"\udf0d {ctx.messages[-1].text}"))
        ctx.write(TextEnd("t"))

    half_shown = anyio.Event()
    async with live(handler, store=tmp_path / "chats.db") as ann:
        chat = await oracle.chat("c", ann, over=over)
        await chat.start("sendMessage", {"text": "lone \udc00"})
        await chat.until("ud83c")
        half_shown.set()
        assert (await chat.settle())["messages"] == as_sent(await ann.history("c"))
        assert await texts(ann, "c") == ["lone \udc00", "🌍 lone \udc00"]
        assert (await ann.json("GET"))["chats"][0]["title"] == "lone"


@pytest.mark.parametrize("over", ["http", "ws"])
async def test_what_json_lacks_is_converted_or_fails_its_own_call(oracle, tmp_path, over):
    def odd() -> list:
        """Give what Python's own JSON would mangle."""
        return [math.nan, math.inf, datetime.datetime(2030, 1, 2, 3, 4)]

    def opaque() -> object:
        """Give what no JSON can hold."""
        return object()

    agent = Agent(ScriptedModel([[Call("odd"), Call("opaque")], "Done."]), tools=[odd, opaque])
    async with live(agent, store=tmp_path / "chats.db") as ann:
        state = await (await oracle.chat("c", ann, over=over)).send("go")
        assert (state["status"], state["messages"]) == ("ready", as_sent(await ann.history("c")))
    parts = {part["type"]: part for part in state["messages"][1]["parts"]}
    assert parts["tool-odd"]["output"] == [None, None, "2030-01-02T03:04:00"]
    assert (parts["tool-opaque"]["state"], parts["text"]["text"]) == ("output-error", "Done.")
