"""pydantic-ai's model layer, through the real Anthropic SDK against a mock of its wire format."""

import json

import anyio
import pydantic
import pytest
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from manywire.adapters.models.pydantic_ai import PydanticAIModel
from manywire.composition import load_model
from manywire.core import Agent, ModelSettings, UsageError
from support.mock_openai import CUT, Status, delta, mock_openai
from support.model_runs import ask, file, with_files
from support.provider_errors import ERRORS
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio

KEY = "sk-ant-Zq81xVb7"
NAME = "claude-sonnet-4-6"


def event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()


def text(*words):
    return {"type": "text", "text": ""}, [{"type": "text_delta", "text": w} for w in words]


def thinking(words, signature):
    deltas = [{"type": "thinking_delta", "thinking": word} for word in words]
    deltas.append({"type": "signature_delta", "signature": signature})
    return {"type": "thinking", "thinking": "", "signature": ""}, deltas


def tool_use(id, *pieces):
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return {"type": "tool_use", "id": id, "name": "weather", "input": {}}, deltas


def message(*blocks, stop="end_turn"):
    usage = {"input_tokens": 7, "output_tokens": 1}
    head = {"id": "m", "type": "message", "role": "assistant", "model": NAME, "content": []}
    events = [event("message_start", message=head | {"usage": usage})]
    for index, (block, deltas) in enumerate(blocks):
        events.append(event("content_block_start", index=index, content_block=block))
        events += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(event("content_block_stop", index=index))
    ending = event("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": 3})
    return [*events, ending, event("message_stop")]


def error(code, kind, said, headers=None):
    return Status(code, {"type": "error", "error": {"type": kind, "message": said}}, headers or {})


@pytest.fixture
def claude(monkeypatch):
    def load(origin):
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", origin)
        return load_model(f"anthropic:{NAME}")

    return load


async def test_text_usage_and_settings(claude, weather, bytewise):
    settings = ModelSettings(
        max_output_tokens=9, stop_sequences=("END",), tool_choice="weather", extra={"metadata": {}}
    )
    reply = message(text("Grüße ", "🌍"), stop="max_tokens")
    async with mock_openai(reply, bytewise=bytewise) as mock:
        options = {"instructions": "Be brief", "settings": settings, "tools": [weather.tool]}
        result = await ask(claude(mock.origin), **options)
    assert result.error is None
    answer = result.message
    assert (answer.text, answer.metadata["finishReason"]) == ("Grüße 🌍", "length")
    assert answer.metadata["usage"] == {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10}
    [body] = mock.bodies
    assert (body["max_tokens"], body["stop_sequences"], body["metadata"]) == (9, ["END"], {})
    assert body["tool_choice"]["type"] in ("tool", "any")
    assert "Be brief" in json.dumps(body["system"])


async def test_signatures_go_back_in_the_next_step_and_after_a_restart(claude, weather, tmp_path):
    sealed = {"type": "redacted_thinking", "data": "sealed"}
    first = message(
        thinking(["Let ", "me"], "sig-1"),
        thinking([], "sig-2"),
        (sealed, []),
        text("Looking"),
        tool_use("toolu_1", '{"city":', '"Oslo"}'),
        tool_use("toolu_2", ""),
        tool_use("toolu_3", '{"city": 5}'),
        stop="tool_use",
    )
    async with mock_openai(first, message(text("Fine")), message(text("Fine"))) as mock:
        for said in ("Weather?", "Thanks"):
            agent = Agent(claude(mock.origin), tools=[weather.tool])
            async with live(agent, store=str(tmp_path / "chats.db")) as server:
                assert text_of(await server.ask("chat", said)).endswith("Fine")
    assert (weather.asked, len(mock.bodies), len(mock.peers)) == (["Oslo", "nowhere"], 3, 2)
    for body in mock.bodies[1:]:
        _, step, results, *_ = body["messages"]
        assert step["content"][:5] == [
            {"type": "thinking", "thinking": "Let me", "signature": "sig-1"},
            {"type": "thinking", "thinking": "", "signature": "sig-2"},
            sealed,
            {"type": "text", "text": "Looking"},
            {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": {"city": "Oslo"}},
        ]
        failed = {result["tool_use_id"]: result["is_error"] for result in results["content"]}
        assert failed == {"toolu_1": False, "toolu_2": False, "toolu_3": True}


async def test_structured_output(claude):
    class City(pydantic.BaseModel):
        name: str

    async with mock_openai(message(text('{"name": "Oslo"}'))) as mock:
        assert (await ask(claude(mock.origin), output=City)).outcome == "completed"
    assert mock.bodies[0]["output_config"]["format"]["schema"]["required"] == ["name"]


@pytest.mark.parametrize(
    "ending",
    [[], [CUT], [event("error", error={"type": "overloaded_error", "message": "Overloaded"})]],
    ids=["body ends", "connection drops", "error event"],
)
async def test_a_broken_stream_fails_and_keeps_what_was_shown(ending, claude, weather):
    reply = message(text("Let me see"), tool_use("toolu_1", "{}"))[:-2]
    async with mock_openai([*reply, *ending]) as mock:
        result = await ask(claude(mock.origin), tools=[weather.tool], retries=2)
    assert (result.outcome, type(result.error).__name__) == ("failed", "ModelError")
    assert (result.message.text, weather.asked, len(mock.bodies)) == ("Let me see", [], 1)


@pytest.mark.parametrize(
    ("reason", "outcome"), [(None, "failed"), ("null", "failed"), ("stop", "completed")]
)
async def test_a_cut_is_noticed_through_the_openai_sdk(reason, outcome, monkeypatch):
    async with mock_openai([delta(reason, content="Hi") | {"id": "a", "created": 1}]) as mock:
        monkeypatch.setenv("OLLAMA_BASE_URL", mock.url)
        result = await ask(load_model("ollama:mock"))
    assert (result.message.text, result.outcome) == ("Hi", outcome)


async def test_only_the_agent_retries(claude):
    busy = error(529, "overloaded_error", "Overloaded", {"Retry-After": "0"})
    async with mock_openai(lambda _: busy) as mock:
        result = await ask(claude(mock.origin), retries=1)
    assert (len(mock.bodies), result.error.retry_after) == (2, 0)


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (error(401, "authentication_error", "invalid x-api-key"), "API key for anthropic"),
        (error(404, "not_found_error", f"model: {NAME}"), f"model name '{NAME}'"),
        (error(400, "invalid_request_error", f"Cannot take hunter2 from {KEY}"), "Cannot take"),
    ],
)
async def test_errors_say_what_to_change_and_quote_nothing_private(reply, advice, claude):
    async with mock_openai(reply) as mock:
        failure = (await ask(claude(mock.origin), "hunter2")).error
    assert advice in str(failure)
    assert not failure.retryable
    assert "hunter2" not in str(failure)
    assert "Zq81" not in str(failure)


