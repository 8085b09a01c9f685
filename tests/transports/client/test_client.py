import json
import os
import sys
from contextlib import asynccontextmanager

import anyio
import psutil
import pytest
from websockets.asyncio.server import serve

from manywire.core import Abort, Data, Error, Message, PublicError, Start, TextDelta, UsageError
from manywire.core.protocol import errors
from manywire.transports.client import (
    Disconnected,
    History,
    Presence,
    SidecarExited,
    approve,
    connect,
    deny,
    spawn,
    tool_error,
    tool_result,
)
from support.chat_app import handler
from support.servers import MANYWIRE, ROOT, live

pytestmark = pytest.mark.anyio


def sidecar(**options):
    command = [MANYWIRE, "sidecar", "chat_app:handler", "--store", "memory"]
    return spawn(command, cwd=ROOT / "tests/support", **options)


async def until(events, kind):
    async for event in events:
        if isinstance(event, kind):
            return event
    raise AssertionError(f"no {kind.__name__} came")


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module", params=["websocket", "sidecar"])
async def client(request):
    if request.param == "sidecar":
        async with sidecar() as client:
            yield client
    else:
        async with live(handler) as server, connect(server.url, token="ann") as client:
            yield client


@pytest.fixture
def chat(request):
    return request.node.name


async def test_chunks_are_typed_and_build_the_stored_message(client, chat):
    async with client.send(chat, "héllo \ud83d") as answer:
        seen = [(chunk, answer.message.text) async for chunk in answer]
    assert isinstance(seen[0][0], Start) and seen[0][1] == ""
    assert [c.data for c, _ in seen if isinstance(c, Data) and c.transient] == [
        {"text": "Pondering"}
    ]
    assert answer.ending is seen[-1][0]
    asked, stored = await client.history(chat)
    assert (asked.text, stored) == ("héllo \ud83d", answer.message)
    # A prompt has no half of a surrogate pair, since providers refuse one.
    assert answer.message.text == "echo héllo \ufffd"


async def test_the_body_reaches_the_handler(client, chat):
    assert (await client.ask(chat, "body", body={"mood": "calm"})).text == "calm"


async def test_the_same_message_is_answered_once(client, chat):
    message = Message.user("hi")
    assert (await client.ask(chat, message)).id == (await client.ask(chat, message)).id


async def test_an_unread_request_holds_up_no_other(client, chat):
    texts = {}

    async def ask(number):
        texts[number] = (await client.ask(f"{chat}-{number}", f"n{number}")).text

    async with client.send(chat, "flood 300") as unread:
        async with anyio.create_task_group() as tasks:
            for number in range(30):
                tasks.start_soon(ask, number)
        assert len((await unread.whole()).parts) == 300
    assert texts == {number: f"echo n{number}" for number in range(30)}


async def test_leaving_stops_nothing_and_stop_does(client, chat):
    async with client.resume(chat) as nothing:
        assert nothing is None
    with anyio.CancelScope() as scope:
        async with client.send(chat, "hang") as left:
            while left.message.text != "so far":
                await anext(left)
            scope.cancel()
            await anext(left)
    with pytest.raises(UsageError, match="inside its `async with`"):
        await left.whole()
    async with client.resume(chat) as answer:
        assert (await until(answer, TextDelta)).delta == "so far"
        assert await client.stop(chat)
        assert (await answer.whole()).text == "so far"
    assert isinstance(answer.ending, Abort)
    assert not await client.stop(chat)


@pytest.mark.parametrize(
    ("decide", "respond", "text"),
    [
        (approve, lambda call: tool_result(call, [1]), "wipe: 'wiped /b'; locate: [1]"),
        (
            lambda c: deny(c, "no"),
            lambda c: tool_error(c, "lost"),
            "wipe: denied (no); locate: lost",
        ),
    ],
    ids=["yes", "no"],
)
async def test_replies_continue_a_paused_message(client, chat, decide, respond, text):
    async with client.send(chat, "both") as answer:
        paused = await answer.whole()
    wipe, locate = answer.waiting
    with pytest.raises(UsageError, match="asked for no approval"):
        approve(locate)
    async with client.reply(chat, paused, [decide(wipe)]) as answer:
        await answer.whole()
    assert answer.waiting == [locate]
    async with client.reply(chat, answer.message, [respond(locate)]) as answer:
        assert (await answer.whole()).text == text
    assert (await client.history(chat))[-1] == answer.message
    with pytest.raises(errors.Conflict, match="already decided"):
        async with client.reply(chat, paused, [decide(wipe)]) as answer:
            await answer.whole()


