"""What a history holds inside its strings counts toward the limits too."""

import json

import openai
import pytest

from manywire.core import File, Limits
from support.openai_client import complete, completions

pytestmark = pytest.mark.anyio
HI = {"role": "user", "content": "hi"}
PART = {"type": "text", "text": "hi"}
TOOL = {"type": "function", "function": {"name": "f"}}
LIMITS = Limits(request_messages=20, request_parts=10, chat_size=100_000)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def answered(**fields):
    return [HI, {"role": "assistant", **fields}, HI]


def called(*arguments):
    functions = [{"name": "f", "arguments": text} for text in arguments]
    calls = [{"id": str(n), "type": "function", "function": f} for n, f in enumerate(functions)]
    return answered(tool_calls=calls)


async def earlier_answer(messages):
    seen = []

    async def handler(ctx):
        seen.append(ctx.messages[1])

    async with completions(handler) as client:
        await complete(client, messages, stream=False)
    return seen[0]


PAST_A_LIMIT = {
    "parts": ([{"role": "user", "content": [PART] * 8}] * 3, {}, "request_messages"),
    "links": (answered(content="[](data:a;base64,)" * 20), {}, "request_messages"),
    "arguments": (called(*[json.dumps({"x": [[]] * 200})] * 2), {}, "arguments.*chat_size"),
    "tools": ([HI], {"tools": [TOOL] * 11}, "tools.*request_parts"),
    "stop": ([HI], {"stop": ["end"] * 11}, "stop.*request_parts"),
}


@pytest.mark.parametrize("kind", PAST_A_LIMIT)
async def test_a_request_past_a_limit_is_refused_by_its_name(kind):
    async def handler(ctx):
        ctx.write_text("ok")

    messages, fields, cause = PAST_A_LIMIT[kind]
    async with completions(handler, limits=LIMITS) as client:
        with pytest.raises(openai.APIStatusError, match=cause) as caught:
            await complete(client, messages, stream=False, **fields)
    assert caught.value.status_code == 413


async def test_long_arguments_are_read_like_short_ones():
    short, long = {"id": 2**70}, {"rows": [{"name": 'é"\ud800'}] * 10_000}
    texts = [json.dumps(short), json.dumps(long), json.dumps(long)[:-1], "{"]
    answer = await earlier_answer(called(*texts))
    assert [call.input for call in answer.tool_calls] == [short, long, *texts[2:]]


async def test_only_a_whole_link_becomes_a_file():
    url = "data:text/plain;base64," + "QUJD" * 50_000
    broken = f"a]({url}) [b]({url} cut) [c](data:text/plain,x) "
    answer = await earlier_answer(answered(content=f"{broken}![d]({url})[e]({url})end"))
    _, before, *files, after = answer.parts
    assert (before.text, after.text) == (broken, "end")
    assert files == [File(url, "text/plain", name) for name in "de"]
