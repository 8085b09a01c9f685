"""What `Server` adds to uvicorn's connections: sending within a `write`, and their bounds."""

import asyncio
import json
from contextlib import AsyncExitStack

import anyio
import h11
import pytest
from websockets.exceptions import ConnectionClosed

from manywire.core import Data, Limits, TextDelta, TextEnd, TextStart
from support.puppets import eventually, joined, result, site, texts
from support.servers import narrow, served
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
MIB = 1 << 20
APART = 0.004
"""Deltas this far apart find their connection idle."""
COUNTED = "".join(f"{number} " for number in range(30))


async def counting(ctx):
    ctx.write(TextStart("t"))
    for number in range(30):
        if number % 3:
            await anyio.sleep(APART)
        if number % 5 == 0:
            ctx.write_transient(Data("before", number))
        ctx.write(TextDelta("t", f"{number} "))
    ctx.write(TextEnd("t"))


def assert_in_order(chunks):
    assert text_of(chunks) == COUNTED and chunks[-1]["type"] == "finish"
    marks = [(i, chunk["data"]) for i, chunk in enumerate(chunks) if chunk["type"] == "data-before"]
    assert [len(text_of(chunks[:i]).split()) for i, _ in marks] == [*range(0, 30, 5)]


def post(chat, version="1.1"):
    body = json.dumps({"id": chat, "messages": [user("go")]})
    head = f"Host: localhost\r\nAuthorization: Bearer ann\r\nContent-Length: {len(body)}"
    return f"POST /api/chat HTTP/{version}\r\n{head}\r\n\r\n{body}".encode()


async def read_streams(sock, count, pause=0):
    """Give the chunks of each response, as a strict HTTP parser reads them."""
    parser, streams = h11.Connection(h11.CLIENT), []
    for number in range(count):
        if number:
            parser.start_next_cycle()
        parser.send(h11.Request(method="GET", target="/", headers=[("host", "localhost")]))
        parser.send(h11.EndOfMessage())
        body = bytearray()
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                await anyio.sleep(pause)
                parser.receive_data(await asyncio.get_running_loop().sock_recv(sock, 128 * 1024))
            elif isinstance(event, h11.Data):
                body += event.data
        *events, done, _ = body.split(b"\n\n")
        assert done == b"data: [DONE]"
        streams.append([json.loads(event[6:]) for event in events if event.startswith(b"data:")])
    return streams


async def test_order_is_kept_on_both_wires():
    async with served(counting) as ann, ann.socket() as frames:
        room = await joined(frames, "c")
        assert_in_order(await ann.ask("c", "go"))
        await room.until("finish")
        assert_in_order(room.seen)
        numbers = [frame["sequence"] for frame in room.frames if frame["type"] == "chunk"]
        assert numbers == [*range(len(numbers))]


@pytest.mark.parametrize("deflate", [False, True])
async def test_frames_of_every_size_of_head_are_read(deflate):
    sizes = [*range(130), *range(65_400, 65_540)]

    async def handler(ctx):
        for size in sizes:
            ctx.write_transient(Data("x", "x" * size))

    async with served(handler, deflate=deflate) as ann, ann.socket() as frames:
        assert bool(frames.socket.protocol.extensions) == deflate
        chunks = await (await frames.send("c", "go")).rest()
    assert [len(chunk["data"]) for chunk in chunks if chunk["type"] == "data-x"] == sizes


async def test_order_is_kept_on_the_plain_server():
    async with site("plain", counting) as place, place.socket() as frames:
        assert_in_order(await (await frames.send("c", "go")).rest())


async def test_a_middleware_sees_every_message():
    seen = {"http": "", "websocket": ""}

    def wrap(app):
        async def middleware(scope, receive, send):
            async def watching(message):
                seen[scope["type"]] += message.get("text") or message.get("body", b"").decode()
                await send(message)

            await app(scope, receive, watching)

        return middleware

    async with served(counting, wrap) as ann, ann.socket() as frames:
        got = {"http": await ann.ask("a", "go")}
        got["websocket"] = await (await frames.send("b", "go")).rest()
    for kind, chunks in got.items():
        assert_in_order(chunks)
        assert seen[kind].count('"text-delta"') == sum("delta" in chunk for chunk in chunks)


async def test_a_middleware_may_go_on_after_the_last_body():
    finished = anyio.Event()

    def wrap(app):
        async def middleware(scope, receive, send):
            async def auditing(message):
                await send(message)
                if message.get("more_body") is False:
                    for _ in range(10):
                        await anyio.lowlevel.checkpoint()
                    finished.set()

            await app(scope, receive, auditing)

        return middleware

    async with served(counting, wrap) as ann:
        assert_in_order(await ann.ask("c", "go"))
        with anyio.fail_after(10):
            await finished.wait()


