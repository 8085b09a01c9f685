"""Set-up, connections, deadlines, retries, and what the operator is told."""

import itertools
import subprocess
import sys
import time
from email.utils import formatdate

import anyio
import pytest
from structlog.testing import capture_logs

from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.composition import load_model
from manywire.core import Agent, RecordingWriter, UsageError, run_handler
from support.mock_openai import CUT, Status, call, calls, delta, mock_openai, refusal, says
from support.model_runs import ask, file, model_of, with_files
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio

KEY = "sk-Zq81xVb7"
NOW = {"Retry-After": "0"}


async def test_load_model_reads_the_environment_as_people_paste_it(monkeypatch):
    async with mock_openai(says("Hi")) as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", f" {mock.url}/chat/completions/\n")
        monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\r\n")
        await ask(load_model(" OpenAI: llama3:8b "))
    [request] = mock.requests
    assert (request.path, mock.bodies[0]["model"]) == ("/v1/chat/completions", "llama3:8b")
    assert request.headers["Authorization"] == f"Bearer {KEY}"


async def test_the_key_in_the_environment_does_not_go_to_another_server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    async with mock_openai(says("Hi")) as mock:
        await ask(model_of(mock, headers={"X-Team": "a"}))
    assert "Authorization" not in mock.requests[0].headers
    assert mock.requests[0].headers["X-Team"] == "a"


async def test_an_azure_deployment():
    async with mock_openai(says("Hi")) as mock:
        url = f"{mock.origin}/openai/deployments/d?api-version=2024-10-21"
        await ask(ChatCompletionsModel("d", base_url=url, api_key=KEY))
    [request] = mock.requests
    assert request.path_qs == "/openai/deployments/d/chat/completions?api-version=2024-10-21"
    assert request.headers["api-key"] == KEY


@pytest.mark.parametrize("url", ["localhost:11434/v1", "http://a:pw@host/v1", "http://host:port"])
def test_a_bad_base_url(url):
    with pytest.raises(UsageError, match="OPENAI_BASE_URL"):
        ChatCompletionsModel("m", base_url=url)


@pytest.mark.parametrize("spec", ["gpt", "openai:", ":gpt"])
def test_a_bad_spec(spec):
    with pytest.raises(UsageError, match="PROVIDER:NAME"):
        load_model(spec)


async def test_openai_is_not_called_without_a_key(monkeypatch):
    async with mock_openai() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.origin)
        assert "set OPENAI_API_KEY" in str((await ask(load_model("openai:m"))).error)


