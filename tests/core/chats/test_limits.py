"""Past a limit, the refusal names it and the server goes on."""

import json
import re

import anyio
import attrs
import pytest

from manywire.core import Limits
from support.puppets import SlowSaves, begun, joined, refusal, result, texts
from support.servers import ROOT, live
from support.wire import Request, text_of, user

pytestmark = pytest.mark.anyio


def with_parts(*parts):
    return user("hi") | {"parts": list(parts)}


def data(value):
    return with_parts({"type": "data-x", "data": value})


@pytest.mark.parametrize(
    ("limit", "message", "status"),
    [
        ({"request_size": 2000}, user("x" * 2000), 413),
        ({"request_values": 100}, data([0] * 100), 413),
        ({"request_parts": 3}, with_parts(*[{"type": "text", "text": "x"}] * 4), 413),
        ({"nesting": 10}, data([[[[[[0]]]]]]), 400),
    ],
)
async def test_a_request_past_a_limit(puppet, limit, message, status):
    ((name, value),) = limit.items()
    async with live(puppet, limits=Limits(**limit)) as ann, ann.socket() as frames:
        for client in (ann, frames):
            got, text = await refusal(await client.send("c", message))
            assert got == status and f"the {name} limit of {value}" in text
            assert ("messages.slice(-2)" in text) == (name in ("request_size", "request_values"))
            assert text_of(await (await client.send("c", "hi")).rest()) == "re: hi"


async def test_a_request_with_too_many_messages(puppet):
    async with live(puppet, limits=Limits(request_messages=2)) as ann:
        status, text = await refusal(await ann.send("c", "one", "two", "three"))
        assert status == 413 and "request_messages" in text and "messages.slice(-2)" in text
        assert text_of(await ann.ask("c", "one", "two")) == "re: two"


async def test_only_ascii_strings_may_be_very_long(puppet):
    async with live(puppet, limits=Limits(request_characters=100_000)) as ann:
        status, text = await refusal(await ann.send("c", "x" * 200_000 + "😀"))
        assert status == 413 and "request_characters" in text
        assert text_of(await ann.ask("c", "x" * 200_000)).startswith("re: x")


async def test_a_long_text_is_stored_exactly(puppet):
    text = ('é"\n😀\ud800' + "x" * 100) * 6000
    async with live(puppet) as ann:
        await ann.ask("c", text)
        assert (await ann.history("c"))[0]["parts"][0]["text"] == text


async def test_a_frame_is_measured_in_bytes(puppet):
    frame = json.dumps({"type": "ping", "requestId": "r", "x": "界" * 400}, ensure_ascii=False)
    async with live(puppet, limits=Limits(request_size=1000)) as ann, ann.socket() as frames:
        await frames.send_raw(frame)
        assert (await refusal(Request(frames, "r")))[0] == 413


async def test_resent_history_does_not_count_as_parts(puppet):
    async with live(puppet, limits=Limits(request_parts=3)) as ann:
        for number in range(4):
            await ann.ask("c", *await ann.history("c"), f"{number}")
        assert len(await ann.history("c")) == 8
        assert (await refusal(await ann.send("new", *await ann.history("c"), "hi")))[0] == 413


async def test_a_body_is_refused_before_it_has_all_come(puppet):
    async def endless():
        yield b" " * 2000
        await anyio.sleep_forever()

    async with live(puppet, limits=Limits(request_size=1000)) as ann:
        for headers in ({}, {"Content-Length": str(10**9)}):
            response = await ann.call("POST", data=endless(), headers=headers)
            assert (await refusal(response))[0] == 413
            response.close()


async def test_a_stalled_body_is_given_up(puppet):
    async def stalling():
        yield b"{"
        await anyio.sleep_forever()

    async with live(puppet, limits=Limits(receive_timeout=0.05)) as ann:
        response = await ann.call("POST", data=stalling())
        assert "receive_timeout" in (await refusal(response))[1]
        response.close()


async def test_an_answer_past_its_limit_fails_and_keeps_its_start(puppet):
    async with live(puppet, limits=Limits(answer_size=500)) as ann:
        assert "answer_size limit" in (await ann.ask("c", "x" * 600))[-1]["errorText"]
        assert (await texts(ann, "c"))[1] == "re: "


@pytest.mark.parametrize("on_busy", ["queue", "interrupt"])
async def test_queued_sends(puppet, on_busy):
    store = SlowSaves(after_commit=False)
    async with live(puppet, store=store, on_busy=on_busy, limits=Limits(queued_sends=2)) as ann:
        streams = [await ann.send("c", f"{number}") for number in range(4)]
        store.proceed.set()
        assert [stream.status for stream in streams] == [200, 200, 200, 429]
        assert "queued_sends limit of 2" in (await refusal(streams[3]))[1]
        assert text_of(await streams[2].rest()) == "re: 2"


async def test_with_no_queue_a_user_still_interrupts_their_own_run(puppet):
    async with live(puppet, limits=Limits(queued_sends=0)) as ann:
        await begun(await ann.send("c", "hold"))
        assert text_of(await ann.ask("c", "two")) == "re: two"


async def test_requests_on_a_socket(puppet):
    async with live(puppet, limits=Limits(socket_requests=2)) as ann, ann.socket() as frames:
        await joined(frames, "a")
        held = await begun(await frames.send("b", "hold"))
        status, text = await refusal(await frames.request("ping"))
        assert status == 429 and "socket_requests limit of 2" in text
        puppet.release("hold")
        await held.rest()
        assert await result(frames, "ping") is None


async def test_runs_in_a_process(puppet):
    async with live(puppet, limits=Limits(runs=2)) as ann:
        for chat in "ab":
            await begun(await ann.send(chat, "hold"))
        refused = await ann.send("c", "hi")
        assert refused.response.headers["Retry-After"] == "1"
        status, text = await refusal(refused)
        assert status == 503 and "runs limit of 2" in text
        await ann.stop("a")
        assert text_of(await ann.ask("c", "hi")) == "re: hi"


def test_the_manual_has_every_limit_with_its_default():
    page = (ROOT / "docs/security.md").read_text(encoding="utf-8").partition("## Limits")[2]
    rows = re.findall(r"^\| `(\w+)` \| ([\d,.]+)( MiB)?", page, re.MULTILINE)
    table = {name: float(n.replace(",", "")) * (2**20 if mib else 1) for name, n, mib in rows}
    assert table == attrs.asdict(Limits())
