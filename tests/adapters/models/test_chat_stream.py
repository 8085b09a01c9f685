"""What servers send, in each shape that it comes in."""

import json

import anyio
import pytest

from support.mock_openai import CUT, DONE, Status, call, calls, delta, mock_openai, says
from support.model_runs import ask, parts

pytestmark = pytest.mark.anyio

HELLO = json.dumps(delta(content="Grüße 🌍"), ensure_ascii=False).encode()
STOP = json.dumps(delta("stop")).encode()
OSLO, ROME, LIMA = (json.dumps({"city": city}) for city in ("Oslo", "Rome", "Lima"))

FRAMINGS = {
    "no DONE": b"data: %s\n\ndata: %s\n\n" % (HELLO, STOP),
    "no finish reason": b"data: %s\n\n" % HELLO + DONE,
    "CRLF": b"data: %s\r\n\r\ndata: %s\r\n\r\ndata: [DONE]\r\n\r\n" % (HELLO, STOP),
    "no spaces": b"data:%s\n\ndata:%s\n\ndata:[DONE]\n\n" % (HELLO, STOP),
    "no blank lines": b"data: %s\ndata: %s\ndata: [DONE]\n" % (HELLO, STOP),
    "neither": b"data:%s\ndata:%s\ndata:[DONE]\n" % (HELLO, STOP),
    "no last newline": b"data: %s\n\ndata:%s" % (HELLO, STOP),
    "byte order mark": b"\xef\xbb\xbfdata: %s\n\n" % HELLO + DONE,
    "other fields": b": busy\n\nid: 1\nretry: 5\nevent: message\ndata: %s\n\ndata:\n\n" % HELLO
    + DONE,
    "a ping": b"event: ping\ndata: ping\n\ndata: %s\n\n" % HELLO + DONE,
    "data over lines": b"data: %s\n\n" % HELLO.replace(b", ", b",\ndata: ") + DONE,
}


@pytest.mark.parametrize("body", FRAMINGS.values(), ids=FRAMINGS)
async def test_framings(body, bytewise):
    async with mock_openai([body], bytewise=bytewise) as mock:
        result = await ask(mock)
    assert (result.outcome, result.message.text) == ("completed", "Grüße 🌍")


async def test_events_without_text_are_passed_over_and_usage_is_kept(bytewise):
    reply = [
        {"choices": [], "model": "", "prompt_filter_results": [{}]},
        delta(role="assistant", content="", refusal=None, tool_calls=None),
        delta(content="One\u2028"),
        {"choices": [{"index": 0, "content_filter_results": {}, "finish_reason": ""}]},
        {"choices": [{"delta": None}], "error": None, "usage": None},
        delta(content=None),
        delta("length", content="two", reasoning_content=None, tool_calls=[]),
        {"choices": None, "usage": {"prompt_tokens": 7, "completion_tokens": 3}},
        DONE,
    ]
    async with mock_openai(reply, bytewise=bytewise) as mock:
        message = (await ask(mock)).message
    assert message.text == "One\u2028two"
    assert message.metadata["usage"] == {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}
    assert message.metadata["finishReason"] == "length"


async def test_a_surrogate_pair_split_over_two_events_is_joined():
    halves = [b"data: %s\n\n" % json.dumps(delta(content=c)).encode() for c in "\ud83c\udf0d"]
    async with mock_openai([*halves, DONE]) as mock:
        assert (await ask(mock)).message.text == "🌍"


async def test_a_server_that_does_not_stream(weather):
    def whole(**message):
        return Status(200, {"choices": [{"message": message, "finish_reason": "stop"}]})

    wanted = {"id": "a", "function": {"name": "weather", "arguments": OSLO}}
    async with mock_openai(whole(content=None, tool_calls=[wanted]), whole(content="Hi")) as mock:
        result = await ask(mock, tools=[weather.tool])
    assert (weather.asked, result.message.text) == (["Oslo"], "Hi")


