"""The log, the store, every hook and a writer raise at random, while clients send, steer and stop.

MANYWIRE_FAULT_SEEDS=20 gives the long form.
"""

import asyncio
import os
import random
from collections import Counter

import anyio
import pytest

from support.cluster import is_ending
from support.servers import ROOT, serve

pytestmark = pytest.mark.anyio
CHATS = [f"c{number}" for number in range(12)]


async def use(server, chat, chance):
    """Give the streams that were accepted."""
    streams = []
    for _ in range(8):
        match chance.choice(["queue", "queue", "steer", "interrupt", "stop", "resume"]):
            case "stop":
                await server.call("POST", f"/{chat}/stop")
            case "resume":
                streams.append(await server.resume(chat))
            case when_busy:
                streams.append(await server.send(chat, "hi", whenBusy=when_busy))
        await anyio.sleep(chance.choice([0, 0.01, 0.1]))
    return [stream for stream in streams if stream.status == 200]


async def ended_answers(server, chat):
    """Send a last message, which waits for all before it, and give the chat's answers."""
    assert (await server.ask(chat, "last", whenBusy="queue"))[-1]["type"] == "finish"
    history = await server.history(chat)
    assert [message["role"] for message in history] == ["user", "assistant"] * (len(history) // 2)
    assert all(answer["metadata"]["outcome"] != "running" for answer in history[1::2])
    return history[1::2]


@pytest.mark.parametrize("seed", range(int(os.environ.get("MANYWIRE_FAULT_SEEDS", 1))))
async def test_every_run_ends_once_and_sigterm_ends_the_process(seed, tmp_path):
    chance, faults = random.Random(seed), tmp_path / "faults"
    env = {"TEST_FOLDER": str(tmp_path), "TEST_SEED": str(seed)}
    flags = ("faulty_app:runtime", "--limit", "shutdown_grace=0.2")
    async with serve(*flags, cwd=ROOT / "tests/support", env=env) as server:
        faults.touch()
        used = await asyncio.gather(*(use(server, chat, chance) for chat in CHATS))
        faults.unlink()
        for stream in (stream for streams in used for stream in streams):
            chunks = await stream.rest()
            assert [chunk for chunk in chunks if is_ending(chunk)] == chunks[-1:] != []
        answers = [a for chat in CHATS for a in await ended_answers(server, chat)]
        endings = Counter((tmp_path / "endings").read_text().split())
        assert endings == Counter(answer["id"] for answer in answers)
        assert {"completed", "stopped", "failed"} <= {a["metadata"]["outcome"] for a in answers}
        assert (await server.session.get(f"{server.url}/healthz")).status == 200

        faults.touch()
        for chat in CHATS:
            await server.send(chat, "linger")
        server.process.terminate()
        with anyio.fail_after(15):
            assert await server.process.wait() == 0

    faults.unlink()
    async with serve(*flags, cwd=ROOT / "tests/support", env=env) as server:
        for chat in CHATS:
            await server.stop(chat)
            await ended_answers(server, chat)
