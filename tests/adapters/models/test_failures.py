"""The kind of each failure, the wait before another try, and settings that a server refuses."""

import json
import time
from datetime import UTC, datetime

import pytest
from structlog.testing import capture_logs

from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.adapters.models.pydantic_ai import PydanticAIModel
from manywire.adapters.models.responses import ResponsesModel
from manywire.composition import load_model
from manywire.core import Agent, ModelSettings
from support.mock_openai import Status, delta, mock_openai, refusal, says
from support.model_runs import ask, model_of
from support.provider_errors import ERRORS, gemini, gemini_limit
from support.servers import live

pytestmark = pytest.mark.anyio

KEY = "sk-Zq81xVb7"
BUILT_IN = pytest.mark.parametrize("model", [ChatCompletionsModel, ResponsesModel])


@BUILT_IN
@pytest.mark.parametrize("kind", ERRORS)
async def test_kinds(model, kind):
    async with mock_openai(*ERRORS[kind].values()) as mock:
        for provider in ERRORS[kind]:
            error = await failure_of(model("m", base_url=mock.url))
            may_pass = kind in ("rate-limit", "unavailable")
            assert (provider, error.kind, error.retryable) == (provider, kind, may_pass)


async def failure_of(model):
    """Return the error of one call, with no shorter prompt tried after it."""
    errors = []

    class Once:
        name = provider = "once"

        async def generate(self, request, output):
            try:
                await model.generate(request, output)
            except Exception as error:
                errors.append(error)
            raise RuntimeError("done")

    await ask(Once())
    return errors[0]


@pytest.mark.parametrize("kind", ERRORS)
async def test_an_error_within_a_stream_has_its_kind(kind):
    error = {
        "auth": {"type": "authentication_error"},
        "not-found": {"code": "model_not_found"},
        "rate-limit": {"type": "too_many_requests"},
        "quota": {"code": 402},
        "too-long": {"code": "context_length_exceeded"},
        "refused": {"code": "content_filter"},
        "unavailable": {"type": "overloaded_error"},
        "other": {"message": "Odd"},
    }[kind]
    async with mock_openai([delta(content="Hi"), {"error": error}]) as mock:
        assert (await ask(mock)).error.kind == kind


async def test_a_missing_key_and_a_server_that_is_down(port):
    assert (await ask(load_model("openai:m"))).error.kind == "auth"
    down = ResponsesModel("m", base_url=f"http://127.0.0.1:{port}")
    assert (await ask(down)).error.kind == "unavailable"


@BUILT_IN
@pytest.mark.parametrize("is_in_stream", [False, True])
async def test_a_client_gets_the_kind_and_no_word_of_the_provider(model, is_in_stream):
    error = {"message": f"Zebra owes money for {KEY}", "code": "insufficient_quota"}
    reply = [{"error": error}] if is_in_stream else Status(429, {"error": error})
    async with (
        mock_openai(lambda _: reply) as mock,
        live(Agent(model("m", base_url=mock.url, api_key=KEY))) as server,
    ):
        with capture_logs() as logs:
            chunks = await server.ask("chat", "Hello")
        history = await server.history("chat")
    assert (history[-1]["metadata"]["errorCode"], len(mock.bodies)) == ("quota", 1)
    assert "out of credit" in chunks[-1]["errorText"]
    for private in ("Zebra", "Zq81", mock.origin):
        assert private not in json.dumps([chunks, history])
    assert "Zebra" in str(logs) and "Zq81" not in str(logs)


