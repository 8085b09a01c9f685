"""What is left out after a rejection is what caused it, and only that is remembered."""

import json

import pytest

from support.frameworks import answers
from support.mock_openai import Status, refusal
from support.model_runs import file, pdf, png, with_files
from support.windows import (
    KINDS,
    chatting,
    codes,
    reads_when_asked,
    size_of,
    with_numbers,
    without_numbers,
    words,
)
from support.wire import text_of

pytestmark = pytest.mark.anyio

every_kind = pytest.mark.parametrize("kind", KINDS)
AGENTS = ["agent", "pydantic-ai model"]
PHOTOS = [png(f"{n}.png", bytes([n]) * 30) for n in range(14)]
UNEXPLAINED = refusal(400, "Provider returned error")
LONG_STRING = refusal(400, "string too long. Expected a string with maximum length 1048576")
PAYLOAD = Status(400, [{"error": {"message": "Request payload size exceeds the limit: 9 bytes."}}])


def given(body, files):
    sent = json.dumps(body)
    return [n for n, each in enumerate(files) if each["url"].partition(",")[2] in sent]


@pytest.mark.parametrize("refused", [LONG_STRING, PAYLOAD, UNEXPLAINED], ids=["a", "b", "unknown"])
@every_kind
async def test_a_result_past_a_limit_on_bytes_is_shortened(kind, refused):
    def reply(body):
        return refused if len(json.dumps(body)) > 1 << 20 else reads_when_asked(body)

    async with chatting(kind, reply) as it:
        assert codes(await it.say("read 1100000 x1")) == ["text-shortened"]
        if refused is UNEXPLAINED and kind not in AGENTS:
            assert text_of(await it.say("hi")) == "Fine."
        refusals = len(it.refused)
        assert text_of(await it.say("hi")) == "Fine."
    assert (len(it.refused), it.ran) == (refusals, [1])


@pytest.mark.parametrize(
    "refused",
    [
        refusal(400, "Invalid name: string too long. Expected a string with maximum length 64."),
        refusal(429, "Request too large for this minute's allowance."),
    ],
)
async def test_a_limit_on_something_else_shortens_nothing(refused):
    async with chatting("agent", lambda _: refused) as it:
        assert (await it.say(words(0, 700)))["metadata"]["outcome"] == "failed"
    assert len(it.bodies) == 1


async def test_a_payload_limit_costs_the_oldest_photos():
    photos = [png(f"{n}.png", bytes([n]) * 100_000) for n in range(6)]
    async with chatting(
        "agent", lambda body: PAYLOAD if len(json.dumps(body)) > 600_000 else answers("Fine.")
    ) as it:
        for number, photo in enumerate(photos):
            await it.say(with_files(photo))
            assert number in given(it.bodies[-1], photos)
    assert len(it.refused) == 1


@pytest.mark.parametrize(("tokens", "most"), [(700, 1), (50_000, 3)])
@every_kind
async def test_an_unrelated_rejection_costs_few_requests_and_cuts_nothing(kind, tokens, most):
    replies = [UNEXPLAINED]
    async with chatting(kind, lambda _: replies[-1]) as it:
        assert (await it.say(words(0, tokens)))["metadata"]["outcome"] == "failed"
        assert len(it.bodies) <= most
        replies.append(answers("Fine."))
        assert codes(await it.say("hi")) == []


@pytest.mark.parametrize("refused", [refusal(400, "Invalid image"), UNEXPLAINED], ids=["a", "b"])
@pytest.mark.parametrize(
    ("kind", "bad"),
    [*((kind, [1]) for kind in KINDS), *((kind, [0, 10, 12]) for kind in AGENTS)],
    ids=str,
)
async def test_old_files_that_are_refused_go_alone(kind, bad, refused):
    refusing = set()

    def reply(body):
        return refused if refusing & {*given(body, PHOTOS)} else answers("Fine.")

    good = [n for n in range(14) if n not in bad]
    async with chatting(kind, reply) as it:
        await it.say(with_files(*PHOTOS[:13]))
        refusing.update(bad)
        assert text_of(await it.say(with_files(PHOTOS[13]))) == "Fine."
        assert given(it.bodies[-1], PHOTOS) == good and len(it.bodies) < 25
        if refused is UNEXPLAINED and kind not in AGENTS:
            await it.say("hi")
        requests = len(it.bodies)
        await it.say("hi")
    assert given(it.bodies[-1], PHOTOS) == good and len(it.bodies) == requests + 1


@every_kind
async def test_many_refused_files_cost_a_bounded_search_and_not_the_new_one(kind):
    photos = [png(f"{n}.png", bytes([n]) * 30) for n in range(41)]
    refusing = set()

    def reply(body):
        is_refused = refusing & {*given(body, photos)}
        return refusal(400, "Invalid image") if is_refused else answers("Fine.")

    async with chatting(kind, reply) as it:
        await it.say(with_files(*photos[:20]))
        await it.say(with_files(*photos[20:40]))
        refusing.update(range(40))
        await it.say(with_files(photos[40]))
    assert given(it.bodies[-1], photos) == [40] and len(it.bodies) < 70


@pytest.mark.parametrize("times", [2, 3])
@pytest.mark.parametrize(
    "first", [with_files(file("a.csv", "text/csv", b"a;4217")), words(4217, 30_000)], ids=["a", "b"]
)
@every_kind
async def test_a_short_outage_costs_later_turns_nothing(kind, first, times):
    failures = []
    async with chatting(kind, lambda _: failures.pop() if failures else answers("Fine.")) as it:
        await it.say(first)
        for _ in range(2):
            failures += [UNEXPLAINED] * times
            await it.say("hi")
            assert codes(await it.say("hi")) == [] and "4217" in it.sent()


@pytest.mark.parametrize("refuse", [with_numbers, without_numbers])
@pytest.mark.parametrize("cost", [6500, 9000], ids=["fits alone", "never fits"])
@every_kind
async def test_a_new_pdf_outlasts_earlier_files_and_turns_if_that_helps(kind, cost, refuse):
    files = [PHOTOS[0], pdf("contract.pdf", b"page" * 99)]

    def reply(body):
        tokens = size_of(body) + cost * (1 in given(body, files))
        return refuse(8192, tokens) if tokens > 8192 else answers("Fine.")

    async with chatting(kind, reply) as it:
        await it.say(with_files(files[0]))
        for number in range(3):
            await it.say(words(number, 600))
        assert text_of(await it.say(with_files(files[1]))) == "Fine."
        refusals = len(it.refused)
        await it.say("hi")
    fits = cost < 8192
    assert (given(it.bodies[-1], files), "Message 0" in it.sent()) == ([int(fits)], not fits)
    assert len(it.refused) == refusals