def test_nothing_heavy_is_imported_before_the_first_call():
    program = (
        "import sys; from manywire.composition import load_model; load_model('openai:m');"
        "print({'aiohttp', 'pydantic_ai', 'truststore', 'urllib.request'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("is_bypassed", [False, True])
async def test_proxy_variables(is_bypassed, monkeypatch):
    async with mock_openai(says("direct")) as mock, mock_openai(says("proxy")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.origin.replace("http://", "ann:pw@"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if is_bypassed else "")
        assert (await ask(mock)).message.text == ("direct" if is_bypassed else "proxy")
    assert all("Proxy-Authorization" in request.headers for request in proxy.requests)


async def test_one_connection_serves_many_chats_and_model_objects():
    async def handler(ctx):
        await Agent(model_of(mock))(ctx)

    # The end of the body comes after [DONE], in a later read.
    reply = [*says("Hi"), anyio.lowlevel.checkpoint]
    async with mock_openai(lambda _: reply) as mock, live(handler) as server:
        for chat in "abc":
            assert text_of(await server.ask(chat, "Hello")) == "Hi"
    assert len(mock.peers) == 1


async def test_more_than_100_calls_at_once():
    all_came = anyio.Event()

    def reply(_):
        if len(mock.bodies) == 120:
            all_came.set()
        return [all_came.wait, *says("Hi")]

    async def handler(ctx):
        for number in range(120):
            ctx.merge(Agent(model_of(mock), name=str(number)))

    async with mock_openai(reply) as mock:
        result = await run_handler(handler, RecordingWriter(), "Hello")
    assert result.message.text.count("Hi") == 120


async def test_stop_closes_the_request():
    reply = [delta(content="Hi"), anyio.sleep_forever]
    async with mock_openai(reply) as mock, live(Agent(model_of(mock))) as server:
        events = await server.send("chat", "Hello")
        await events.until("text-delta")
        await server.stop("chat")
        await mock.dropped.wait()
        assert (await events.rest())[-1]["type"] == "abort"


async def test_a_fast_stream_lets_other_tasks_run():
    writer, seen = RecordingWriter(), [0]

    async def watch():
        while True:
            seen.append(len(writer.message.text))
            await anyio.lowlevel.checkpoint()

    async with mock_openai(says(*"x" * 10_000)) as mock, anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        await run_handler(Agent(model_of(mock)), writer, "Hello")
        tasks.cancel_scope.cancel()
    assert seen[-1] == 10_000
    assert max(b - a for a, b in itertools.pairwise(seen)) < 600


@pytest.mark.parametrize("shown", [[], [delta(content="Hi")]])
async def test_silence_has_a_deadline(shown):
    async with mock_openai([*shown, anyio.sleep_forever]) as mock:
        result = await ask(model_of(mock, read_timeout=0.05))
    assert "sent nothing for 0.05 s" in str(result.error)


async def test_the_deadline_is_for_silence_and_not_for_the_whole_answer():
    trickle = [delta(content="x"), lambda: anyio.sleep(0.05)] * 40
    async with mock_openai([*trickle, delta("stop")]) as mock:
        assert (await ask(model_of(mock, read_timeout=1.5))).outcome == "completed"


async def test_an_unreachable_server(port):
    url = f"http://127.0.0.1:{port}/v1"
    error = (await ask(ChatCompletionsModel("m", base_url=f"{url}?key={KEY}"))).error
    assert f"{url}/chat/completions cannot be reached" in str(error)
    assert error.retryable
    assert KEY not in str(error)


async def test_https_to_a_plain_server():
    async with mock_openai() as mock:
        result = await ask(ChatCompletionsModel("m", base_url=mock.url.replace("http", "https")))
    assert "should be http://" in str(result.error)


@pytest.mark.parametrize(
    ("reply", "advice", "retryable"),
    [
        (refusal(401, "Incorrect API key provided: sk-Zq***b7"), "Check api_key.", False),
        (Status(400, [{"error": {"message": "API key not valid."}}]), "Check api_key.", False),
        (refusal(404, "No such model"), "model name 'mock'", False),
        (Status(404, "404 page not found"), "/v1", False),
        (Status(200, "<p>Welcome</p>", {"Content-Type": "text/html"}), "a web page", False),
        (Status(307, "", {"Location": "/elsewhere"}), "redirect", False),
        (refusal(429, "Quota", type="insufficient_quota"), "billing", False),
        (refusal(500, "It exceeds the available context size"), "too long", False),
        (Status(400, {"error": "gemma does not support tools"}), "tool calling", False),
        (refusal(400, "Unsupported value", param="temperature"), "value temperature", False),
        (refusal(429, "Slow down"), "Slow down", True),
        (Status(502, "<h1>Bad Gateway</h1>"), "It said: Bad Gateway", True),
        (Status(200, {"error": {"message": "Busy", "code": 503}}), "answered 503", True),
        (Status(200, [{"error": {"message": "Busy", "code": 503}}]), "answered 503", True),
        ([{"error": {"type": "overloaded_error"}}], "overloaded_error", True),
        ([delta(role="assistant"), CUT], "broke off", True),
    ],
)
async def test_errors_say_what_to_change(reply, advice, retryable):
    async with mock_openai(reply) as mock:
        error = (await ask(model_of(mock, api_key=KEY))).error
    assert advice in str(error)
    assert error.retryable is retryable
    assert "Zq" not in str(error)


async def test_an_error_that_quotes_the_request_is_logged_without_it():
    def echo(body):
        text = body["messages"][0]["content"]
        return refusal(400, f"Cannot parse {text!a}, {text[:12]}... from {KEY} \x1b[2J")

    message = with_files(
        file("a.txt", "text/plain", b"payroll"), text="PIN 4711 hunter\nsecret 密码"
    )
    async with mock_openai(echo) as mock:
        with capture_logs() as logs:
            result = await ask(model_of(mock, api_key=KEY), [message])
    assert "Cannot parse" in str(logs)
    for private in ("PIN", "4711", "hun", "secret", "5bc6", "payroll", "Zq81", "\x1b"):
        assert private not in str(result.error)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        (lambda: {"Retry-After": "7"}, 7),
        (lambda: {"Retry-After": "1", "retry-after-ms": "250"}, 0.25),
        (lambda: {"Retry-After": formatdate(time.time() + 1000, usegmt=True)}, 1000),
        (lambda: {"Retry-After": "soon"}, None),
        (lambda: {"Retry-After": "nan"}, None),
    ],
)
async def test_retry_after(headers, seconds):
    async with mock_openai(refusal(429, "Wait", headers())) as mock:
        assert (await ask(mock)).error.retry_after == (seconds and pytest.approx(seconds, rel=0.05))


@pytest.mark.parametrize("has_shown", [False, True])
async def test_only_a_step_that_has_shown_nothing_is_tried_again(has_shown, weather):
    steps = [
        calls(delta(content=city), call("weather", f'{{"city": "{city}"}}', index=0, id="call_0"))
        for city in ("Oslo", "Rome")
    ]
    failure = [delta(content="Bo"), CUT] if has_shown else refusal(503, "Busy", NOW)
    async with mock_openai(*steps, failure, says("Both")) as mock:
        result = await ask(mock, tools=[weather.tool], retries=2)
    assert weather.asked == ["Oslo", "Rome"]
    assert result.message.text.split() == ["Oslo", "Rome", "Bo" if has_shown else "Both"]
    assert result.outcome == ("failed" if has_shown else "completed")
