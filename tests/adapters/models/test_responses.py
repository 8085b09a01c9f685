"""The Responses API: what is sent, what is read, and which API `openai:` picks."""

import json

import pydantic
import pytest
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from manywire.adapters.models.responses import OpenAIModel, ResponsesModel
from manywire.composition import load_model
from manywire.core import File, ModelSettings, Usage
from support.mock_openai import CUT, DONE, Status, mock_openai, refusal, says
from support.mock_responses import (
    USAGE,
    StrictResponses,
    event,
    function_call,
    message,
    named,
    responds,
    thought,
)
from support.model_runs import ask, file, parts, pdf, png, with_files

pytestmark = pytest.mark.anyio

BILLED = Usage(10, 7, cached_tokens=4, cache_write_tokens=2, reasoning_tokens=5)
USE_RESPONSES = refusal(
    400,
    "Function tools with reasoning_effort are not supported for gpt-6-astra in "
    "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to "
    "'none'.",
    param="reasoning_effort",
)


class City(pydantic.BaseModel):
    name: str


def model_of(mock):
    return ResponsesModel("mock", base_url=mock.url)


async def answer_to(*replies, bytewise=False, **options):
    async with mock_openai(*replies, bytewise=bytewise) as mock:
        return await ask(model_of(mock), **options), mock.bodies


def usage_of(result):
    return Usage.from_wire(result.message.metadata["usage"])


def texts(result, kind):
    return [part["text"] for part in parts(result, kind)]


async def test_settings_and_tools(weather):
    settings = ModelSettings(
        temperature=0,
        max_output_tokens=9,
        stop_sequences=["END"],
        seed=1,
        tool_choice="weather",
        extra={"reasoning_effort": "low", "verbosity": "low", "tools": [{"type": "web_search"}]},
    )
    options = {"instructions": "Be brief", "tools": [weather.tool], "settings": settings}
    _, [body] = await answer_to(StrictResponses(), **options)
    assert body.keys() <= ResponseCreateParamsStreaming.__annotations__.keys()
    ours, hosted = body.pop("tools")
    assert (ours["name"], ours["strict"], hosted) == ("weather", False, {"type": "web_search"})
    assert body == {
        "model": "mock",
        "input": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hello"}],
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"summary": "auto", "effort": "low"},
        "text": {"verbosity": "low"},
        "temperature": 0,
        "max_output_tokens": 16,
        "tool_choice": {"type": "function", "name": "weather"},
    }


async def test_structured_output():
    server = StrictResponses(lambda _: [message('{"name": "Oslo"}')])
    result, [body] = await answer_to(server, output=City)
    assert result.outcome == "completed"
    assert list(body["text"]["format"]["schema"]["properties"]) == ["name"]


async def test_files_from_the_user_and_from_a_tool():
    def draw() -> File:
        """Draw."""
        return File(png("b.png")["url"], "image/png")

    steps = iter([[thought(), function_call("draw")], [message("Seen")]])
    link = file("c.jpg", "image/jpeg", "https://a.example/c.jpg")
    prompt = [with_files(png(), pdf("report"), link)]
    server = StrictResponses(lambda _: next(steps))
    result, bodies = await answer_to(server, messages=prompt, tools=[draw])
    assert (result.message.text, server.faults) == ("Seen", [])
    first, *_, last = bodies[1]["input"]
    _, image, document, note = first["content"]
    assert (image["image_url"], document["file_data"]) == (png()["url"], pdf("report")["url"])
    assert (document["filename"], note["type"]) == ("report.pdf", "input_text")
    assert last["content"][1]["image_url"] == png("b.png")["url"]