async def test_a_room_follows_history_runs_and_members(client, chat):
    await client.ask(chat, "first")
    async with client.join(chat, name="Ann") as room:
        assert [message.text for message in room.messages] == ["first", "echo first"]
        await until(room, Presence)
        assert room.members[room.own_connection].name == "Ann"
        async with client.join(chat, name="Bob"):
            [bob] = (await until(room, Presence)).joined
        assert (await until(room, Presence)).left == [bob]

        async with client.send(chat, "hang"):
            assert (await until(room, History)).messages[-1].text == "hang"
            while room.messages[-1].text != "so far":
                await anext(room)
        await client.stop(chat)
        await until(room, Abort)
        assert room.messages == await client.history(chat)
        await client.delete(chat)
        with pytest.raises(errors.Deleted):
            await until(room, Start)


async def test_chats_are_listed_in_pages(client, chat):
    for number in range(2):
        await client.ask(f"{chat}-{number}", f"title {number}")
    [newest], cursor = await client.list_chats(1)
    [older], _ = await client.list_chats(1, cursor)
    assert {newest.title, older.title} == {"title 0", "title 1"}
    assert newest.updated_at >= older.updated_at


async def test_a_refusal_ends_only_its_request(client, chat):
    with pytest.raises(errors.BadRequest, match="empty"):
        await client.ask(chat, " ")
    assert (await client.ask(chat, "on")).text == "echo on"


async def test_a_failed_run_is_a_chunk_in_a_stream_and_raises_when_read_whole(client, chat):
    async with client.send(chat, "fail") as answer:
        ending = await until(answer, Error)
        with pytest.raises(PublicError) as raised:
            await answer.whole()
    assert str(raised.value) == ending.error_text
    assert answer.message.text == "half"


@pytest.mark.parametrize("form", ["http://{}", "http://{}/", " ws://{}/api/chat/\n"])
async def test_each_form_of_url_connects(form, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", "not a proxy")
    async with live(handler) as server:
        url = form.format(server.url.removeprefix("http://"))
        async with connect(url, token=" ann\n") as client:
            await client.ask("c", "hi")
        async with connect(url.strip() + "#token=b%6Fb", token="ann") as client:
            with pytest.raises(errors.Forbidden):
                await client.history("c")


@pytest.mark.parametrize("fragment", ["token=a+b%26=&chat=c", "chat=c&token=a+b%26="])
async def test_a_link_may_name_a_chat_beside_its_token(fragment):
    async with live(handler) as server, connect(f"{server.url}/#{fragment}") as client:
        await client.ask("c", "hi")
        assert await server.as_user("a+b&=").history("c")


async def test_a_failure_to_connect_names_its_cause_and_not_the_token(port):
    async with live(handler) as server:
        for url, kind, text in [
            (server.url, errors.Unauthenticated, "missing or wrong"),
            (f"{server.url}/other#token=secret", Disconnected, "/other/api/chat: .*HTTP 40"),
            (f"{server.url}#token=secret%0Aa", UsageError, "printable ASCII"),
            (f"ws://127.0.0.1:{port}#token=secret", Disconnected, "Cannot"),
            ("ws://127.0.0.1:port#token=secret", UsageError, "malformed host or port"),
            ("127.0.0.1#token=secret", UsageError, "http://"),
        ]:
            with pytest.raises(kind, match=text) as raised:
                async with connect(url):
                    pass
            assert "secret" not in str(raised.value)


async def test_a_reader_that_falls_behind_is_dropped_alone():
    async with (
        live(handler) as server,
        connect(server.url, token="ann", buffer_size=20_000) as client,
        client.send("c", "flood 100") as answer,
    ):
        # The whole answer is past this client's buffer, so another one watches for it.
        while len(await server.history("c")) < 2:
            pass
        await client.ping()
        with pytest.raises(errors.TooSlow, match="buffer_size of 20000"):
            await answer.whole()
        assert 0 < len(answer.message.parts) < 25
        with pytest.raises(Disconnected, match="20000"):
            await client.history("c")


@asynccontextmanager
async def faulty_server(misbehave):
    async def handle(socket):
        ping = json.loads(await socket.recv())
        await socket.send(json.dumps(ping | {"type": "result", "data": None}))
        async for _ in socket:
            await misbehave(socket)

    async with serve(handle, "127.0.0.1", 0) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("misbehave", "kind", "text"),
    [
        (lambda socket: anyio.sleep(0), errors.Unavailable, "did not answer within 1 s"),
        (lambda socket: socket.send("<html>"), Disconnected, "not a frame"),
        (lambda socket: socket.close(1001, "moving"), Disconnected, "lost.*moving"),
    ],
    ids=["silent", "garbled", "gone"],
)
async def test_a_faulty_server_leaves_no_request_waiting(misbehave, kind, text):
    timeout = 1 if kind is errors.Unavailable else 30
    async with faulty_server(misbehave) as url, connect(url, timeout=timeout) as client:
        with pytest.raises(kind, match=text):
            await client.history("c")
    with pytest.raises(Disconnected):
        await client.ping()


