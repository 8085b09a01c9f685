"""One contract, for every writer."""

import json
from contextlib import asynccontextmanager

import anyio
import attrs
import pytest

from manywire.core import (
    Abort,
    ChunkError,
    Data,
    Error,
    Finish,
    RecordingWriter,
    Start,
    StreamWriter,
    TextDelta,
    TextEnd,
    TextStart,
    open_outbox,
    run_handler,
)
from manywire.transports.ipc import IPCWriter
from manywire.transports.sse import SSEWriter
from manywire.transports.websocket import RoomWriter

pytestmark = pytest.mark.anyio
WIRED = [SSEWriter, RoomWriter, IPCWriter]


def decode(kind, payloads):
    if kind is SSEWriter:
        *events, rest = b"".join(payloads).split(b"\n\n")
        assert rest == b"" and all(event.startswith(b"data: ") for event in events)
        return [json.loads(event[6:]) for event in events if event != b"data: [DONE]"]
    frames = map(json.loads, b"".join(payloads).splitlines() if kind is IPCWriter else payloads)
    frames = [frame for frame in frames if frame["type"] != "end"]
    assert [frame["sequence"] for frame in frames] == list(range(len(frames)))
    return [frame["chunk"] for frame in frames]


@pytest.fixture(params=[*WIRED, RecordingWriter])
def open_writer(request):
    """Give a writer, and a list that has what its reader got once the block is over."""

    @asynccontextmanager
    async def opened():
        payloads, received = [], []

        async def send(batch):
            payloads.extend(batch)

        if request.param is RecordingWriter:
            yield (writer := RecordingWriter()), received
            received += [json.loads(chunk.json) for chunk in writer.transient + writer.chunks]
        else:
            async with open_outbox(send) as outbox:
                yield request.param(outbox), received
            received += decode(request.param, payloads)

    return opened


async def test_chunks_arrive_in_order(open_writer):
    chunks = [Start("m"), TextStart("t"), TextDelta("t", "中\r\n\u2028😀"), TextEnd("t"), Finish()]
    async with open_writer() as (writer, received):
        assert isinstance(writer, StreamWriter)
        for chunk in chunks:
            assert writer.write(chunk) is None
    assert received == [chunk.to_wire() for chunk in chunks]


async def test_only_write_transient_marks_data_as_transient(open_writer):
    data = Data("state", 1)
    async with open_writer() as (writer, received):
        writer.write_transient(data)
        writer.write(data)
        with pytest.raises(ChunkError, match="only Data"):
            writer.write_transient(TextStart("t"))
    stored = {"type": "data-state", "data": 1}
    assert received == [stored | {"transient": True}, stored]


async def test_a_payload_is_fixed_when_it_is_written(open_writer):
    payload = {"vendor": {"items": [1]}}
    async with open_writer() as (writer, received):
        writer.write_transient(Data("list", payload))
        writer.write(Data("list", payload))
        writer.write({"type": "data-Raw.name", "data": payload})
        writer.write(TextDelta("t", "x", payload))
        payload["vendor"]["items"].append(2)
    sent = [chunk.get("data") or chunk["providerMetadata"] for chunk in received]
    assert sent == [{"vendor": {"items": [1]}}] * 4


@pytest.mark.parametrize("ending", [Finish(), Abort(), Error("no")], ids=lambda chunk: chunk.TYPE)
async def test_an_ending_ends_the_stream(open_writer, ending):
    async with open_writer() as (writer, received):
        writer.write(ending)
        writer.write(Data("late", 1))
        writer.write_transient(Data("late", 2))
        writer.write(Finish())
    assert received == [ending.to_wire()]


async def test_a_chunk_that_would_break_the_client_is_refused_at_its_write(open_writer):
    refused = [
        (Data("x", object()), "JSON"),
        (Data("x", [{"__proto__": {}}]), "__proto__"),
        (Data("x", {"constructor": {"prototype": 1}}), "prototype"),
        (Data("x", 1, id=7), "id: expected a string"),
        (TextDelta("t", None), "delta: expected a string"),
        (TextStart("t", {"flat": 1}), "providerMetadata"),
        (Finish("done"), "finishReason"),
        ({"type": "tool-call"}, "tool-call"),
        ({"type": "text-delta", "id": "t", "text": "x"}, "'text'"),
        ({"type": "data-x"}, "data: missing"),
        ("hello", "got str"),
    ]
    async with open_writer() as (writer, received):
        for chunk, cause in refused:
            with pytest.raises(ChunkError, match=cause):
                writer.write(chunk)
        writer.write({"type": "finish", "finishReason": None})
    assert received == [{"type": "finish"}]


async def test_one_call_runs_a_handler_against_it(open_writer):
    async def handler(ctx):
        ctx.write_text("Hello")

    async with open_writer() as (writer, received):
        await run_handler(handler, writer)
    kinds = ["start", "text-start", "text-delta", "text-end", "message-metadata", "finish"]
    assert [chunk["type"] for chunk in received] == kinds


@pytest.mark.parametrize("kind", WIRED)
async def test_a_write_does_not_raise_when_the_reader_has_left(kind):
    broken = anyio.Event()

    async def send(batch):
        raise ConnectionResetError

    async def handler(ctx):
        await broken.wait()
        ctx.write_transient(Data("state", 1))
        ctx.write_text("to nobody")

    async with open_outbox(send, on_broken=broken.set) as outbox:
        result = await run_handler(handler, kind(outbox))
    assert (result.outcome, result.message.text) == ("completed", "to nobody")


@pytest.mark.parametrize("kind", WIRED)
async def test_a_write_does_not_wait_for_the_reader(kind):
    reads, payloads = anyio.Event(), []

    async def send(batch):
        await reads.wait()
        payloads.extend(batch)

    async def handler(ctx):
        ctx.write(TextStart("t"))
        for _ in range(500):
            ctx.write(TextDelta("t", "x"))
            await anyio.sleep(0)

    async with open_outbox(send) as outbox:
        await run_handler(handler, kind(outbox))
        reads.set()
    deltas = [chunk["delta"] for chunk in decode(kind, payloads) if "delta" in chunk]
    assert "".join(deltas) == "x" * 500 and len(deltas) <= 2


async def test_a_users_own_class_is_a_writer_and_a_payload_is_encoded_once():
    class Lines(list):
        def write(self, chunk):
            assert chunk.json is chunk.frozen().json
            self.append(chunk.json)

        write_transient = write

    @attrs.define
    class Payload:
        encodings: int = 0

        def to_wire(self):
            self.encodings += 1
            return "payload"

    async def handler(ctx):
        ctx.write(Data("x", payload))
        ctx.write(TextStart("t"))
        ctx.write(TextDelta("t", "x", {"vendor": {}}))

    payload, lines = Payload(), Lines()
    assert (await run_handler(handler, lines)).outcome == "completed"
    assert (lines[1], payload.encodings) == (b'{"type":"data-x","data":"payload"}', 1)