@pytest.mark.parametrize(
    "form", ["streamed", "no deltas", "last event", "document", "new ids", "only deltas"]
)
async def test_an_answer_in_any_form(form, bytewise, weather):
    page = {"type": "url_citation", "url": "https://a.example", "title": "A"}
    events = responds(
        thought("First this.", "Then that."),
        message("Let me look", [page, page, {"type": "file_citation", "filename": "a.pdf"}]),
        message("it up"),
        function_call("weather", '{"city": "Oslo"}'),
        function_call("weather", '{"city": "Rome"}'),
    )
    renamed = json.loads(json.dumps(events))
    for number, each in enumerate(renamed):
        each["item_id"] = each.get("item", {})["id"] = str(number)
    reply = {
        "streamed": [*named(events), DONE],
        "no deltas": [each for each in events if "delta" not in each],
        "last event": events[-1:],
        "document": Status(200, events[-1]["response"]),
        "new ids": renamed,
        "only deltas": [e for e in events if "item" not in e and e.get("output_index") != 2],
    }[form]
    result, _ = await answer_to(reply, bytewise=bytewise, tools=[weather.tool], max_steps=1)
    assert texts(result, "reasoning") == ["First this.\n\nThen that."]
    assert texts(result, "text") == ["Let me look", "it up"]
    assert [source["url"] for source in parts(result, "source-url")] == ["https://a.example"]
    assert [source["title"] for source in parts(result, "source-document")] == ["a.pdf"]
    assert (weather.asked, usage_of(result)) == (["Oslo", "Rome"], BILLED)


async def test_interleaved_calls_that_only_have_a_call_id(weather):
    first, second = ({"type": "function_call", "call_id": id, "name": "weather"} for id in "ab")
    pieces = [("a", '{"city": '), ("b", '{"city": "Rome"}'), ("a", '"Oslo"}')]
    reply = [
        *(event("output_item.added", item=item) for item in (first, second)),
        *(event("function_call_arguments.delta", item_id=id, delta=text) for id, text in pieces),
        *(event("output_item.done", item=item) for item in (first, second)),
        event("completed", response={}),
    ]
    await answer_to(reply, tools=[weather.tool], max_steps=1)
    assert weather.asked == ["Oslo", "Rome"]


async def test_an_item_that_only_the_last_event_has_does_not_repeat_the_text():
    ended = responds(thought(), message("Hi"))[-1]
    result, _ = await answer_to([event("output_text.delta", delta="Hi"), ended])
    assert (result.message.text, result.outcome) == ("Hi", "completed")


async def test_a_refusal_is_shown_once():
    item = message("", content=[{"type": "refusal", "refusal": "I cannot help."}])
    result, bodies = await answer_to(lambda _: responds(item))
    assert (result.message.text, result.message.metadata["finishReason"]) == (
        "I cannot help.",
        "content-filter",
    )
    assert len(bodies) == 1


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ({"incomplete_details": {"reason": "max_output_tokens"}}, "length"),
        ({"incomplete_details": {"reason": "content_filter"}}, "content-filter"),
        ({"status": "completed", "usage": {"output_tokens": 16}}, "length"),
    ],
)
async def test_a_call_that_was_cut_does_not_run(ending, reason, weather):
    reply = responds(function_call("weather", '{"city": "Os'), **{"status": "incomplete"} | ending)
    settings = ModelSettings(max_output_tokens=16)
    result, _ = await answer_to(reply, tools=[weather.tool], max_steps=1, settings=settings)
    assert (weather.asked, result.message.metadata["finishReason"]) == ([], reason)


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ([], "unavailable"),
        ([DONE], "unavailable"),
        ([CUT], "unavailable"),
        ([{"type": "error", "code": "rate_limit_exceeded", "message": "Wait"}], "rate-limit"),
        ([{"type": "error", "error": {"code": "insufficient_quota"}}], "quota"),
        ([event("failed", response={"error": {"code": "server_error"}})], "unavailable"),
        ([event("failed", response={"error": {"code": "bio_policy"}})], "refused"),
        ([event("output_text.delta", delta=5)], "other"),
        ([event("output_item.added", item=None)], "other"),
    ],
)
async def test_an_answer_that_breaks_off_fails_and_runs_no_tool(ending, kind, weather):
    begun = responds(message("So far"), function_call("weather"))[:-1]
    result, _ = await answer_to(named([*begun, *ending]), tools=[weather.tool])
    assert (result.message.text, result.outcome, weather.asked) == ("So far", "failed", [])
    assert result.error.kind == kind


async def test_a_failed_response_says_what_was_billed():
    failed = event("failed", response={"error": {"code": "server_error"}, "usage": USAGE})
    assert (await answer_to([failed]))[0].error.usage == BILLED


