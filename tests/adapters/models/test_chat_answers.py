"""Reasoning, sources, refusals, usage and failed calls, in each form that servers send them."""

import pydantic
import pytest

from manywire.core import Usage
from support.mock_openai import CUT, DONE, Status, call, calls, delta, mock_openai, says
from support.model_runs import ask, parts

pytestmark = pytest.mark.anyio


async def read(*events, bytewise=False, **options):
    async with mock_openai([*events, delta("stop"), DONE], says("Done"), bytewise=bytewise) as mock:
        result = await ask(mock, **options)
    return result, mock.bodies


def said(result):
    return [part["text"] for part in parts(result, "reasoning")], result.message.text


TAGGED = {
    "<think>a < b</think>Yes": (["a < b"], "Yes"),
    "\n<think>\nHm</thinker></think>\n\nUse <think>x</think>": (
        ["Hm</thinker>"],
        "Use <think>x</think>",
    ),
    "<think>\n\n</think>\n\nYes": ([], "Yes"),
    "[THINK]Hm[/THINK]Yes": (["Hm"], "Yes"),
    "<think>Cut </thi": (["Cut </thi"], ""),
    "Use <think>x</think>": ([], "Use <think>x</think>"),
    " <thinker>": ([], " <thinker>"),
    "<thi": ([], "<thi"),
}


@pytest.mark.parametrize("text", TAGGED)
async def test_tags_that_open_an_answer_hold_its_reasoning(text, bytewise):
    result, _ = await read(*(delta(content=letter) for letter in text), bytewise=bytewise)
    assert said(result) == TAGGED[text]


async def test_tagged_reasoning_before_a_call_does_not_go_back_as_text(weather):
    events = delta(content="<think>Hm</think>\n\n"), call("weather", "{}", id="a")
    result, bodies = await read(*events, tools=[weather.tool])
    assert (said(result), bodies[1]["messages"][1]["content"]) == ((["Hm"], "Done"), None)


THOUGHTS = {
    "thinking": {"thinking": "Hm"},
    "reasoning_text": {"reasoning_text": "Hm"},
    "an object": {"reasoning": {"content": "Hm"}},
    "details alone": {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm"}]},
    "details too": {
        "reasoning": "Hm",
        "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}],
    },
    "a thinking block": {"content": [{"type": "thinking", "thinking": "Hm"}]},
    "a summary block": {"content": [{"type": "reasoning", "summary": [{"text": "Hm"}]}]},
}


@pytest.mark.parametrize("fields", THOUGHTS.values(), ids=THOUGHTS)
async def test_reasoning_in_a_field(fields):
    result, _ = await read(delta(**fields), delta(**fields), delta(content="<think>x</think>"))
    assert said(result) == (["HmHm"], "<think>x</think>")


@pytest.mark.parametrize("again", ["", "Hm"])
async def test_the_signed_blocks_of_litellm_go_back(again, weather):
    block = {"type": "thinking", "thinking": "Hm"}
    result, bodies = await read(
        delta(reasoning_content="Hm", thinking_blocks=[block]),
        delta(thinking_blocks=[block | {"thinking": again, "signature": "sig"}]),
        call("weather", "{}", id="a"),
        tools=[weather.tool],
    )
    assert said(result) == (["Hm"], "Done")
    assert bodies[1]["messages"][1]["thinking_blocks"] == [block | {"signature": "sig"}]


URL, PAGE = "https://a.example", {"url": "https://a.example", "title": "A"}
SOURCES = {
    "annotations": delta(
        content="Hi", annotations=[{"type": "url_citation", "url_citation": PAGE}]
    ),
    "flat annotations": delta(content="Hi", annotations=[{"type": "url_citation", **PAGE}]),
    "Perplexity": delta(content="Hi") | {"citations": [URL], "search_results": [PAGE]},
    "in the delta": delta(content="Hi", citations=[PAGE]),
    "Zhipu": delta(content="Hi") | {"web_search": [{"link": URL, "title": "A"}]},
    "Groq": delta(content="Hi", executed_tools=[{"search_results": {"results": [PAGE]}}]),
    "LiteLLM": delta(content="Hi", provider_specific_fields={"citation": PAGE}),
    "among junk": delta(
        content="Hi", annotations=[None, 5, "doc", {"url": 5}, {"url_citation": PAGE}]
    ),
}


@pytest.mark.parametrize("event", SOURCES.values(), ids=SOURCES)
async def test_each_source_is_shown_once(event):
    result, _ = await read(event, event, {"choices": [], "citations": [URL, f"{URL}/b"]})
    shown = [(part["url"], part.get("title")) for part in parts(result, "source-url")]
    assert (shown, result.message.text) == ([(URL, "A"), (f"{URL}/b", None)], "HiHi")


class City(pydantic.BaseModel):
    name: str


@pytest.mark.parametrize(
    "fields",
    [
        {"refusal": "No"},
        {"refusal": "No", "content": "No"},
        {"content": [{"type": "refusal", "refusal": "No"}]},
    ],
)
@pytest.mark.parametrize("output", [str, City])
async def test_a_refusal_is_shown_once_and_not_asked_again(fields, output):
    result, bodies = await read(delta(**fields), output=output, retries=2)
    assert (result.message.text, len(bodies)) == ("No", 1)
    assert result.message.metadata.get("errorCode") == ("refused" if output is City else None)


def usage(read=10, written=2, **fields):
    return {"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": written, **fields}}


