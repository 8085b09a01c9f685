"""Any number of sources make one stream that every client version accepts."""

import random

import anyio
import anyio.lowlevel
import pytest

from manywire.core import (
    ChunkError,
    Data,
    Reducer,
    ResetStep,
    StartStep,
    TextPart,
    ToolApprovalRequest,
    ToolInputAvailable,
    ToolOutputAvailable,
    parse_chunk,
)
from support.clients import comparable
from support.generated import Generator
from support.oracle import VERSIONS
from support.runs import play, says

pytestmark = pytest.mark.anyio


async def flow(chunks, rng=None):
    for chunk in chunks:
        yield chunk
        for _ in range(rng.randrange(3) if rng else 1):
            await anyio.lowlevel.checkpoint()


def texts(message):
    return [part.text for part in message.parts if isinstance(part, TextPart)]


def joined_late(chunks):
    reducer, cut = Reducer(), random.Random(len(chunks)).randrange(1, len(chunks) - 1)
    for chunk in chunks[:cut]:
        reducer.apply(chunk)
    return [*reducer.replay(), *chunks[cut:]]


def mix(seed):
    """Give a handler that merges, drains and nests a few sources, and those sources."""
    rng = random.Random(seed)
    sources = [
        Generator(rng.random(), portable=True).stream(rng.randrange(2, 30))
        for _ in range(rng.randrange(1, 5))
    ]
    if seed % 4 == 0:
        sources[0].append(rng.choice([{"type": "abort"}, {"type": "error", "errorText": "no"}]))

    async def take(ctx, rest):
        if rest:
            if rng.random() < 0.3:
                await ctx.drain(flow(rest[0], rng))
            else:
                ctx.merge(flow(rest[0], rng))
            ctx.merge(lambda inner: take(inner, rest[1:]))

    return lambda ctx: take(ctx, sources), sources


async def test_any_mix_of_sources_gives_one_message_in_every_client(fold):
    runs = []
    for seed in range(40):
        handler, sources = mix(seed)
        runs.append(run := await play(handler))
        assert run[0].outcome in (("completed", "paused") if seed % 4 else ("stopped", "failed"))
        if seed % 4:
            alone = []
            for chunks in sources:
                reducer = Reducer()
                for chunk in chunks:
                    reducer.apply(parse_chunk(chunk))
                alone.append(reducer.message)
            assert sorted(texts(run[0].message)) == sorted(t for m in alone for t in texts(m))
            call_ids = {call.tool_call_id for call in run[0].message.tool_calls}
            assert len(call_ids) == sum(len(message.tool_calls) for message in alone)
    streams = [
        (result, chunks) for result, w in runs for chunks in (w.chunks, joined_late(w.chunks))
    ]
    for version in VERSIONS:
        states = fold([chunks for _, chunks in streams], version)
        for (result, _), state in zip(streams, states, strict=True):
            assert state["error"] == ("no" if result.outcome == "failed" else None)
            _, answer = state["messages"]
            assert comparable(answer, version) == comparable(result.message.to_wire(), version)


async def test_data_and_then_two_whole_streams_make_one_message(fold):
    async def handler(ctx):
        ctx.write(Data("run-init", {}))
        ctx.write(Data("config", {"model": "x"}))
        await ctx.drain(flow(says("one")))
        await ctx.drain(flow(says("two")))

    result, writer = await play(handler, generate_id=lambda: "ours")
    assert [message["id"] for message in fold([writer.chunks])[0]["messages"]][1:] == ["ours"]
    kinds = [part["type"] for part in result.message.to_wire()["parts"]]
    assert kinds == ["data-run-init", "data-config", "step-start", "text", "step-start", "text"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_step_that_ends_beside_open_text_with_the_same_id_breaks_nothing(fold, version):
    async def slow(ctx):
        first, second = says("slow")[:4], says("slow")[4:]
        for chunk in first:
            ctx.write(chunk)
        await ctx.drain(flow(says("quick") + says("again")))
        for chunk in second:
            ctx.write(chunk)

    _, writer = await play(slow)
    (state,) = fold([writer.chunks], version)
    parts = state["messages"][-1]["parts"]
    assert [part["text"] for part in parts if part["type"] == "text"] == ["slow", "quick", "again"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_a_replay_keeps_text_open_that_began_after_the_last_step(fold, version):
    reducer, chunks = Reducer(), says("one")[:-1] + says("two")[2:-2]
    for chunk in chunks[:-2]:
        reducer.apply(parse_chunk(chunk))
    (state,) = fold([[*reducer.replay(), *chunks[-2:]]], version)
    assert (state["error"], state["messages"][-1]["parts"][-1]["text"]) == (None, "two")


async def test_the_approval_ids_of_two_sources_do_not_collide():
    asks = [ToolInputAvailable("c", "wipe", {}), ToolApprovalRequest("c", "a")]

    async def handler(ctx):
        ctx.merge(flow(asks))
        ctx.merge(flow(asks))

    result, _ = await play(handler)
    assert result.outcome == "paused"
    assert len({call.approval.id for call in result.message.tool_calls}) == 2


async def test_input_that_is_given_twice_stays_one_call_and_a_settled_id_begins_another():
    call = [
        ToolInputAvailable("c", "t", {"draft": True}),
        ToolInputAvailable("c", "t", {}),
        ToolOutputAvailable("c", 1),
    ]
    result, _ = await play(lambda ctx: ctx.drain(flow(call * 2)))
    assert result.outcome == "completed"
    assert [(call.input, call.output) for call in result.message.tool_calls] == [({}, 1)] * 2


async def test_a_source_may_reset_its_own_step_but_not_erase_anothers_parts():
    async def handler(ctx):
        ctx.write(StartStep())
        ctx.write_text("mistake")
        ctx.write(ResetStep())
        await ctx.drain(flow([Data("theirs", 1)]))
        with pytest.raises(ChunkError, match="another source"):
            ctx.write(ResetStep())

    result, _ = await play(handler)
    assert (result.outcome, result.message.parts[1:]) == ("completed", (Data("theirs", 1),))


async def test_a_drained_source_that_fails_is_closed_and_the_handler_may_go_on():
    async def broken():
        for chunk in says("half")[:5]:
            yield chunk
        yield {"type": "tool-input-start", "toolCallId": "c", "toolName": "t"}
        raise OSError

    async def handler(ctx):
        try:
            await ctx.drain(broken())
        except OSError:
            await ctx.drain(flow(says("whole")))

    result, _ = await play(handler)
    assert (result.outcome, texts(result.message)) == ("completed", ["ha", "whole"])
