"""What is sent, and how it is corrected for a server that refuses it."""

import json

import pydantic
import pytest

from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.core import Agent, ModelSettings, RecordingWriter, run_handler
from support.mock_openai import Status, call, calls, delta, mock_openai, refusal, says
from support.model_runs import answer, ask, file, model_of, pdf, png, with_files
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio

LOOK_UP = call("weather", '{"city": "Oslo"}', id="a")


class City(pydantic.BaseModel):
    name: str


async def test_settings_and_tools(weather):
    settings = ModelSettings(
        temperature=0,
        top_p=0.5,
        max_output_tokens=9,
        stop_sequences=("END",),
        seed=1,
        tool_choice="weather",
        extra={"reasoning_effort": "low", "stream_options": None},
    )
    async with mock_openai(says("Hi")) as mock:
        await ask(mock, instructions="Be brief", tools=[weather.tool], settings=settings)
    [offered] = mock.bodies[0].pop("tools")
    assert offered["function"]["description"] == "Look up the weather."
    assert list(offered["function"]["parameters"]["properties"]) == ["city"]
    assert mock.bodies[0] == {
        "model": "mock",
        "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": "Hello"},
        ],
        "stream": True,
        "temperature": 0,
        "top_p": 0.5,
        "max_tokens": 9,
        "stop": ["END"],
        "seed": 1,
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "reasoning_effort": "low",
    }


@pytest.mark.parametrize("has_tools", [False, True])
async def test_structured_output_is_enforced_unless_that_would_block_tools(has_tools, weather):
    outputs = []

    async def handler(ctx):
        agent = Agent(model_of(mock), output=City, tools=[weather.tool] * has_tools)
        outputs.append((await agent(ctx)).output)

    async with mock_openai(says('{"name":', '"Oslo"}')) as mock:
        await run_handler(handler, RecordingWriter(), "Where?")
    assert outputs == [City(name="Oslo")]
    assert '"required":["name"]' in mock.bodies[0]["messages"][0]["content"]
    assert ("response_format" in mock.bodies[0]) is not has_tools


async def two_turns_with_a_restart(mock, weather, tmp_path):
    """Give the first assistant message of each later request."""
    for text in ("Weather?", "Thanks"):
        agent = Agent(model_of(mock), tools=[weather.tool])
        async with live(agent, store=str(tmp_path / "chats.db")) as server:
            assert text_of(await server.ask("chat", text)) == "Fine"
    assert weather.asked == ["Oslo"]
    return [body["messages"][1] for body in mock.bodies[1:]]


SIGNED = {"google": {"thought_signature": "c2ln/+=="}}


@pytest.mark.parametrize(
    "events",
    [
        [call("weather", '{"city": "Oslo"}', id="a", extra_content=SIGNED)],
        [LOOK_UP, call(extra_content=SIGNED)],
        [LOOK_UP, delta(extra_content=SIGNED)],
    ],
    ids=["with the call", "after it", "beside it"],
)
async def test_a_signature_goes_back_untouched_after_a_restart(events, weather, tmp_path):
    async with mock_openai(calls(*events, finish="stop"), says("Fine"), says("Fine")) as mock:
        steps = await two_turns_with_a_restart(mock, weather, tmp_path)
    assert [step["tool_calls"][0]["extra_content"] for step in steps] == [SIGNED, SIGNED]


async def test_reasoning_details_go_back_as_whole_blocks(weather, tmp_path):
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "abc", "index": 0}
    reply = calls(
        delta(reasoning="Let ", reasoning_details=[block | {"text": "Let ", "signature": ""}]),
        delta(reasoning="me", reasoning_details=[block | {"text": "me"}]),
        delta(reasoning_details=[block | {"signature": "sig"}]),
        LOOK_UP,
        delta(reasoning_details=[sealed]),
    )
    async with mock_openai(reply, says("Fine"), says("Fine")) as mock:
        steps = await two_turns_with_a_restart(mock, weather, tmp_path)
    whole = [block | {"text": "Let me", "signature": "sig"}, sealed]
    assert [(s["reasoning"], s["reasoning_details"]) for s in steps] == [("Let me", whole)] * 2


