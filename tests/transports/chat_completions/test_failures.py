"""Refusals, failures and callers who leave."""

import itertools
from contextlib import asynccontextmanager, suppress

import anyio
import openai
import pytest
from anyio.abc import SocketAttribute

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, Limits, ModelError, tool
from support.openai_client import complete, completions, function_tool, openai_client

pytestmark = pytest.mark.anyio

HI = {"role": "user", "content": "hi"}
CALLS = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f"}}]}


def user_part(kind, **fields):
    return {"messages": [{"role": "user", "content": [{"type": kind, kind: fields or None}]}]}


class Hanging:
    """A handler that writes a word and waits."""

    def __init__(self):
        self.started, self.finished, self.outcomes = anyio.Event(), anyio.Event(), []

    async def __call__(self, ctx):
        ctx.write_text("So")
        self.started.set()
        await anyio.sleep_forever()

    def on_finish(self, result):
        self.outcomes.append(result.outcome)
        self.finished.set()


async def test_bad_requests_name_their_field_and_run_nothing():
    model = ScriptedModel([])
    cases = {
        "n": {"n": 2},
        "logprobs": {"logprobs": True},
        "modalities": {"modalities": ["text", "audio"]},
        "functions": {"functions": [{"name": "f"}]},
        "temperature": {"temperature": 7},
        "messages": {"messages": [{"role": "system", "content": "Be brief."}]},
        "messages[0]": {"messages": ["hi"]},
        "messages[0].role": {"messages": [{"role": "robot", "content": "hi"}]},
        "messages[1].tool_calls": {"messages": [HI, CALLS]},
        "messages[1].tool_call_id": {"messages": [HI, {"role": "tool", "tool_call_id": "1"}]},
        "messages[0].content[0].text": user_part("text"),
        "messages[0].content[0].file.file_data": user_part("file", file_id="file-1"),
        "messages[0].content[0].image_url.url": user_part("image_url", url="cat.png"),
        "tools[0].type": {"tools": [{"type": "custom", "custom": {"name": "f"}}]},
        "tools[1].name": {"tools": [function_tool("f")] * 2},
        "tool_choice": {"tool_choice": "required"},
        "response_format.json_schema.schema": {"response_format": {"type": "json_schema"}},
    }
    async with completions(Agent(model)) as client:
        for field, body in cases.items():
            with pytest.raises(openai.BadRequestError) as caught:
                await complete(client, "hi", stream=True, extra_body=body)
            assert (caught.value.param, caught.value.type) == (field, "invalid_request_error")
    assert not model.requests


@pytest.mark.parametrize(
    ("kind", "status", "code"),
    [
        ("auth", 502, "upstream_auth"),
        ("rate-limit", 429, "rate_limit_exceeded"),
        ("too-long", 400, "context_length_exceeded"),
        ("unavailable", 503, "unavailable"),
        ("other", 500, "internal"),
    ],
)
async def test_a_model_that_fails_at_once_gives_a_status(ask, kind, status, code):
    model = ScriptedModel(lambda _: ModelError("sk-zanzibar", kind=kind))
    async with completions(Agent(model)) as client:
        with pytest.raises(openai.APIStatusError) as caught:
            await ask(client, "hi")
    assert (caught.value.status_code, caught.value.code) == (status, code)
    assert "zanzibar" not in caught.value.response.text and len(model.requests) == 1


async def test_the_sdk_does_not_repeat_a_tool_after_a_failure(ask):
    charges = []

    @tool
    async def charge() -> None:
        """Take the money."""
        charges.append(1)

    def step(request):
        has_charged = request.messages[-1].tool_calls
        return ["Half", ModelError("down", kind="unavailable")] if has_charged else Call("charge")

    async with completions(Agent(ScriptedModel(step), tools=[charge])) as client:
        assert client.max_retries > 0
        with pytest.raises(openai.APIError, match="not available") as caught:
            await ask(client, "hi")
    assert (caught.value.code, charges) == ("unavailable", [1])