@pytest.mark.parametrize("forks", [False, True])
async def test_a_crash_is_reported_with_the_end_of_stderr(forks, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    async with sidecar() as client, client.join("other") as room:
        with open(fifo, "r+b", buffering=0), pytest.raises(SidecarExited) as raised:
            await client.ask("c", f"crash {fifo}" if forks else "crash")
        for later in (client.ping(), until(room, Start)):
            with pytest.raises(SidecarExited):
                await later
    assert raised.value.status == 3
    assert str(raised.value).endswith("noise\nlast words") and len(str(raised.value)) < 5000


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
async def test_a_cancelled_block_lets_the_sidecar_save_and_exit(backend, tmp_path):
    store = tmp_path / "chats.db"
    command = [MANYWIRE, "sidecar", "chat_app:handler", "--store", store]

    async def main():
        with anyio.CancelScope() as scope:
            async with spawn(command, cwd=ROOT / "tests/support") as client:
                pid = int((await client.ask("a", "pid")).text)
                async with client.send("b", "hang") as answer:
                    await until(answer, TextDelta)
                    scope.cancel()
                    await answer.whole()
        return pid

    assert not psutil.pid_exists(
        await anyio.to_thread.run_sync(lambda: anyio.run(main, backend=backend))
    )
    async with live(handler, store=store, authorize=lambda *_: True) as server:
        assert (await server.history("b"))[-1]["metadata"]["outcome"] == "interrupted"


async def test_a_child_that_stops_reading_is_given_up_and_killed():
    ready = json.dumps({"type": "ready", "requestId": "", "protocol": 1})
    program = "import os, time; os.write(2, b'%d' % os.getpid()); "
    program += f"print('banner\\n{ready}'); time.sleep(60)"
    log = []
    async with spawn([sys.executable, "-uSc", program], on_log=log.append, timeout=2) as client:
        with pytest.raises(Disconnected, match="read nothing for 2 s"):
            await client.ask("c", "x" * 1_000_000)
    assert not psutil.pid_exists(int("".join(log)))


@pytest.mark.parametrize(
    ("command", "kind", "text"),
    [
        ("manywire sidecar", UsageError, "list of arguments"),
        (["./no-such-program"], Disconnected, "Cannot start.*no-such-program"),
        ([sys.executable, "-Sc", "raise KeyError('x')"], SidecarExited, "(?s)status 1.*KeyError"),
        ([sys.executable, "-Sc", "input()"], Disconnected, "not ready within 1 s"),
        (
            [sys.executable, "-Sc", """print('{"type": "ready", "protocol": 2}')"""],
            Disconnected,
            "another protocol: 2",
        ),
    ],
    ids=["string", "missing", "raises", "silent", "newer"],
)
async def test_a_failure_to_start_names_its_cause(command, kind, text):
    with pytest.raises(kind, match=text):
        async with spawn(command, timeout=1 if "within" in text else 30):
            pass
