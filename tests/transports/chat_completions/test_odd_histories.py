"""Histories and options that callers really send, and those that are refused."""

import openai
import pytest

from manywire.adapters.models import ScriptedModel
from manywire.core import Agent, Limits
from support.openai_client import complete, completions

pytestmark = pytest.mark.anyio

HI = {"role": "user", "content": "hi"}
TEXT = {"type": "text", "text": "hi"}
IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


@pytest.mark.parametrize(
    ("messages", "status", "cause"),
    [
        ([{"role": "user", "content": " "}], 400, "last user message is empty"),
        ([{"role": "system", "content": [IMAGE]}, HI], 400, "takes only text"),
        ([HI] * 4, 413, "request_messages"),
        ([{"role": "user", "content": [TEXT] * 4}], 413, "request_parts"),
    ],
)
async def test_a_request_that_cannot_be_answered_reaches_no_model(messages, status, cause):
    model, limits = ScriptedModel(["Hello."]), Limits(request_messages=3, request_parts=3)
    async with completions(Agent(model), limits=limits) as client:
        with pytest.raises(openai.APIStatusError, match=cause) as raised:
            await complete(client, messages, stream=False)
    assert (raised.value.status_code, len(model.requests)) == (status, 0)


async def test_an_earlier_call_with_a_cut_input_and_no_result_does_not_spoil_the_chat(ask):
    call = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"a":'}}
    earlier = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call]}
    model = ScriptedModel(["Hello."])
    async with completions(Agent(model)) as client:
        completion = await ask(client, [HI, earlier, HI])
    assert completion.choices[0].message.content == "Hello."
    (seen,) = [call for message in model.requests[0].messages for call in message.tool_calls]
    assert isinstance(seen.input, dict) and "was not made" in seen.error_text


async def test_json_object_gives_bare_json(ask):
    model = ScriptedModel(['```json\n{"a": 1}\n```'])
    async with completions(Agent(model)) as client:
        completion = await ask(client, "hi", response_format={"type": "json_object"})
    assert completion.choices[0].message.content.strip() == '{"a": 1}'
    assert "JSON" in model.requests[0].instructions