def limited(message="Wait", **headers):
    return refusal(429, message, {name.replace("_", "-"): str(v) for name, v in headers.items()})


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        (lambda: gemini_limit("RequestsPerMinute", "37s"), 37),
        (lambda: gemini_limit("RequestsPerMinute", "0.5s"), 0.5),
        (lambda: limited("Please try again in 1m2.5s. Visit us"), 62.5),
        (lambda: limited("Please try again in 20ms."), 0.02),
        (lambda: limited("Please retry after 6 seconds."), 6),
        (lambda: limited("Please retry after 1500 milliseconds."), 1.5),
        (lambda: limited("Try again in 9s", retry_after=3, x_ratelimit_reset_tokens="1s"), 3),
        (lambda: limited(x_ms_retry_after_ms=1500), 1.5),
        (lambda: limited(x_ratelimit_reset_tokens="7.5s", x_ratelimit_reset_requests="9h"), 7.5),
        (
            lambda: limited(
                x_ratelimit_reset_requests="2s",
                x_ratelimit_remaining_requests=0,
                x_ratelimit_reset_tokens="50s",
                x_ratelimit_remaining_tokens=900,
            ),
            2,
        ),
        (lambda: limited(x_ratelimit_reset=int(time.time() + 50) * 1000), 50),
        (
            lambda: limited(
                anthropic_ratelimit_tokens_remaining=0,
                anthropic_ratelimit_tokens_reset=datetime.fromtimestamp(time.time() + 900, UTC),
            ),
            900,
        ),
        (lambda: refusal(500, "Oops", {"x-ratelimit-reset-tokens": "30s"}), None),
        (lambda: limited(retry_after=-1, x_ratelimit_reset="soon"), None),
    ],
)
async def test_waits(reply, seconds):
    async with mock_openai(lambda _: reply()) as mock:
        assert (await ask(mock)).error.retry_after == (seconds and pytest.approx(seconds, rel=0.1))


@pytest.mark.parametrize(
    ("status", "verdict", "requests"),
    [(503, "false", 1), (429, "false", 1), (400, "true", 3), (402, "true", 1)],
)
async def test_the_server_says_whether_to_try_again(status, verdict, requests):
    reply = refusal(status, "No", {"x-should-retry": verdict, "retry-after": "0"})
    async with mock_openai(lambda _: reply) as mock:
        await ask(mock, retries=2)
    assert len(mock.bodies) == requests


NO_SEED = gemini(400, "INVALID_ARGUMENT", 'Invalid JSON payload received. Unknown name "seed"')


@pytest.mark.parametrize(
    ("field", "refused"),
    [
        ("seed", NO_SEED),
        ("seed", Status(422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]})),
        ("temperature", refusal(400, "Unsupported value: 'temperature' does not support 0.2")),
        ("stop", refusal(400, "Unsupported parameter: 'stop' is not supported with this model.")),
        ("presence_penalty", refusal(400, "Argument not supported: presencePenalty")),
    ],
)
async def test_a_setting_that_is_not_supported_is_left_out_from_then_on(field, refused):
    settings = ModelSettings(
        seed=1, temperature=0.2, stop_sequences=["!"], extra={"presence_penalty": 1}
    )
    answer = says("Hi", "! More") if field == "stop" else says("Hi")
    async with mock_openai(lambda body: refused if field in body else answer) as mock:
        model = model_of(mock)
        with capture_logs() as logs:
            for _ in range(2):
                assert (await ask(model, settings=settings)).message.text == "Hi"
    first, second, third = mock.bodies
    assert (first.keys() - second.keys(), third) == ({field}, second)
    assert [log["settings"] for log in logs if "settings" in log] == [[field]]


async def test_a_setting_that_is_refused_with_reasoning_is_still_sent_without():
    def server(body):
        is_refused = "temperature" in body and "reasoning_effort" in body
        return refusal(400, "Unsupported parameter: 'temperature'") if is_refused else says("Hi")

    async with mock_openai(server) as mock:
        model = model_of(mock)
        for extra in ({"reasoning_effort": "high"}, {}):
            await ask(model, settings=ModelSettings(temperature=0, extra=extra))
    assert ["temperature" in body for body in mock.bodies] == [True, False, True]


async def test_a_value_out_of_range_stays_an_error():
    async with mock_openai(ERRORS["other"]["openai"]) as mock:
        result = await ask(mock, settings=ModelSettings(temperature=9))
    assert (result.outcome, len(mock.bodies)) == ("failed", 1)


async def test_the_pydantic_ai_model_leaves_out_a_refused_setting_too(monkeypatch):
    answer = [delta("stop", role="assistant", content="Hi") | {"id": "a", "created": 1}]
    async with mock_openai(lambda body: NO_SEED if "seed" in body else answer) as mock:
        monkeypatch.setenv("OLLAMA_BASE_URL", mock.url)
        result = await ask(PydanticAIModel("ollama:m"), settings=ModelSettings(seed=1))
    assert (result.message.text, len(mock.bodies)) == ("Hi", 2)
