"""A program's mistake is refused in words that name it."""

import pytest

from manywire.adapters.models import Call
from manywire.composition import ChatPage, Runtime, load_model
from manywire.core import Context, ModelError, Summarize, UsageError, durable, tool
from support.crashes import stateless
from support.runs import play

pytestmark = pytest.mark.anyio

CALL = {"toolCallId": "c", "toolName": "look"}
START = {"type": "tool-input-start", **CALL}


async def quiet(ctx): ...


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: durable("handler"), "for a handler, not for str"),
        (lambda: tool(len), "written in Python"),
        (lambda: Summarize(model="openai:m"), "takes a model, not str"),
        (lambda: ModelError("No.", kind="broken"), "one of auth, .*'broken'"),
        (lambda: ChatPage(prompts=["Hi", " "]), "some text, not ' '"),
        (lambda: Runtime({}), "at least one handler"),
        (lambda: Runtime({"a\nb": quiet}), "printable text"),
        (lambda: Runtime(quiet, page=True), r"asgi\(page=True\)"),
    ],
)
def test_in_setting_up(mistake, cause):
    with pytest.raises(UsageError, match=cause):
        mistake()


@pytest.mark.parametrize(
    ("name", "value"), [("MANYWIRE_CONTEXT_WINDOW", "128k"), ("OPENAI_API_KEY", "sk-\u201cabc")]
)
def test_in_the_environment(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=name) as raised:
        load_model("openai:m")
    assert "abc" not in str(raised.value)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda ctx: ctx.add_usage({"inputTokens": 1}), "takes a Usage, not dict"),
        (lambda ctx: ctx.progress(1), "is for tools"),
        (lambda ctx: ctx.once("order", "placed"), "takes a function, not str"),
    ],
)
async def test_in_a_handler(mistake, cause):
    async def handler(ctx):
        await mistake(ctx)

    result, _ = await play(handler)
    assert isinstance(result.error, UsageError) and cause in str(result.error)


@pytest.mark.parametrize(
    ("chunk", "cause"),
    [
        (START, "already open"),
        ({"type": "tool-input-delta", "toolCallId": "c", "inputTextDelta": 1}, "inputTextDelta"),
        (
            {"type": "tool-approval-request", "toolCallId": "c", "approvalId": "a"},
            "input-streaming",
        ),
    ],
)
async def test_in_the_chunks_of_an_open_call(chunk, cause):
    async def handler(ctx):
        ctx.write(START)
        ctx.write(chunk)

    result, _ = await play(handler)
    assert isinstance(result.error, UsageError) and cause in str(result.error)


async def test_in_a_question():
    async def order(ctx: Context):
        try:
            await ctx.ask("Which size?", {"type": "string"})
        except UsageError as error:
            return str(error)

    result, _ = await play(stateless(Call("order"), "Done.", tools=[order]))
    assert "not a JSON Schema" in result.message.tool_calls[0].output