REASONED = {"completion_tokens_details": {"reasoning_tokens": 900}}
USAGES = {
    "OpenAI": (
        [usage(10, 902, total_tokens=912, prompt_tokens_details={"cached_tokens": 4}, **REASONED)],
        (10, 902, 4, 0, 900),
    ),
    "Gemini": ([usage(total_tokens=912)], (10, 902, 0, 0, 900)),
    "xAI": ([usage(total_tokens=912, **REASONED)], (10, 902, 0, 0, 900)),
    "no total": ([usage(**REASONED)], (10, 902, 0, 0, 900)),
    "DeepSeek": ([usage(prompt_cache_hit_tokens=6, prompt_cache_miss_tokens=4)], (10, 2, 6)),
    "OpenRouter": ([usage(prompt_tokens_details={"cache_write_tokens": 8})], (10, 2, 0, 8)),
    "cache beside the input": (
        [usage(total_tokens=19, cache_read_input_tokens=4, cache_creation_input_tokens=3)],
        (17, 2, 4, 3),
    ),
    "Groq": ([delta("stop") | {"x_groq": usage()}], (10, 2)),
    "in a choice": ([{"choices": [{"delta": {}} | usage(cached_tokens=4)]}], (10, 2, 4)),
    "in pieces": ([usage(10, 0), usage(None, 1), usage(0, 2), usage(0, 0)], (10, 2)),
    "odd counts": ([usage("10", 2.0, total_tokens="many", prompt_tokens_details=5)], (10, 2)),
}


@pytest.mark.parametrize(("events", "billed"), USAGES.values(), ids=USAGES)
async def test_usage_is_what_the_provider_bills(events, billed):
    names = "input", "output", "cached", "cache_write", "reasoning"
    expected = Usage(**{f"{name}_tokens": n for name, n in zip(names, billed, strict=False)})
    assert (await read(delta(content="Hi"), *events))[0].usage == expected


@pytest.mark.parametrize("ending", [CUT, delta("error"), {"error": {"code": 502}}])
async def test_a_call_that_fails_keeps_the_usage_that_was_reported(ending):
    result, _ = await read(delta(content="Hi"), usage(), ending)
    assert (result.outcome, result.error.usage, result.usage) == (
        "failed",
        Usage(10, 2),
        Usage(10, 2),
    )


async def test_a_legacy_function_call(weather):
    pieces = {"name": "weather", "arguments": '{"city"'}, {"arguments": ': "Oslo"}'}
    await read(*(delta(function_call=piece) for piece in pieces), tools=[weather.tool])
    assert weather.asked == ["Oslo"]


GENERATIONS = {
    '{"name": "weather", "arguments": {"city": 5}}': "city: Input should be a valid string",
    '{"name": "weather", "arguments": {"city": "Rome"}}': "does not fit",
    '{"name": "weather", "arguments": {"city": Rome}}': "not valid JSON",
    '<function=weather{"city": "Rome"</function>': "not valid JSON",
    '[{"name": "whether", "parameters": {}}]': "no tool 'whether'",
    "It is sunny.": "Invalid input",
}


@pytest.mark.parametrize("written", GENERATIONS)
@pytest.mark.parametrize("is_streamed", [False, True])
async def test_a_call_that_groq_refuses_goes_back_as_bad_input(written, is_streamed, weather):
    error = Status(400, {"error": {"code": "tool_use_failed", "failed_generation": written}})
    first = [delta(reasoning="Hm"), error.body] if is_streamed else error
    async with mock_openai(first, calls(call("weather", '{"city": "Oslo"}')), says("Done")) as mock:
        result = await ask(mock, tools=[weather.tool])
    assert (result.outcome, weather.asked) == ("completed", ["Oslo"])
    assert GENERATIONS[written] in mock.bodies[1]["messages"][-1]["content"]


async def test_an_output_that_groq_refuses_is_asked_for_again():
    error = Status(
        400, {"error": {"code": "json_validate_failed", "failed_generation": '{"a": 1}'}}
    )
    async with mock_openai(error, says('{"name": "Oslo"}')) as mock:
        assert (await ask(mock, output=City)).outcome == "completed"
    assert "name: Field required" in mock.bodies[1]["messages"][-1]["content"]
