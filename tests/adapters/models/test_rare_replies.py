"""Replies and settings that few servers and apps have."""

import pytest

from manywire.adapters.models.responses import ResponsesModel
from manywire.core import ModelSettings
from support.mock_openai import CUT, call, calls, delta, mock_openai, refusal, says
from support.model_runs import ask

pytestmark = pytest.mark.anyio

SCHEMA = {"name": "n", "schema": {"type": "object"}}


async def test_a_call_with_no_name_fails_the_answer(weather):
    async with mock_openai(calls(call(None, '{"city": "Oslo"}', index=0, id="c"))) as mock:
        result = await ask(mock, tools=[weather.tool])
    assert "no name" in str(result.error) and weather.asked == []


async def test_an_event_named_error_fails_the_answer():
    failure = b'event: error\ndata: {"message": "overloaded"}\n\n'
    async with mock_openai([delta(content="So"), failure]) as mock:
        result = await ask(mock)
    assert (result.message.text, result.error.kind) == ("So", "unavailable")


async def test_a_server_that_refuses_null_content_gets_none(weather):
    replies = calls(call("weather", "{}", index=0, id="c")), refusal(400, "content is null")
    async with mock_openai(*replies, says("Sunny.")) as mock:
        result = await ask(mock, tools=[weather.tool])
    assert result.message.text == "Sunny."
    assert [body["messages"][-2]["content"] for body in mock.bodies[1:]] == [None, ""]


async def test_text_held_back_for_a_stop_sequence_is_kept_when_the_stream_breaks():
    replies = refusal(400, "Unsupported parameter: stop"), [delta(content="The EN"), CUT]
    async with mock_openai(*replies) as mock:
        result = await ask(mock, settings=ModelSettings(stop_sequences=["END"]))
    assert (result.outcome, result.message.text) == ("failed", "The EN")


@pytest.mark.parametrize(
    ("extra", "field", "sent"),
    [
        ({"max_completion_tokens": 99}, "max_output_tokens", 99),
        ({"response_format": {"type": "json_object"}}, "text", {"format": {"type": "json_object"}}),
        (
            {"response_format": {"type": "json_schema", "json_schema": SCHEMA}},
            "text",
            {"format": {"type": "json_schema", **SCHEMA}},
        ),
        ({"stream_options": {"include_usage": True}}, "stream_options", None),
    ],
)
async def test_a_setting_of_chat_completions_is_translated_for_responses(extra, field, sent):
    async with mock_openai(refusal(401, "No.")) as mock:
        await ask(ResponsesModel("m", base_url=mock.url), settings=ModelSettings(extra=extra))
    (body,) = mock.bodies
    assert body.get(field) == sent and not extra.keys() & body.keys()