@pytest.mark.parametrize("kind", [kind for kind in ERRORS if "anthropic" in ERRORS[kind]])
@pytest.mark.parametrize("is_in_stream", [False, True])
async def test_a_failure_has_its_kind(kind, is_in_stream, claude):
    reply = ERRORS[kind]["anthropic"]
    if is_in_stream:
        reply = [*message(text("Hi"))[:-2], event("error", error=reply.body["error"])]
    async with mock_openai(lambda _: reply) as mock:
        assert (await ask(claude(mock.origin))).error.kind == kind


async def test_an_unreachable_provider(claude, port):
    failure = (await ask(claude(f"http://127.0.0.1:{port}"))).error
    assert "cannot be reached" in str(failure)
    assert failure.retryable


@pytest.mark.parametrize(
    ("spec", "advice"), [(f"anthropic:{NAME}", "ANTHROPIC_API_KEY"), ("antropic:x", "Unknown")]
)
def test_a_model_that_cannot_work_is_refused_when_it_is_loaded(spec, advice):
    with pytest.raises(UsageError, match=advice):
        load_model(spec)


async def test_files_are_sent_and_links_are_not_followed(claude):
    async with mock_openai(message(text("Seen"))) as mock, mock_openai() as site:
        files = [
            file("a.png", "image/png", b"\x89PNG\r\n\x1a\n"),
            file("b.pdf", "application/pdf", b"%PDF-"),
            file("c.md", "text/markdown", b"# Notes"),
            file("d.txt", "text/plain", f"{site.origin}/d.txt"),
            file("e.png", "image/png", f"{site.origin}/e.png"),
            file("f.png", "image/png", "data:image/png;base64,A"),
        ]
        await ask(claude(mock.origin), [with_files(*files)])
    _, image, pdf, notes, *links, damaged = mock.bodies[0]["messages"][0]["content"]
    assert (image["source"]["data"], pdf["source"]["media_type"]) == (
        "iVBORw0KGgo=",
        "application/pdf",
    )
    assert "# Notes" in notes["text"]
    assert ["only a link" in link["text"] for link in links] == [True, True]
    assert "damaged" in damaged["text"]
    assert not site.peers


@pytest.mark.parametrize("data", [b"GIF89a\0", b"\0\0\0\x18ftypheic" + bytes(12), b"ID3\4"])
async def test_a_refused_file_does_not_fail_the_turn(data, claude):
    def reply(body):
        if "base64" in json.dumps(body):
            return error(400, "invalid_request_error", "Could not process image")
        return message(text("Sorry"))

    async with mock_openai(reply) as mock:
        result = await ask(claude(mock.origin), [with_files(file("a", "", data))])
    assert result.message.text == "Sorry"
    assert "does not accept it" in json.dumps(mock.bodies[-1])


async def test_stop_closes_the_request(claude):
    reply = [*message(text("Hi"))[:3], anyio.sleep_forever]
    async with mock_openai(reply) as mock, live(Agent(claude(mock.origin))) as server:
        await (await server.send("chat", "Hello")).until("text-delta")
        assert await server.stop("chat")
        await mock.dropped.wait()


async def test_a_model_object_with_interleaved_calls(weather):
    async def stream(messages, _):
        if len(messages) > 1:
            yield "Done"
            return
        for index in (0, 1):
            yield {index: DeltaToolCall("weather", '{"city": "')}
        for index, city in enumerate(("Oslo", "Rome")):
            yield {index: DeltaToolCall(json_args=f'{city}"}}')}

    result = await ask(PydanticAIModel(FunctionModel(stream_function=stream)), tools=[weather.tool])
    assert (weather.asked, result.message.text) == (["Oslo", "Rome"], "Done")