def thinker(wants_it_back):
    def reply(body):
        steps = [message for message in body["messages"] if message["role"] == "assistant"]
        if wants_it_back and not all("reasoning_content" in step for step in steps):
            return refusal(400, "The `reasoning_content` must be passed back to the API.")
        if not wants_it_back and any("reasoning_content" in step for step in steps):
            return refusal(400, "'messages.1': property 'reasoning_content' is unsupported")
        if body["messages"][-1]["role"] == "tool":
            return says("Fine")
        return calls(delta(reasoning_content="Hm"), LOOK_UP)

    return reply


@pytest.mark.parametrize("wants_it_back", [True, False])
@pytest.mark.parametrize("is_told", [True, False])
async def test_reasoning_goes_back_only_where_it_is_wanted(wants_it_back, is_told, weather):
    history = [user("Hi"), answer("From another model"), user("Weather?")]
    async with mock_openai(thinker(wants_it_back)) as mock:
        model = model_of(mock, send_reasoning=wants_it_back if is_told else None)
        for _ in range(2):
            assert (await ask(model, history, tools=[weather.tool])).message.text == "Fine"
    assert len(mock.bodies) == (4 if is_told else 5)
    assert mock.bodies[-1]["messages"][3].get("reasoning_content") == (
        "Hm" if wants_it_back else None
    )


async def test_the_reasoning_setting_is_not_overruled(weather):
    async with mock_openai(thinker(True)) as mock:
        result = await ask(model_of(mock, send_reasoning=False), tools=[weather.tool])
    assert "must be passed back" in str(result.error)


