"""Random kills, disconnects, stops and resends, on a server and a sidecar that share one file.

MANYWIRE_FAULT_ROUNDS=200 gives the long form, and MANYWIRE_FAULT_SEED another sequence.
"""

import itertools
import os
import random
from collections import Counter
from contextlib import AsyncExitStack

import anyio
import pytest

from support.puppets import result
from support.servers import serve, sidecar
from support.wire import text_of, user

pytestmark = pytest.mark.anyio
APP = "tests/support/moody_app.py:handler"
WIRES = ["http", "websocket", "stdio"]
CASES = list(itertools.product(WIRES, ["kill", "disconnect", "stop", "resend", "interrupt"]))
ROUNDS = int(os.environ.get("MANYWIRE_FAULT_ROUNDS", len(CASES)))
TEXT = "count 20"
WHOLE = "re: " + "".join(f"{number} " for number in range(20)) + TEXT


class Deployment:
    """The two processes, each started when it is next needed."""

    def __init__(self, folder):
        self.runs_file = folder / "runs"
        self._arguments = (APP, "--store", folder / "chats.db")
        self._running = {}

    async def client(self, wire, sockets):
        start = sidecar if wire == "stdio" else serve
        if start not in self._running:
            stack, env = AsyncExitStack(), {"RUNS_FILE": str(self.runs_file)}
            client = await stack.enter_async_context(start(*self._arguments, env=env))
            self._running[start] = stack, client
        client = self._running[start][1]
        return await sockets.enter_async_context(client.socket()) if wire == "websocket" else client

    async def kill(self, *wires):
        for wire in wires:
            if running := self._running.pop(sidecar if wire == "stdio" else serve, None):
                stack, client = running
                log = client.process.log()
                await stack.aclose()
                assert "Traceback" not in log


async def disconnect(client, stream):
    if hasattr(stream, "drop"):
        stream.drop()
    elif hasattr(client, "socket"):
        client.socket.transport.abort()
    else:
        await client.request("detach", requestId=stream.id)


async def play(rng, deployment, chat, wire, fault, sockets):
    """Send a message and disturb it. Gives the ids that were acknowledged, in order."""
    client = await deployment.client(wire, sockets)
    other = await deployment.client(rng.choice(WIRES), sockets)
    stream = await client.send(chat, message := user(TEXT))
    # With none read, the fault races the commit.
    for _ in range(rng.choice([0, 0, 1, 5, 20, 30])):
        if not stream.seen or stream.seen[-1]["type"] != "finish":
            await stream.next()
    await anyio.sleep(rng.random() * 0.005)
    follower = None
    match fault:
        case "kill":
            await deployment.kill(wire)
            other = await deployment.client(rng.choice(WIRES), sockets)
        case "disconnect":
            await disconnect(client, stream)
        case "stop":
            await (other.stop(chat) if hasattr(other, "stop") else result(other, "stop", id=chat))
        case "interrupt":
            if not stream.seen:
                await stream.until("start")
            await (await other.send(chat, follower := user(TEXT))).rest()
    is_lost = fault in ("kill", "disconnect")
    if fault == "resend" or (is_lost and not stream.seen) or rng.random() < 0.3:
        again = await (await other.send(chat, message)).rest()
        assert again[0]["type"] == "start" and again[-1]["type"] in ("finish", "abort", "error")
        assert not stream.seen or stream.seen[0]["messageId"] == again[0]["messageId"]
    if not is_lost:
        assert (await stream.rest())[0]["type"] == "start"
    return [message["id"], *([follower["id"]] if follower else [])]


@pytest.mark.timeout(120 + 5 * ROUNDS)
async def test_no_acknowledged_message_is_lost_or_doubled_and_no_chat_stays_busy(tmp_path):
    rng = random.Random(os.environ.get("MANYWIRE_FAULT_SEED", "0"))
    deployment, sent, outcomes = Deployment(tmp_path), {chat: [] for chat in "abc"}, {}
    cases = itertools.chain.from_iterable(rng.sample(CASES, len(CASES)) for _ in range(ROUNDS))
    try:
        for wire, fault in itertools.islice(cases, ROUNDS):
            chat = rng.choice("abc")
            print(chat, wire, fault)
            async with AsyncExitStack() as sockets:
                sent[chat] += await play(rng, deployment, chat, wire, fault, sockets)
                reader = await deployment.client(rng.choice(WIRES[1:]), sockets)
                await (await reader.request("resume", id=chat)).rest()
                assert await result(reader, "stop", id=chat) == {"stopped": False}
                history = await result(reader, "history", id=chat)
            assert [message["id"] for message in history[::2]] == sent[chat]
            assert [m["role"] for m in history] == ["user", "assistant"] * len(sent[chat])
            for answer in history[1::2]:
                outcome = outcomes[answer["id"]] = answer["metadata"]["outcome"]
                assert outcome in ("completed", "stopped", "interrupted")
                assert WHOLE.startswith(text_of(answer))
                assert outcome != "completed" or text_of(answer) == WHOLE
                assert all(part.get("state") != "streaming" for part in answer["parts"])
    finally:
        await deployment.kill(*WIRES)
    assert set(Counter(deployment.runs_file.read_text().split()).values()) == {1}
    print(f"{ROUNDS} rounds:", Counter(outcomes.values()))
