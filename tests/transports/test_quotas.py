"""No client can fill the server's memory or shut other users out."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import anyio
import psutil
import pytest
from websockets.exceptions import ConnectionClosed

from manywire.core import Limits, User
from manywire.core.engine.turn import LOCAL_USER
from manywire.transports.quotas import Quotas
from support.puppets import begun, eventually, joined, refusal, result, site, texts
from support.servers import live, narrow, serve, served
from support.wire import Request, text_of, user

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:Sending a large body")]
MIB = 1 << 20
APP = "tests/support/moody_app.py:handler"


async def says_ok(ctx):
    ctx.write_text("ok")


def get(path, token="ann"):
    head = f"Host: localhost\r\nAuthorization: Bearer {token}"
    return f"GET /api/chat{path} HTTP/1.1\r\n{head}\r\n\r\n".encode()


def count_loads(chats, monkeypatch):
    """Return a list that gets the user of each history that is loaded."""
    loads, history = [], chats.history

    async def counting(chat_id, user, *more, **options):
        loaded = await history(chat_id, user, *more, **options)
        loads.append(user.id)
        return loaded

    monkeypatch.setattr(chats, "history", counting)
    return loads


async def has_begun(sock):
    assert b"200" in await asyncio.get_running_loop().sock_recv(sock, 20)


async def test_unread_histories_are_not_loaded_past_the_users_limit(monkeypatch):
    limits = Limits(user_unsent_memory=3 * MIB, unsent_memory=4 * MIB)
    async with served(says_ok, limits=limits) as ann, AsyncExitStack() as stack:
        await ann.ask("c", "x" * 2 * MIB)
        loads = count_loads(ann.runtime.chats, monkeypatch)
        for _ in range(20):
            (await stack.enter_async_context(narrow(ann.port))).sendall(get("/c/messages"))
        await eventually(lambda: len(loads) >= 2)
        # Together the two results are past the total, but ann counts only for her own limit.
        assert await ann.as_user("bob").history("other") == []
        assert loads == ["ann", "ann", "bob"]


async def test_results_on_one_socket_wait_for_its_backlog(monkeypatch):
    async with (
        served(says_ok, limits=Limits(viewer_backlog=3 * MIB)) as ann,
        narrow(ann.port) as sock,
    ):
        await ann.ask("c", "x" * 2 * MIB)
        loads = count_loads(ann.runtime.chats, monkeypatch)
        async with ann.socket(sock=sock) as frames:
            frames.socket.transport.pause_reading()
            asked = [await frames.request("history", id="c") for _ in range(10)]
            await eventually(lambda: len(loads) >= 2)
            await ann.ask("other", "hi")
            assert len(loads) == 2
            frames.socket.transport.resume_reading()
            for request in asked:
                assert len(text_of((await request.frame("result"))["data"][0])) == 2 * MIB


@pytest.mark.parametrize("path", ["/c/messages", "/c/stream"])
async def test_an_unread_result_misses_the_send_deadline(path):
    async def handler(ctx):
        ctx.write_text("x" * 2 * MIB)

    async with served(handler, limits=Limits(send_timeout=0.5)) as ann, narrow(ann.port) as sock:
        await ann.ask("c", "go")
        sock.sendall(get(path))
        await has_begun(sock)
        await eventually(lambda: sock.getsockname() not in [c.client for c in ann.connections])


@pytest.mark.parametrize("kind", ["history", "join"])
async def test_stalled_readers_of_several_users_make_way(kind):
    limits = Limits(unsent_memory=3 * MIB)
    async with served(says_ok, limits=limits) as ann, AsyncExitStack() as stack:
        for name in ("bob", "eve"):
            await ann.as_user(name).ask(name, "x" * 2 * MIB)
        stalled = []
        for name in ("bob", "eve"):
            sock = await stack.enter_async_context(narrow(ann.port))
            frames = await stack.enter_async_context(ann.as_user(name).socket(sock=sock))
            stack.callback(frames.socket.transport.abort)
            frames.socket.transport.pause_reading()
            stalled.append((frames, await frames.request(kind, id=name)))
            await eventually(lambda: len(blocked(ann)) == len(stalled))
        assert await ann.history("c") == []
        frames, request = stalled[0]
        frames.socket.transport.resume_reading()
        with pytest.raises(ConnectionClosed):
            await request.frame()


def blocked(http):
    return [c for c in http.connections if c.transport.get_write_buffer_size()]


async def test_a_result_that_finds_no_room_in_time_gets_503():
    limits = Limits(user_unsent_memory=MIB, send_timeout=1.5)
    async with served(says_ok, limits=limits) as ann, narrow(ann.port) as sock:
        await ann.ask("c", "x" * 8 * MIB)
        sock.sendall(get("/c/messages"))
        await has_begun(sock)
        waiting = asyncio.ensure_future(ann.call("GET", "/c/messages"))
        while not waiting.done():
            await asyncio.get_running_loop().sock_recv(sock, 65536)
            await anyio.sleep(0.05)
        status, text = await refusal(waiting.result())
        assert status == 503 and "user_unsent_memory" in text


async def test_uploads_past_the_limits_wait_and_all_arrive(server):
    limits = Limits(request_memory=MIB, user_request_memory=MIB // 2)

    async def upload(name, chat, over_http):
        if over_http:
            return text_of(await place.http.as_user(name).ask(chat, "x" * MIB))
        async with place.socket(name) as frames:
            await result(frames, "ping")
            return text_of(await (await frames.send(chat, "x" * MIB)).rest())

    async with site(server, says_ok, limits=limits) as place:
        uploads = [upload(f"user{n % 3}", f"chat{n}", n % 2) for n in range(12)]
        assert await asyncio.gather(*uploads) == ["ok"] * 12


@pytest.mark.parametrize("limit", ["user_request_memory", "request_memory"])
async def test_a_slow_sender_holds_up_only_what_its_limit_covers(limit):
    async def trickle():
        yield b" " * 2 * MIB
        is_sent.set()
        while True:
            await anyio.sleep(0.05)
            yield b" "

    is_sent = anyio.Event()
    async with served(says_ok, limits=Limits(**{limit: MIB}, receive_timeout=1)) as ann:
        slow = asyncio.ensure_future(ann.call("POST", data=trickle()))
        try:
            await is_sent.wait()
            assert text_of(await ann.ask("short", "hi")) == "ok"
            async with ann.socket() as frames:
                await result(frames, "ping")
                sends = [over.send("c", "x" * 900_000) for over in (ann, frames)]
                for answer in await asyncio.gather(*sends):
                    status, text = await refusal(answer)
                    assert status == 503 and f"the {limit} limit" in text
                assert await result(frames, "ping") is None
            other = await ann.as_user("bob").send("d", "x" * 900_000)
            assert other.status == (200 if limit == "user_request_memory" else 503)
        finally:
            slow.cancel()
        assert text_of(await ann.ask("c", "x" * 900_000)) == "ok"


async def test_a_join_does_not_keep_its_frames_room():
    limits = Limits(user_request_memory=MIB, receive_timeout=5)
    async with served(says_ok, limits=limits) as ann, ann.socket() as frames:
        await result(frames, "ping")
        for _ in range(3):
            await joined(frames, "c", padding="x" * 2 * MIB)
        assert text_of(await (await frames.send("c", "x" * 2 * MIB)).rest()) == "ok"


async def test_other_tasks_run_while_a_long_request_is_decoded():
    async def count_turns():
        nonlocal turns
        while True:
            turns += 1
            await asyncio.sleep(0)

    turns, quotas = 0, Quotas(Limits())
    upload = quotas.upload(quotas.account(User("ann")))
    await upload.add(json.dumps(request := {"x": [[1]] * 400_000}).encode())
    counting = asyncio.create_task(count_turns())
    assert await upload.decode() == request
    counting.cancel()
    assert turns > 3


async def test_one_users_sockets_streams_and_joins_share_a_limit(puppet):
    async with live(puppet, limits=Limits(user_connections=3)) as ann, ann.socket() as frames:
        room = await joined(frames, "room")
        await begun(await ann.send("c", "hold"))
        response = await ann.call("GET")
        assert response.headers["Retry-After"] == "1"
        async with ann.socket() as another:
            for answer in (response, await frames.request("ping"), await another.request("ping")):
                status, text = await refusal(answer)
                assert status == 429 and "user_connections limit of 3" in text
        assert text_of(await ann.as_user("bob").ask("d", "hi")) == "re: hi"
        await frames.request("detach", requestId=room.id)
        while (await (await frames.request("ping")).frame())["type"] == "error":
            pass


async def test_a_user_past_the_request_rate_is_told_when_to_come_back(puppet):
    async with live(puppet, limits=Limits(user_request_rate=3)) as ann, ann.socket() as frames:
        await ann.history("c"), await result(frames, "ping"), await ann.history("c")
        response = await ann.call("GET")
        assert 10 < int(response.headers["Retry-After"]) <= 20
        for answer in (response, await frames.request("ping")):
            status, text = await refusal(answer)
            assert status == 429 and "user_request_rate limit of 3 a minute" in text
        assert text_of(await ann.as_user("bob").ask("d", "hi")) == "re: hi"


async def test_a_users_rate_refills(puppet):
    async with live(puppet, limits=Limits(user_request_rate=120)) as ann:
        while (response := await ann.call("GET")).status == 200:
            pass
        await anyio.sleep(int(response.headers["Retry-After"]))
        assert await ann.history("c") == []


@pytest.mark.parametrize(("who", "status"), [(LOCAL_USER, 200), (User(LOCAL_USER.id), 429)])
async def test_only_the_sole_user_has_no_limits_of_their_own(puppet, who, status):
    limits = Limits(user_connections=1, user_request_rate=1)
    async with live(puppet, auth=lambda _: who, limits=limits) as client:
        await begun(await client.send("c", "hold"))
        assert (await client.call("GET")).status == status


async def test_the_oldest_unauthenticated_connections_make_way(puppet):
    limits = Limits(unauthenticated_connections=3, auth_timeout=100)
    async with served(puppet, limits=limits) as ann, AsyncExitStack() as stack:
        known = await stack.enter_async_context(ann.socket())
        await result(known, "ping")
        stream = await begun(await ann.send("c", "hold"))
        unknown = await stack.enter_async_context(ann.as_user(None).socket())
        silent = [await stack.enter_async_context(narrow(ann.port)) for _ in range(5)]
        with pytest.raises(ConnectionClosed):
            await unknown.receive("nothing")
        assert await asyncio.get_running_loop().sock_recv(silent[0], 1) == b""
        assert text_of(await ann.as_user("bob").ask("d", "hi")) == "re: hi"
        puppet.release("hold")
        assert text_of(await stream.rest()) == "re: hold"
        assert await result(known, "ping") is None


async def test_they_make_way_on_the_plain_server_too(puppet):
    limits = Limits(unauthenticated_connections=1, auth_timeout=100)
    async with site("plain", puppet, limits=limits) as place, place.socket() as known:
        await result(known, "ping")
        async with place.socket(None) as unknown, place.socket("bob") as new:
            with pytest.raises(ConnectionClosed):
                await unknown.receive("nothing")
            assert await result(new, "ping") is await result(known, "ping") is None


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limit")
async def test_idle_connections_cannot_take_every_descriptor():
    async with serve(APP, "--store", "memory") as client, AsyncExitStack() as stack:
        psutil.Process(client.process.pid).rlimit(psutil.RLIMIT_NOFILE, (200, 200))
        for _ in range(400):
            sock = await stack.enter_async_context(narrow(int(client.url.rpartition(":")[2])))
            sock.sendall(get("", "wrong"))
            assert b"401" in await asyncio.get_running_loop().sock_recv(sock, 20)
        assert text_of(await client.ask("c", "hi")) == "re: hi"


async def test_a_rush_of_requests_is_answered_in_full(puppet):
    async with served(puppet) as ann, AsyncExitStack() as stack:
        sockets = [await stack.enter_async_context(narrow(ann.port)) for _ in range(100)]
        await eventually(lambda: len(ann.connections) == 100)
        for _ in range(2):
            for sock in sockets:
                sock.sendall(get("/c/messages"))
            for sock in sockets:
                answer = b""
                while not answer.endswith(b"[]"):
                    answer += await asyncio.get_running_loop().sock_recv(sock, 1000) or b"cut[]"
                assert answer.startswith(b"HTTP/1.1 200")


async def test_requests_cannot_be_pipelined_without_end(puppet):
    async with served(puppet) as ann, narrow(ann.port) as sock:
        sock.sendall(get("") * 100)
        assert b"400" in await asyncio.get_running_loop().sock_recv(sock, 20)


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("cut", [3, 70_001, 10**6])
async def test_a_long_frame_arrives_however_its_client_fragments_it(puppet, deflate, cut):
    text = "é界😀x" * 30_000
    frame = {"type": "send", "requestId": "r", "id": "c", "messages": [user(text)]}
    async with served(puppet, deflate=deflate) as ann, ann.socket() as frames:
        raw = json.dumps(frame | {"headers": ann.headers}, ensure_ascii=False).encode()
        await frames.socket.send([raw[:cut], b"", raw[cut:]], text=True)
        assert text_of(await Request(frames, "r").rest()) == f"re: {text}"
        assert await texts(ann, "c") == [text, f"re: {text}"]


async def test_a_hosts_own_socket_route_gets_whole_messages(puppet):
    async def echo(scope, receive, send):
        await receive()
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": (await receive())["text"]})
        await receive()

    async with served(puppet, lambda _: echo) as ann, ann.socket() as frames:
        await frames.socket.send(text := "é界" * 100_000)
        assert await frames.socket.recv() == text
