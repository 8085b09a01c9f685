"""A transport of one's own, and what a backlog keeps for a slow reader."""

import json

import anyio
import pytest

from manywire.core import (
    Data,
    Error,
    Finish,
    Limits,
    Refusal,
    TextDelta,
    TextStart,
    ToolInputAvailable,
    ToolOutputAvailable,
    Viewer,
    open_outbox,
    run_handler,
)
from manywire.transports.websocket import RoomWriter

pytestmark = pytest.mark.anyio


class Sent(list):
    async def __call__(self, payloads):
        self.extend(payloads)

    def now(self, payloads):
        self.extend(payloads)
        return True


class TextEncoder:
    """Sends only text, and at the end how much there was."""

    length = 0

    def encode(self, chunk):
        if isinstance(chunk, TextDelta) and chunk.delta.strip():
            self.length += len(chunk.delta)
            return [chunk.delta.encode()]
        return [b"|", b"%d" % self.length] if isinstance(chunk, Finish) else []

    def encode_refusal(self, refusal):
        return [f"|{refusal} after {self.length}".encode()]


async def test_an_encoder_may_emit_nothing_or_several_payloads():
    async def handler(ctx):
        ctx.write(TextStart("t"))
        for text in ("one", " ", "two"):
            await anyio.sleep(0.005)  # For the connection to be idle.
            ctx.write(TextDelta("t", text))
            ctx.write_transient(Data("skipped", 1))

    async with open_outbox(sent := Sent(), send_now=sent.now) as outbox:
        await run_handler(handler, Viewer(outbox, TextEncoder()))
    assert sent == [b"one", b"two", b"|", b"6"]


async def test_a_refusal_is_encoded_after_what_was_queued():
    async with open_outbox(sent := Sent()) as outbox:
        writer = Viewer(outbox, TextEncoder())
        writer.write(TextDelta("t", "one"))
        writer.refuse(Refusal("no"))
        await writer.done.wait()
    assert sent == [b"one", b"|no after 3"]


async def test_without_an_encoder_each_payload_is_a_chunks_json():
    async with open_outbox(sent := Sent()) as outbox:
        writer = Viewer(outbox)
        writer.write(TextStart("t"))
        writer.refuse(Refusal("no"))
    assert sent == [TextStart("t").json, Error("no").json]


async def test_a_subclass_may_frame_chunks_itself():
    class LineWriter(Viewer):
        def encode(self, items):
            return [item if isinstance(item, bytes) else item.json + b"\n" for item in items]

        def on_ending(self):
            self.end()

        def refuse(self, refusal):
            self.end(Error(str(refusal)).json + b"\n")

    async def handler(ctx):
        ctx.write_text("x" * 200_000)

    async with open_outbox(sent := Sent()) as outbox:
        await run_handler(handler, LineWriter(outbox))
        LineWriter(outbox).refuse(Refusal("no"))
    chunks = [json.loads(line) for line in b"".join(sent).splitlines()]
    assert [chunk["type"] for chunk in chunks[-2:]] == ["finish", "error"]
    assert "".join(chunk.get("delta", "") for chunk in chunks) == "x" * 200_000


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: Data("document", text, id="d"),
        lambda text: ToolOutputAvailable("call", text, preliminary=True),
    ],
    ids=["data", "progress"],
)
async def test_superseded_values_count_against_nothing(rewrite):
    limits = Limits(viewer_backlog=100_000, answer_size=100_000)
    async with open_outbox(sent := Sent(), limits) as outbox:
        writer = Viewer(outbox)
        writer.write(ToolInputAvailable("call", "work", {}))
        for number in range(1, 1001):
            writer.write(rewrite("x" * 30 * number))
        writer.write(Finish())
    assert sent[1:] == [rewrite("x" * 30_000).json, Finish().json]


async def test_a_long_payload_goes_in_slices_and_counts_until_it_is_sent():
    pieces, unsent = [], []

    async def send_slices(slices):
        async for piece in slices:
            pieces.append(piece)
            unsent.append(outbox.unsent)

    async with open_outbox(sent := Sent(), send_slices=send_slices) as outbox:
        writer = RoomWriter(outbox, "r")
        writer.show_history(0, [b'"%b"' % (b"x" * 500_000), b"1"], False)
        writer.write(Finish())
    assert json.loads(b"".join(pieces))["messages"] == ["x" * 500_000, 1]
    assert max(map(len, pieces)) <= 65536 and len(sent) == 2
    assert min(unsent) > 400_000 and outbox.unsent == 0