@asynccontextmanager
async def losing_first_answer(url):
    """Give the URL of a proxy that drops a connection in place of passing the first answer on."""
    answers = itertools.count()

    async def pump(source, target, scope, may_lose):
        with suppress(anyio.BrokenResourceError):
            async for data in source:
                if may_lose and next(answers) == 0:
                    break
                await target.send(data)
        scope.cancel()

    async def relay(caller):
        server = await anyio.connect_tcp("127.0.0.1", int(url.rpartition(":")[2]))
        async with caller, server, anyio.create_task_group() as pumps:
            pumps.start_soon(pump, caller, server, pumps.cancel_scope, False)
            pumps.start_soon(pump, server, caller, pumps.cancel_scope, True)

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, relay)
        yield f"http://127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
        tasks.cancel_scope.cancel()


async def test_the_sdk_does_not_repeat_a_tool_after_a_lost_connection(ask):
    charges = []

    @tool
    async def charge() -> None:
        """Take the money."""
        charges.append(1)

    def step(request):
        return "Paid." if request.messages[-1].tool_calls else Call("charge")

    async with (
        completions(Agent(ScriptedModel(step), tools=[charge])) as direct,
        losing_first_answer(direct.plain.url) as url,
        openai_client(url) as client,
    ):
        with pytest.raises(openai.ConflictError, match="has called a tool"):
            await ask(client, "hi")
        assert charges == [1]
        assert (await ask(client, "hi")).choices[0].message.content == "Paid."
        retry = {"x-stainless-retry-count": "1"}
        assert (await ask(client, "ho", extra_headers=retry)).choices[0].message.content == "Paid."


@pytest.mark.parametrize("reply", ["Hi", Call("locate")])
async def test_the_sdk_may_retry_a_request_that_called_no_tool_of_the_server(ask, reply):
    async with (
        completions(Agent(ScriptedModel(lambda request: reply))) as direct,
        losing_first_answer(direct.plain.url) as url,
        openai_client(url) as client,
    ):
        assert (await ask(client, "hi", tools=[function_tool("locate")])).choices


async def test_a_caller_who_leaves_stops_the_run(ask):
    handler = Hanging()
    async with completions(handler, on_finish=handler.on_finish) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask, client, "hi")
            await handler.started.wait()
            tasks.cancel_scope.cancel()
        await handler.finished.wait()
    assert handler.outcomes == ["stopped"]


async def test_limits_on_runs_and_a_shutdown_hold(ask):
    handler = Hanging()

    async def is_interrupted():
        with pytest.raises(openai.APIError, match="server stopped"):
            await ask(client, "hi")

    async with (
        completions(handler, limits=Limits(user_runs=1)) as client,
        anyio.create_task_group() as tasks,
    ):
        impatient = client.with_options(max_retries=0)
        tasks.start_soon(is_interrupted)
        await handler.started.wait()
        with pytest.raises(openai.RateLimitError, match="user_runs") as caught:
            await ask(impatient, "hi")
        assert "x-should-retry" not in caught.value.response.headers
        await client.plain.runtime.chats.shut_down(grace=0)
        with pytest.raises(openai.InternalServerError, match="shutting down"):
            await ask(impatient, "hi")


async def test_authorize_chooses_who_may_use_which_agent(ask):
    def authorize(user, action, chat):
        return (user.id, action, chat.agent) == ("ann", "write", "default")

    async with (
        completions(Agent(ScriptedModel(["Hi"])), authorize=authorize) as client,
        openai_client(client.plain.url, "eve") as eve,
    ):
        with pytest.raises(openai.PermissionDeniedError):
            await ask(eve, "hi")
        assert (await ask(client, "hi")).choices[0].message.content == "Hi"


async def test_a_request_past_a_limit_gets_no_advice_meant_for_another_client():
    async with completions(Agent(ScriptedModel([])), limits=Limits(request_size=1000)) as client:
        with pytest.raises(openai.APIStatusError, match="request_size") as caught:
            await complete(client, "x" * 2000, stream=False)
    assert caught.value.status_code == 413 and "slice" not in caught.value.message