@pytest.mark.parametrize("versions", [["1.1", "1.1", "1.1"], ["1.0"]])
async def test_pipelined_and_old_requests_get_whole_streams(versions):
    async with served(counting) as ann, narrow(ann.port) as sock:
        sock.sendall(b"".join(post(str(n), version) for n, version in enumerate(versions)))
        for number, chunks in enumerate(await read_streams(sock, len(versions))):
            assert_in_order(chunks)
            assert chunks[0]["messageId"] == (await ann.history(str(number)))[-1]["id"]


@pytest.mark.parametrize("wire", ["sse", "socket"])
async def test_a_stalled_reader_is_released(wire):
    async def handler(ctx):
        ctx.write(TextStart("t"))
        for _ in range(40):
            await anyio.sleep(APART)
            ctx.write(TextDelta("t", "x" * 200_000))
        done.set()

    done = anyio.Event()
    async with AsyncExitStack() as stack:
        ann = await stack.enter_async_context(served(handler, limits=Limits(send_timeout=0.2)))
        sock = await stack.enter_async_context(narrow(ann.port))
        if wire == "sse":
            sock.sendall(post("c"))
        else:
            frames = await stack.enter_async_context(ann.socket(sock=sock))
            stack.callback(frames.socket.transport.abort)
            frames.socket.transport.pause_reading()
            await frames.send("c", "go")
        await done.wait()
        await eventually(lambda: not ann.connections)
        assert len((await texts(ann, "c"))[1]) == 8_000_000


async def test_a_steady_reader_has_the_send_timeout_for_each_slice_of_a_long_delta():
    async def handler(ctx):
        ctx.write(TextStart("t"))
        await anyio.sleep(10 * APART)
        ctx.write(TextDelta("t", "x" * 6 * MIB))

    # A read takes up to 128 KiB, so the whole takes over 2 s and a slice about 0.1 s.
    limits = Limits(send_timeout=1.5)
    async with served(handler, limits=limits) as ann, narrow(ann.port) as sock:
        sock.sendall(post("c"))
        [chunks] = await read_streams(sock, 1, pause=0.045)
        assert len(text_of(chunks)) == 6 * MIB


async def test_late_joiners_in_a_crowd_miss_nothing_and_get_nothing_twice():
    async def handler(ctx):
        ctx.write(TextStart("t"))
        number = 0
        while not enough.is_set():
            ctx.write(TextDelta("t", f"{number} "))
            number += 1
            await anyio.lowlevel.checkpoint()
        ctx.write(TextEnd("t"))

    enough = anyio.Event()
    async with served(handler) as ann, ann.socket() as frames:
        rooms = [await joined(frames, "c") for _ in range(40)]
        sent = await frames.send("c", "go")
        for _ in range(10):
            rooms.append(await joined(frames, "c"))
            await rooms[-1].until("text-delta")
        enough.set()
        whole = text_of(await sent.rest())
        assert whole == (await texts(ann, "c"))[1]
        for room in rooms:
            await room.until("finish")
            assert text_of(room.seen) == whole


async def test_a_crowd_that_thins_out_gets_every_chunk_in_order():
    async with served(counting) as ann, ann.socket() as frames:
        rooms = [await joined(frames, "c") for _ in range(50)]
        sent = await frames.send("c", "go")
        await sent.until("text-delta")
        for room in rooms[:30]:
            await frames.socket.send(json.dumps({"type": "detach", "requestId": room.id}))
        assert_in_order(await sent.rest())
        for room in rooms[30:]:
            await room.until("finish")
            assert_in_order(room.seen)
            ends = [chunk["type"] for chunk in room.seen if chunk["type"].startswith("text-")]
            assert (ends[0], ends[-1]) == ("text-start", "text-end")


async def test_sockets_that_have_not_authenticated_share_one_allowance(puppet):
    async def unfinished():
        yield " " * (2 * MIB - 1000)
        await anyio.sleep_forever()

    async with AsyncExitStack() as stack:
        ann = await stack.enter_async_context(served(puppet, limits=Limits(request_size=MIB)))
        known = await stack.enter_async_context(ann.socket())
        for chat in "abcdef":
            await (await known.send(chat, "x" * 900_000)).rest()
        unknown = [await stack.enter_async_context(ann.as_user(None).socket()) for _ in range(6)]
        async with anyio.create_task_group() as tasks:

            async def hold(frames):
                with pytest.raises(ConnectionClosed):
                    await frames.receive("nothing")
                codes.append(frames.socket.close_code)

            codes = []
            for frames in unknown:
                tasks.start_soon(frames.send_raw, unfinished())
                tasks.start_soon(hold, frames)
            await eventually(lambda: len(codes) >= 4)
            assert 1008 not in codes
            async with ann.socket() as new:
                assert (await (await new.send("c", "x" * 900_000)).rest())[-1]["type"] == "finish"
            assert await result(known, "ping") is None
            for frames in unknown:
                frames.socket.transport.abort()
            tasks.cancel_scope.cancel()