THOUGHTS = {
    "reasoning_content": {"reasoning_content": "Hm"},
    "reasoning": {"reasoning": "Hm", "content": ""},
    "both": {"reasoning": "Hm", "reasoning_content": "Hm"},
    "blocks": {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
}


@pytest.mark.parametrize("fields", THOUGHTS.values(), ids=THOUGHTS)
async def test_reasoning(fields):
    async with mock_openai([delta(**fields), delta(**fields), *says("Yes")]) as mock:
        result = await ask(mock)
    assert [part["text"] for part in parts(result, "reasoning")] == ["HmHm"]
    assert result.message.text == "Yes"


async def test_refusals_citations_and_images():
    cited = {"type": "url_citation", "url_citation": {"url": "https://a.example", "title": "A"}}
    image = {"image_url": {"url": "data:image/png;base64,AAAA"}}
    reply = [delta(refusal="No"), delta(annotations=[cited], images=[image]), DONE]
    async with mock_openai(reply) as mock:
        result = await ask(mock)
    assert result.message.text == "No"
    assert [part["title"] for part in parts(result, "source-url")] == ["A"]
    assert [part["mediaType"] for part in parts(result, "file")] == ["image/png"]


def each(make):
    """Give the fragments that `make(number, input)` gives for three calls in turn."""
    return [event for n, text in enumerate((OSLO, ROME, LIMA)) for event in make(n, text)]


W = "weather"
CALLS = {
    "interleaved": [
        *each(lambda n, text: [call(W, "", index=n, id=f"c{n}")]),
        *each(lambda n, text: [call(None, text[:4], index=n)]),
        *each(lambda n, text: [call(None, text[4:], index=n)]),
    ],
    "no index": each(lambda n, text: [call(W, text[:4], id=f"c{n}"), call(None, text[4:])]),
    "no index or id": each(lambda n, text: [call(W, text, id="")]),
    "all at index 0": each(lambda n, text: [call(W, text, index=0, id=f"c{n}")]),
    "index 0 and no id": each(lambda n, text: [call(W, text, index=0)]),
    "index 0 and one id": each(lambda n, text: [call(W, text, index=0, id="c")]),
    "one id": each(lambda n, text: [call(W, text, index=n, id="c")]),
    "interleaved at index 0": [
        *each(lambda n, text: [call(W, text[:4], index=0, id=f"c{n}")]),
        *each(lambda n, text: [call(None, text[4:], index=0, id=f"c{n}")]),
    ],
    "name and id repeated": each(lambda n, text: [call(W, c, index=n, id=f"c{n}") for c in text]),
    "blank name and id": each(
        lambda n, text: [call(W, None, index=n, id=f"c{n}"), call("", text, index=n, id="")]
    ),
    "new id each time": each(
        lambda n, text: [call(W, "", index=n, id=f"c{n}"), call(None, text, index=n, id=f"d{n}")]
    ),
    "name in pieces": each(lambda n, text: [call("wea", "", index=n), call("ther", text, index=n)]),
    "name last": each(lambda n, text: [call(None, text, index=n, id=f"c{n}"), call(W, index=n)]),
    "said twice": each(lambda n, text: [call(W, text, index=n, id=f"c{n}")] * 2),
    "placeholder": each(
        lambda n, text: [call(W, "{}", index=n), *(call(None, c, index=n) for c in text)]
    ),
    "placeholder, name and id repeated": each(
        lambda n, text: [call(W, piece, index=n, id=f"c{n}") for piece in ({}, "{}", *text)]
    ),
    "null first": each(lambda n, text: [call(W, "null", index=n), call(None, text, index=n)]),
    "placeholder last": each(lambda n, text: [call(W, text, index=n), call(None, "{}", index=n)]),
    "said again in other spacing": each(
        lambda n, text: [call(W, t, index=n, id=f"c{n}") for t in (*text, text.replace(" ", ""))]
    ),
    "said again with no name": each(
        lambda n, text: [call(W, text, index=n), call(None, text, index=n)]
    ),
    "said again with no index": [
        *each(lambda n, text: [call(W, text, index=n, id=f"c{n}")]),
        *each(lambda n, text: [call(W, text, id=f"c{n}")]),
    ],
    "input as an object": each(lambda n, text: [call(W, json.loads(text), index=n)]),
}


@pytest.mark.parametrize("events", CALLS.values(), ids=CALLS)
async def test_three_calls_run_once_each(events, weather):
    async with mock_openai(calls(*events, finish="stop"), says("Done")) as mock:
        result = await ask(mock, tools=[weather.tool])
    assert (result.outcome, weather.asked) == ("completed", ["Oslo", "Rome", "Lima"])
    _, step, *results = mock.bodies[1]["messages"]
    ids = [wire["id"] for wire in step["tool_calls"]]
    assert len(set(ids)) == 3
    assert results == [
        {"role": "tool", "tool_call_id": id, "content": f"Sunny in {city}"}
        for id, city in zip(ids, weather.asked, strict=True)
    ]


async def test_unparseable_input_does_not_become_an_empty_object(weather, bytewise):
    events = call(W, '{"city": Oslo', index=0, id="a"), call(W, ROME, index=0, id="b")
    async with mock_openai(calls(*events), says("Sorry"), bytewise=bytewise) as mock:
        await ask(mock, tools=[weather.tool])
    assert weather.asked == ["Rome"]
    _, step, failed, _ = mock.bodies[1]["messages"]
    assert "Oslo" in step["tool_calls"][0]["function"]["arguments"]
    assert "Invalid input" in failed["content"]


async def test_calls_without_input_and_of_unknown_tools(weather):
    events = call(W, index=0), call("whether", index=1)
    async with mock_openai(calls(*events), says("Done")) as mock:
        await ask(mock, tools=[weather.tool])
    assert weather.asked == ["nowhere"]
    assert "no tool 'whether'" in mock.bodies[1]["messages"][-1]["content"]


@pytest.mark.parametrize("ending", [[], [delta("length")]], ids=["no reason", "length"])
async def test_an_empty_object_may_be_the_real_input(ending, weather):
    events = [call(W, "{}", index=0), call(W, "{}", index=0), call(W, OSLO, index=0)]
    async with mock_openai([*events, *ending, DONE], says("Done")) as mock:
        await ask(mock, tools=[weather.tool])
    assert weather.asked == ["nowhere", "nowhere", "Oslo"]


async def test_an_empty_object_within_the_input_is_kept(weather):
    pieces = '{"city": "', "{}", '", "options": ', "{}", "}"
    async with mock_openai(calls(*(call(W, p, id="a") for p in pieces)), says("Done")) as mock:
        await ask(mock, tools=[weather.tool])
    [made] = mock.bodies[1]["messages"][1]["tool_calls"]
    assert json.loads(made["function"]["arguments"]) == {"city": "{}", "options": {}}


async def test_a_call_of_100_000_deltas(weather):
    piece = b"data: %s\n\n" % json.dumps(call(W, "{x}", index=0)).encode()
    events = call(W, '{"city": "', index=0, id="a"), piece * 100_000, call(None, '"}', index=0)
    async with mock_openai(calls(*events), says("Done")) as mock:
        await ask(mock, tools=[weather.tool])
    assert weather.asked == ["{x}" * 100_000]


ENDINGS = {
    "body ends": [],
    "body ends within an event": [b'data: {"choices": [{"finish_reason": "stop"'],
    "body ends after null as text": [delta("null")],
    "body ends after None as text": [delta("None")],
    "DONE within a call": [call(W, "", index=1, id="b"), DONE],
    "connection drops": [CUT],
    "error event": [{"error": {"message": "Provider down", "code": 502}}, DONE],
    "error as text": [{"error": "Out of memory"}, DONE],
    "flat error": [{"object": "error", "message": "Engine dead", "code": 500}, DONE],
    "error field": [b'error: {"code": 500, "message": "Slot lost"}\n\n', DONE],
    "named error event": [b"event: error\ndata: Gone\n\n", DONE],
    "error in a choice": [{"choices": [{"finish_reason": "stop", "error": {"code": 502}}]}, DONE],
    "error after the finish": [delta("stop"), {"error": {"message": "Lost"}}, DONE],
    "bare JSON error": [b'[{\n  "error": {"code": 503}\n}]'],
    "finish reason error": [delta("error"), DONE],
    "finish reason abort": [delta("abort"), DONE],
    "out of resources": [delta("insufficient_system_resource"), DONE],
    "not JSON": [b"data: {oops\n\n", DONE],
    "another format": [{"choices": [{"delta": {"content": 5}}]}, DONE],
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
async def test_a_broken_stream_fails_and_keeps_what_was_shown(ending, weather, bytewise):
    reply = [delta(content="Let me see"), call(W, OSLO, index=0, id="a"), *ending]
    async with mock_openai(reply, bytewise=bytewise) as mock:
        result = await ask(mock, tools=[weather.tool], retries=2)
    assert (result.outcome, type(result.error).__name__) == ("failed", "ModelError")
    assert (result.message.text, weather.asked, len(mock.bodies)) == ("Let me see", [], 1)


@pytest.mark.parametrize("reply", [[], [DONE], [delta(role="assistant"), DONE]])
async def test_a_stream_with_nothing_in_it_fails(reply):
    async with mock_openai(reply) as mock:
        result = await ask(mock)
    assert "before the answer was complete" in str(result.error)


@pytest.mark.parametrize("ending", [[CUT], [DONE, anyio.sleep_forever]], ids=["cut", "held open"])
async def test_a_finished_answer_stands_however_the_connection_ends(ending):
    async with mock_openai([delta("stop", content="Hi"), *ending]) as mock:
        assert (await ask(mock)).outcome == "completed"


async def test_an_endless_line_is_refused():
    async with mock_openai([b"data: " + b"x" * (33 << 20), anyio.sleep_forever]) as mock:
        assert "more than 32 MiB" in str((await ask(mock)).error)