async def test_refused_fields_are_corrected_once():
    def picky(body):
        if "stream_options" in body:
            fault = {"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}
            return Status(422, {"detail": [fault]})
        if "max_tokens" in body:
            return refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        if "response_format" in body:
            return refusal(400, "This response_format type is unavailable now")
        if [message["role"] for message in body["messages"]] != ["system", "user"]:
            return refusal(500, "Conversation roles must alternate user/assistant")
        return says('{"name": "Oslo"}')

    options = {"output": City, "settings": ModelSettings(max_output_tokens=9)}
    async with mock_openai(picky) as mock:
        model = model_of(mock)
        for requests in (5, 6):
            result = await ask(model, [user("One"), user("Two")], **options)
            assert (result.outcome, len(mock.bodies)) == ("completed", requests)
    assert mock.bodies[-1]["max_completion_tokens"] == 9
    assert mock.bodies[-1]["messages"][1]["content"] == "One\n\nTwo"


async def test_a_refused_signature_is_dropped_for_that_chat_alone(weather):
    signed = calls(call("weather", "{}", id="a", extra_content=SIGNED))
    refused = refusal(400, "Unknown field extra_content")
    async with mock_openai(signed, refused, says("Fine"), signed, says("Fine")) as mock:
        model = model_of(mock)
        for _ in range(2):
            assert (await ask(model, tools=[weather.tool])).outcome == "completed"
    assert ["extra_content" in json.dumps(mock.bodies[n]) for n in (2, 4)] == [False, True]


async def content_for(*files):
    async with mock_openai(says("Seen")) as mock:
        assert (await ask(mock, [with_files(*files)])).outcome == "completed"
    return mock.bodies[0]["messages"][0]["content"]


async def test_images_pdfs_and_audio():
    image = png(body=b"PNG" * 1_000_000)
    paper = pdf("b.pdf")
    assert await content_for(image, paper, file("d.mp3", "audio/mpeg", b"ID3\4")) == [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": image["url"]}},
        {"type": "file", "file": {"filename": "b.pdf", "file_data": paper["url"]}},
        {"type": "input_audio", "input_audio": {"data": "SUQzBA==", "format": "mp3"}},
    ]


@pytest.mark.parametrize(
    ("media_type", "data"),
    [
        ("text/plain; charset=utf-8", "Grüße".encode()),
        ("application/vnd.ms-excel", "Grüße".encode("utf-8-sig")),
        ("video/mp2t", "Grüße".encode()),
        ("image/svg+xml", "Grüße".encode()),
        ("", "data:,Gr%C3%BC%C3%9Fe"),
    ],
)
async def test_a_text_file_becomes_text_whatever_the_browser_calls_it(media_type, data):
    content = await content_for(file("notes", media_type, data))
    assert content == "Look\n\n[The user attached the file 'notes':]\nGrüße\n[End of file]"


@pytest.mark.parametrize(
    ("media_type", "data", "cause"),
    [
        ("application/zip", b"PK\x03\x04\xff", "its kind of file"),
        ("image/png", bytes(range(256)), "its kind of file"),
        ("audio/ogg", b"OggS\0", "does not accept"),
        ("application/pdf", "https://a.example/a.pdf", "only a link"),
        ("image/jpeg", "https://a.example/c.jpg", "only a link"),
        ("image/png", "blob:4f2a", "not stored in this chat"),
    ],
)
async def test_the_model_is_told_why_it_cannot_see_a_file(media_type, data, cause):
    content = await content_for(file("thing", media_type, data))
    assert "'thing', which you cannot see" in content
    assert cause in content


GOOD, BAD = png("good.png"), png("bad.png")
PDF = pdf()


@pytest.mark.parametrize("turns", [[[BAD], [GOOD]], [[GOOD], [BAD]], [[GOOD, PDF], []]])
async def test_a_refused_file_costs_neither_the_chat_nor_the_other_files(turns):
    def reply(body):
        is_refused = any(refused["url"] in json.dumps(body) for refused in (BAD, PDF))
        return refusal(400, "Invalid request") if is_refused else says("Seen")

    async with mock_openai(reply) as mock, live(Agent(model_of(mock))) as server:
        for files in [*turns, []]:
            assert text_of(await server.ask("chat", with_files(*files))) == "Seen"
    assert GOOD["url"] in json.dumps(mock.bodies[-1])
    assert "this model does not accept it" in json.dumps(mock.bodies[-1])


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (refusal(500, "image input is not supported by this server"), "completed"),
        (refusal(404, "No endpoints found that support image input"), "completed"),
        ([{"error": {"message": "Not a multimodal model"}}], "completed"),
        (refusal(500, "Something went wrong"), "failed"),
        (refusal(429, "Too many image requests"), "failed"),
    ],
)
async def test_files_are_left_out_only_if_they_may_be_the_cause(reply, outcome):
    async with mock_openai(reply, says("Seen")) as mock:
        assert (await ask(mock, [with_files(GOOD)])).outcome == outcome


async def test_a_server_error_that_speaks_of_images_is_waited_out_first():
    busy = refusal(500, "The image service timed out", {"retry-after": "0"})
    async with mock_openai(busy, busy, says("Seen")) as mock:
        await ask(mock, [with_files(GOOD)], retries=2)
    assert GOOD["url"] in json.dumps(mock.bodies[-1])


async def test_only_openai_itself_is_given_an_image_link(monkeypatch):
    link = file("c.jpg", "image/jpeg", "https://a.example/c.jpg")
    async with mock_openai(says("Seen")) as mock:
        monkeypatch.setattr("manywire.adapters.models.endpoint._OPENAI", mock.url)
        monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
        await ask(ChatCompletionsModel("mock", api_key="key"), [with_files(link)])
    image = mock.bodies[0]["messages"][0]["content"][1]
    assert image == {"type": "image_url", "image_url": {"url": link["url"]}}
