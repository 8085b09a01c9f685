"""The server is killed just before and just after each commit of a run, in turn."""

import itertools
from collections import Counter
from contextlib import suppress

import aiohttp
import pytest

from manywire.core.engine.turn import LOCAL_USER
from support.cluster import decided
from support.crashing_app import handler, on_finish
from support.servers import ROOT, live, serve
from support.wire import user

pytestmark = pytest.mark.anyio
QUESTION = user("Buy it", "question")
SHARDS = 3
IN_FLIGHT = "may have"


async def complete(server, seen):
    """Do what a client does until the answer has ended, and give it. `seen` gets the chunks."""
    stream = await server.send("c", QUESTION)
    while True:
        stream.seen = seen
        await stream.rest()
        answer = (await server.history("c"))[-1]
        if answer["metadata"]["outcome"] != "paused":
            return answer
        stream = await server.send("c", decided(answer))


async def play(folder, moment, monkeypatch):
    """Give the final answer, the side effects, what was seen before the kill, and if one came."""
    folder.mkdir()
    monkeypatch.setenv("TEST_FOLDER", str(folder))
    options, seen, answer = (
        {"cwd": ROOT / "tests/support", "env": {"CRASH_AT": str(moment)}},
        [],
        None,
    )
    async with serve("crashing_app:runtime", **options) as server:
        with suppress(aiohttp.ClientError):
            answer = await complete(server, seen)
    if was_killed := answer is None:
        options = {"store": folder / "chats.db", "on_finish": on_finish}
        async with live(handler, auth=lambda _: LOCAL_USER, **options) as server:
            answer = await complete(server, [])
    return answer, Counter((folder / "effects").read_text().split()), seen, was_killed


def outline(message):
    """Give a message without its random ids and its times."""
    parts = []
    for part in message["parts"]:
        output = part.get("output")
        parts.append(
            {key: part.get(key) for key in ("type", "state", "text", "data", "input", "errorText")}
            | {"output": outline(output) if isinstance(output, dict) else output}
        )
    return parts


def without_calls_in_flight(parts, expected):
    """Give the parts with the expected result for each call that may have taken effect."""
    for part, other in zip(parts, expected, strict=True):
        if IN_FLIGHT in (part["errorText"] or "") and part["type"] not in (
            "tool-look",
            "tool-helper",
        ):
            yield other | {key: part[key] for key in ("type", "input")}
        elif isinstance(part["output"], list):
            yield part | {"output": list(without_calls_in_flight(part["output"], other["output"]))}
        else:
            yield part


@pytest.mark.parametrize("shard", range(SHARDS))
async def test_the_answer_ends_as_an_undisturbed_one_does(shard, tmp_path, monkeypatch):
    undisturbed, effects, _, _ = await play(tmp_path / "0", 0, monkeypatch)
    expected = outline(undisturbed)
    assert set(effects.values()) == {1} and len(effects) == 7

    for moment in itertools.count(1 + shard, SHARDS):
        answer, effects, seen, was_killed = await play(tmp_path / f"{moment}", moment, monkeypatch)
        if not was_killed:
            break
        assert answer["metadata"]["outcome"] == "completed", moment
        assert list(without_calls_in_flight(outline(answer), expected)) == expected, moment
        assert all(effects[name] <= 1 for name in ("reserve", "notify", "pay")), moment
        assert effects["finish:paused"] <= 1 and effects["finish:completed"] <= 1, moment
        used, expected_use = (m["metadata"]["usage"]["outputTokens"] for m in (answer, undisturbed))
        assert used == expected_use, moment
        results = {part.get("toolCallId"): part.get("output") for part in answer["parts"]}
        for chunk in seen:
            if chunk["type"] == "tool-output-available" and not chunk.get("preliminary"):
                assert results[chunk["toolCallId"]] == chunk["output"], moment
    assert moment > 20
