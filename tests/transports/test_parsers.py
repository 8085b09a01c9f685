"""Any bytes give a result or a named error, and cost nobody else anything."""

import copy
import json
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from manywire.adapters.models.scripted import Call, ScriptedModel
from manywire.core import Agent, Limits, Refusal, client_tool, tool
from manywire.transports.decoding import decode_request
from manywire.transports.dialects.ai_sdk.requests import read_send
from manywire.transports.ipc.lines import Lines
from support.puppets import begun, result
from support.servers import live
from support.wire import Events, Request, text_of, user

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
MARKS = st.text('"\\,[]{}:a界\ud800', max_size=12)
VALUES = st.recursive(
    st.none() | st.integers(-(2**63), 2**63) | MARKS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(MARKS, inner, max_size=4),
    max_leaves=12,
)

SLICE_SIZES = st.sampled_from([48, 49, 50, 51, 64, 1000])


def read_object(raw, limits, slice_size=1000):
    raw = raw.encode(errors="surrogatepass") if isinstance(raw, str) else raw
    steps = decode_request(raw, limits, slice_size)
    try:
        while True:
            next(steps)
    except StopIteration as finished:
        return finished.value


@seeded
@given(
    VALUES,
    st.text('a"\\\n界😀\ud800', max_size=200),
    st.booleans(),
    st.sampled_from([None, 0, 30]),
    SLICE_SIZES,
)
def test_a_request_decodes_the_same_in_slices(value, text, ascii_only, indent, slice_size):
    request = {"a": [value, [[[[[[[[value]]]]]]]]], text: text, "z": {}}
    raw = json.dumps(request, ensure_ascii=ascii_only, indent=indent)
    assert read_object(raw, Limits(), slice_size) == json.loads(raw)


def test_damaged_json_is_refused_in_slices_just_when_it_is_refused_whole():
    def outcome(raw, slice_size):
        try:
            return read_object(raw, Limits(), slice_size)
        except Refusal as refusal:
            return refusal.status

    rng, outcomes = random.Random(0), set()
    request = {"a": [1, -2.5, None, [], {}, 'é"\n😀' * 5], "b": {"c": [[[[[[[[True]]]]]]]]}}
    for _ in range(3000):
        raw = bytearray(json.dumps(request, ensure_ascii=rng.random() < 0.5).encode())
        at = rng.randrange(len(raw))
        raw[at : at + rng.randint(0, 2)] = bytes(rng.choices(b'[]{},:"\\ 1u', k=rng.randint(0, 2)))
        whole = outcome(raw, 1000)
        assert outcome(raw, rng.randint(16, 40)) == whole, raw
        outcomes.add(whole == 400)
    assert outcomes == {True, False}


def test_decoding_stops_at_the_limit_on_values():
    raw = b'{"x":[' + b"{}," * 3_000_000 + b"0]}"
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match="request_values"):
            read_object(raw, Limits(request_values=10_000))
        assert tracemalloc.get_traced_memory()[1] < len(raw)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("slice_size", [16, 1000])
def test_nesting_is_limited_exactly(slice_size):
    raw = '{"a":' + "[" * 19 + "]" * 19 + "}"
    assert read_object(raw, Limits(nesting=20), slice_size)
    with pytest.raises(Refusal, match="nesting"):
        read_object(raw, Limits(nesting=19), slice_size)


@seeded
@given(st.binary(max_size=60) | MARKS | VALUES.map(json.dumps))
def test_any_input_is_read_or_refused(raw):
    with pytest.raises(Refusal) as refused:
        read_send(read_object(raw, Limits()), Limits())
    assert refused.value.status == 400 and str(refused.value).encode()


def weight(value):
    """Count what is inside a value. An empty array or object counts as holding one."""
    if not isinstance(value, dict | list):
        return 0
    items = value.values() if isinstance(value, dict) else value
    return sum(1 + weight(item) for item in items) or 1


@seeded
@given(VALUES, st.booleans(), SLICE_SIZES)
def test_values_are_counted_whatever_their_strings_hold(value, ascii_only, slice_size):
    raw = json.dumps(request := {"a": 0, "b": value}, ensure_ascii=ascii_only)
    assert read_object(raw, Limits(request_values=weight(request)), slice_size) == request
    with pytest.raises(Refusal, match="request_values"):
        read_object(raw, Limits(request_values=weight(request) - 1), slice_size)


@seeded
@given(st.lists(st.text("ab\n\r ", min_size=1).map(str.encode)), st.integers(1, 8))
def test_lines_do_not_depend_on_how_the_bytes_arrive(pieces, limit):
    def visible(lines):
        return [line if len(line) <= limit else "too long" for line in lines]

    lines = Lines(limit)
    cut = [line for piece in (*pieces, b"") for line in lines.feed(piece)]
    whole = [line for line in b"".join(pieces).split(b"\n") if line.strip() or len(line) > limit]
    assert visible(cut) == visible(whole)