@pytest.mark.parametrize(("text", "shown"), [("a b END c", "a b "), ("a b EN", "a b EN")])
async def test_stop_sequences_are_applied_here(text, shown, bytewise, weather):
    reply = responds(message(text), function_call("weather"))
    options = {"settings": ModelSettings(stop_sequences=["END c", ""]), "tools": [weather.tool]}
    result, _ = await answer_to(reply, bytewise=bytewise, max_steps=1, **options)
    assert (result.message.text, usage_of(result)) == (shown, BILLED)
    assert bool(weather.asked) is (text == shown)


async def test_what_a_model_or_an_account_refuses_is_left_out_once():
    complaints = {
        "temperature": "Unsupported parameter: 'temperature' is not supported with this model.",
        "top_p": "Unsupported parameter: 'top_p' is not supported with this model.",
        "include": "Encrypted content is not supported with this model.",
        "reasoning": "Your organization must be verified to generate reasoning summaries.",
        "stream": "Your organization must be verified to stream this model.",
    }

    def server(body):
        if field := next((field for field in complaints if body.get(field)), None):
            return refusal(400, complaints[field], param=field)
        return Status(200, responds(message("Hi"))[-1]["response"])

    settings = ModelSettings(temperature=0.2, top_p=0.5)
    async with mock_openai(server) as mock:
        model = model_of(mock)
        for _ in range(2):
            assert (await ask(model, settings=settings)).message.text == "Hi"
    assert len(mock.bodies) == len(complaints) + 2


def routes(mock):
    return [request.path.rpartition("/")[2] for request in mock.requests]


@pytest.mark.parametrize(
    "refused",
    [
        USE_RESPONSES,
        refusal(
            404, "This model is only supported in v1/responses and not in v1/chat/completions."
        ),
    ],
)
async def test_a_server_that_asks_for_responses_gets_them_from_then_on(
    refused, monkeypatch, weather
):
    steps = iter([[thought("Hm"), function_call("weather")], [message("Sunny")], [message("Hi")]])
    strict = StrictResponses(lambda _: next(steps))
    async with mock_openai(lambda body: strict(body) if "input" in body else refused) as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        model = load_model("openai:gpt-6-astra")
        assert (await ask(model, tools=[weather.tool])).message.text == "Sunny"
        assert (await ask(model)).message.text == "Hi"
    assert routes(mock) == ["completions", "responses", "responses", "responses"]


@pytest.mark.parametrize(
    ("spec", "route"), [("openai-chat:m", "completions"), ("openai-responses:m", "responses")]
)
async def test_a_forced_api_is_kept(spec, route, monkeypatch):
    async with mock_openai(USE_RESPONSES) as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", mock.url)
        assert (await ask(load_model(spec))).outcome == "failed"
    assert routes(mock) == [route]


async def test_openai_itself_gets_responses_unless_only_chat_completions_will_do(monkeypatch):
    def server(body):
        if "messages" in body:
            return says("Hi")
        if body["model"] == "gpt-audio":
            return refusal(400, "The model 'gpt-audio' is not supported with the Responses API.")
        return responds(message("Hi"))

    async with mock_openai(server) as mock:
        monkeypatch.setattr("manywire.adapters.models.endpoint._OPENAI", mock.url)
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        model = load_model("openai:m")
        results = [
            await ask(model, settings=ModelSettings(extra={"frequency_penalty": 1})),
            await ask(model),
            await ask(load_model("openai:gpt-audio")),
        ]
    assert [result.message.text for result in results] == ["Hi"] * 3
    assert routes(mock) == ["completions", "responses", "responses", "completions"]


async def test_an_azure_deployment_that_asks_for_responses():
    async with mock_openai(USE_RESPONSES, responds(message("Hi"))) as mock:
        url = f"{mock.origin}/openai/deployments/d?api-version=2024-10-21"
        await ask(OpenAIModel("gpt", base_url=url, api_key="key"))
    assert (mock.requests[1].path_qs, mock.bodies[1]["model"]) == ("/openai/v1/responses", "d")


async def test_endless_items_that_say_nothing_meet_a_limit():
    flood = [event("output_item.added", item={"type": "message"})] * 40_000
    assert "never became output" in str((await answer_to(flood))[0].error)
