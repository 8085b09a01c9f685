"""A stock client that comes late or comes back ends with the whole answer, once."""

import math
from contextlib import asynccontextmanager

import anyio
import pytest

from manywire.core import Data, TextDelta, TextStart
from support.chatting import as_sent
from support.clients import comparable
from support.oracle import VERSIONS
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio


def part(kind, id, deltas):
    return [
        {"type": f"{kind}-start", "id": id},
        *({"type": f"{kind}-delta", "id": id, "delta": delta} for delta in deltas),
        {"type": f"{kind}-end", "id": id},
    ]


CALL = {"toolCallId": "c", "toolName": "search", "providerExecuted": True}
SCRIPT = [
    {"type": "start-step"},
    *part("reasoning", "r", "think"),
    *part("text", "0", ["Let ", "me \ud83d", "\ude00", " look."]),
    {"type": "tool-input-start", **CALL},
    *({"type": "tool-input-delta", "toolCallId": "c", "inputTextDelta": c} for c in '{"q":"x"}'),
    {"type": "tool-input-available", **CALL, "input": {"q": "x"}},
    {"type": "tool-output-available", "toolCallId": "c", "output": 1, "preliminary": True},
    {"type": "data-task", "id": "t", "data": 1},
    {"type": "tool-output-available", "toolCallId": "c", "output": 2},
    {"type": "finish-step"},
    {"type": "start-step"},
    {"type": "data-task", "id": "t", "data": 2},
    *part("text", "0", "Found."),
    {"type": "finish-step"},
]


@asynccontextmanager
async def stepped():
    """Serve a handler that writes each list of chunks that `await server.play(...)` gives it."""
    give, take = anyio.create_memory_object_stream(math.inf)

    async def handler(ctx):
        async for chunks, written in take:
            for chunk in chunks or ():
                ctx.write(chunk)
            written.set()
            if chunks is None:
                return

    async def play(chunks):
        give.send_nowait((chunks, written := anyio.Event()))
        await written.wait()

    with give, take:
        async with live(handler) as server:
            server.play = play
            yield server


async def resumed(oracle, server, id, **options):
    """Give a client that has begun to resume."""
    chat = await oracle.chat(id, server, **options)
    await chat.start("resumeStream")
    return chat


async def test_a_client_may_join_after_any_chunk(oracle):
    clients = [{"version": version} for version in VERSIONS] + [{"over": "ws"}]
    assert len(SCRIPT) == 40
    async with stepped() as server:
        question, chats = user("hi"), []
        (await server.send("chat", question)).drop()
        for position, chunk in enumerate(SCRIPT):
            await server.play(
                [chunk, {"type": "message-metadata", "messageMetadata": {"at": position}}]
            )
            for options in clients:
                chat = await resumed(oracle, server, "chat", messages=[question], **options)
                await chat.until(f'"at":{position}')
                chats.append((chat, options.get("version", "7.1.21")))
        await server.play(None)
        states = [(await chat.settle(), version) for chat, version in chats]
        _, answer = await server.history("chat")
    assert text_of(answer) == "Let me 😀 look.Found."
    for state, version in states:
        assert state["status"] == "ready", state["error"]
        assert [comparable(m, version) for m in state["messages"][1:]] == [
            comparable(answer, version)
        ]


@pytest.mark.parametrize(
    "client", [{"version": "6.0.347"}, {"version": "7.1.21"}, {"over": "ws"}], ids=str
)
async def test_a_client_that_holds_half_the_answer_or_the_one_before_gets_it_once(oracle, client):
    async with stepped() as server:
        first = await server.send("chat", "one")
        await server.play(part("text", "0", "Earlier."))
        await server.play(None)
        await first.rest()
        earlier = await server.history("chat")
        await server.send("chat", question := user("two"))
        await server.play(part("text", "0", "Half and half")[:5])

        halfway = await resumed(oracle, server, "chat", messages=[*earlier, question], **client)
        held = (await halfway.until("Half"))["messages"]
        reloaded = await resumed(oracle, server, "chat", messages=held, **client)
        behind = await resumed(oracle, server, "chat", messages=earlier, **client)
        await server.play(part("text", "0", "Half and half")[5:])
        for chat in (reloaded, behind):
            await chat.until("Half and half")
        await server.play(None)
        reloaded, behind = await reloaded.settle(), await behind.settle()
        history = await server.history("chat")
    assert as_sent(reloaded["messages"]) == as_sent(history)
    assert behind["messages"] == [*earlier, history[-1]]


async def test_a_late_viewer_catches_up_in_a_few_chunks_and_sees_no_transient_data(oracle):
    async with stepped() as server:
        await server.send("chat", "hi")
        await server.play(
            [TextStart("t"), Data("state", 1).as_transient(), *[TextDelta("t", "x")] * 5000]
        )
        late = await server.resume("chat")
        await late.until("text-delta")
        assert [chunk["type"] for chunk in late.seen] == ["start", "text-start", "text-delta"]
        await server.play(None)
        (state,) = await oracle.fold([await late.rest()])
        assert state["messages"][-1] == (await server.history("chat"))[-1]
    assert (text_of(state["messages"][-1]), state["data"]) == ("x" * 5000, [])
