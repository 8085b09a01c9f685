"""What a framework knows and clients must not is neither shown nor left in the store."""

import json
import sqlite3
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    ToolRetryMiddleware,
)
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import Agent, PromptedOutput
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from structlog.testing import capture_logs

from manywire.adapters.frameworks import from_langgraph, from_pydantic_ai
from support.chatting import calls_of, decide
from support.frameworks import answers, chat_model, scene, wants
from support.mock_openai import refusal
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio


def stored(path):
    with closing(sqlite3.connect(path)) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return str([db.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables])


@pytest.mark.parametrize("has_fallback", [False, True])
async def test_a_providers_error_that_middleware_puts_in_the_answer(has_fallback, tmp_path):
    def build(client, _):
        retry = ModelRetryMiddleware(max_retries=1, initial_delay=0, retry_on=(Exception,))
        fallback = [ModelFallbackMiddleware(chat_model(client))] * has_fallback
        return from_langgraph(create_agent(chat_model(client), [], middleware=[retry, *fallback]))

    async with (
        scene(build, lambda _: refusal(401, "Incorrect API key provided: hunter2")) as it,
        live(it.handler(), store=tmp_path / "db") as server,
    ):
        with capture_logs() as logs:
            chunks = await server.ask("c", "Hi")
    assert f"(reference {logs[0]['reference']})" in text_of(chunks)
    assert "Check the API key" in str(logs)
    assert "hunter2" not in f"{chunks} {logs} {stored(tmp_path / 'db')}"


async def test_a_tools_error_that_middleware_puts_in_its_result(tmp_path):
    def build(client, tools):
        retry = ToolRetryMiddleware(max_retries=1, initial_delay=0)
        return from_langgraph(create_agent(chat_model(client), [tools.weather], middleware=[retry]))

    async with (
        scene(build, wants(("weather", {"city": "Secret"})), answers("Sorry.")) as it,
        live(it.handler(), store=tmp_path / "db") as server,
    ):
        chunks = await server.ask("c", "Hi")
    assert (text_of(chunks), it.tools.ran) == ("Sorry.", ["Secret"] * 2)
    assert "hunter2" not in f"{chunks} {stored(tmp_path / 'db')}"


class Key(BaseModel):
    value: SecretStr


class WithSecret(BaseModel):
    name: int
    key: Key


class WithExcluded(BaseModel):
    name: int
    key: dict = Field(exclude=True)


@pytest.mark.parametrize("pauses", [False, True])
@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("kind", [WithSecret, WithExcluded])
async def test_an_outputs_private_field(kind, as_text, pauses, tmp_path):
    tries, outputs = iter(["not a number", 4711]), []

    async def stream(_, info):
        text = json.dumps({"name": next(tries), "key": {"value": "hunter2"}})
        yield text if as_text else {0: DeltaToolCall(info.output_tools[0].name, text)}

    async def act(*_):
        yield {0: DeltaToolCall("act", "{}")} if pauses and len(outputs) == 1 else "Done."

    output_type = PromptedOutput(kind) if as_text else kind
    first = Agent(FunctionModel(stream_function=stream), output_type=output_type)
    second = Agent(FunctionModel(stream_function=act))
    second.tool_plain(name="act", requires_approval=True)(lambda: "ok")

    async def handler(ctx):
        outputs.append((await from_pydantic_ai(first)(ctx)).output)
        await from_pydantic_ai(second)(ctx, "Act")

    async with live(handler, store=tmp_path / "db") as server:
        chunks = await server.ask("c", "Go")
        answer = (await server.history("c"))[-1]
        if pauses:
            answer = await decide(server, "c", answer, True)
        assert answer["metadata"]["outcome"] == "completed"
        assert "hunter2" not in f"{chunks} {answer}"
        assert "hunter2" not in stored(tmp_path / "db")
    assert "4711" in (text_of(answer) if as_text else str(calls_of(answer)[0]["input"]))
    assert outputs[-1] == kind(name=4711, key={"value": "hunter2"})