ODDITIES = [
    *(None, True, 0, -1, 1.5, 10**30, [], {}, [[]], [None], {"a": {}}, {"__proto__": {}}),
    *("", " ", "\0", "\ud800", "x" * 300, "u0", "a0", "assistant", "system", "regenerate-message"),
    *("text", "file", "data-", "tool-", "dynamic-tool", "step-start", "reasoning", "custom"),
    *("streaming", "input-streaming", "input-available", "approval-requested", "output-denied"),
    *("approval-responded", "output-available", "output-error"),
]
CALL = {"type": "tool-wipe", "toolCallId": "call", "state": "output-available"}
EARLIER = {
    "id": "a0",
    "role": "assistant",
    "metadata": {"outcome": "completed", "usage": {"inputTokens": 1}},
    "parts": [
        {"type": "step-start"},
        {"type": "reasoning", "text": "hm", "state": "done", "providerMetadata": {"v": {}}},
        CALL | {"input": {}, "output": 1, "approval": {"id": "p", "approved": True}},
        {"type": "data-x", "data": 1, "id": "d"},
        {"type": "source-url", "sourceId": "s", "url": "u"},
    ],
}
ATTACHMENT = {"type": "file", "mediaType": "text/plain", "url": "data:text/plain;base64,aGk="}


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(rng, request):
    """Give a request's bytes, with a few of its values or one of its bytes changed."""
    request = copy.deepcopy(request)
    for _ in range(rng.randint(1, 2)):
        holder, key = rng.choice(list(places(request)))
        if rng.random() < 0.25:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(rng.choice(ODDITIES))
    raw = bytearray(json.dumps(request).encode())
    if rng.random() < 0.1:
        raw[rng.randrange(len(raw))] = rng.randrange(256)
    return bytes(raw)


@tool(needs_approval=True)
async def wipe() -> None:
    """Erase everything."""


@client_tool
def locate() -> str:
    """Ask the browser where it is."""


def script(request):
    last = request.messages[-1]
    return [Call("wipe"), Call("locate")] if last.text == "pause" else "Done."


async def sound_request(rng, ann, chat):
    """Give a request that would open a chat, add to one, or answer its pause."""
    last = user("hi", "u1")
    last["parts"].append(ATTACHMENT)
    opening = {
        "id": chat,
        "trigger": "submit-message",
        "messages": [user("a", "u0"), EARLIER, last],
    }
    if rng.random() < 0.5:
        return opening
    await ann.ask(chat, user("a", "u0"), EARLIER, "pause")
    answer = (await ann.history(chat))[-1]
    asking, waiting = (part for part in answer["parts"] if "toolCallId" in part)
    asking["state"], asking["approval"]["approved"] = "approval-responded", True
    waiting |= {"state": "output-available", "output": "Oslo"}
    return rng.choice([opening, {"id": chat, "messages": [answer], "messageId": answer["id"]}])


@pytest.mark.anyio
@pytest.mark.parametrize("over", ["http", "frames"])
async def test_damaged_requests_never_fault_the_server(puppet, over):
    rng, statuses = random.Random(over), set()
    agent = Agent(ScriptedModel(script), tools=[wipe, locate])

    async def handler(ctx):
        await (puppet if ctx.chat_id == "bystander" else agent)(ctx)

    async def over_http(request):
        response = await ann.call("POST", data=damaged(rng, request))
        await (Events(response).rest() if response.status == 200 else response.read())
        return response.status

    async def over_frames(request):
        kind = rng.choice(["send"] * 12 + ["resume", "stop", "history", "list", "delete"])
        frame = {"type": kind, "requestId": "r", "headers": frames.headers, "body": {}, "limit": 1}
        await frames.send_raw(damaged(rng, frame | request))
        while (answer := json.loads(await frames.socket.recv()))["type"] == "chunk":
            pass
        return answer.get("status", 200)

    with capture_logs() as logs:
        async with live(handler) as ann, ann.socket() as frames:
            await begun(await frames.send("bystander", "hold"))
            for number in range(250):
                request = await sound_request(rng, ann, chat := f"chat{number}")
                statuses.add(await (over_http if over == "http" else over_frames)(request))
                # Whatever was stored can be read and replayed.
                statuses.add((await ann.call("GET", f"/{chat}/messages")).status)
                repeat = await ann.send(chat, user("a", "u0"))
                statuses.add(repeat.status)
                await repeat.response.read()
            resumed = await begun(await frames.request("resume", id="bystander"))
            puppet.release("hold")
            assert text_of(await resumed.rest()) == "re: hold"
    assert logs == []
    assert {200, 400} <= statuses <= {200, 400, 401, 409, 410}


@pytest.mark.anyio
async def test_a_request_as_an_editor_saves_it_is_read_or_its_encoding_is_named(puppet):
    def request(chat):
        return json.dumps({"id": chat, "messages": [user("é")]}, indent=2, ensure_ascii=False)

    async with live(puppet) as ann, ann.socket() as frames:
        saved = request("c").replace("\n", "\r\n").encode("utf-8-sig")
        assert text_of(await Events(await ann.call("POST", data=saved)).rest()) == "re: é"
        for encoding in ("utf-16", "cp1252"):
            response = await ann.call("POST", data=request("d").encode(encoding))
            assert response.status == 400 and "utf-8" in (await response.text()).lower()
        await frames.send_raw("[" * 100_000)
        assert "nesting" in (await Request(frames, "").frame())["errorText"]
        assert await result(frames, "ping") is None
