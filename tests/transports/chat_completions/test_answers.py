"""What a completion says, read by the `openai` SDK."""

import base64
import json

import anyio
import openai
import pydantic
import pytest

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.core import (
    Agent,
    Context,
    File,
    Limits,
    ModelResponse,
    ModelSettings,
    SourceUrl,
    Usage,
    User,
    tool,
)
from manywire.core.protocol.chunks import ResetStep, StartStep, TextDelta, TextEnd, TextStart
from support.mock_openai import DONE, delta, mock_openai, says
from support.openai_client import complete, completions

pytestmark = pytest.mark.anyio

HI = {"role": "user", "content": "hi"}
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@tool
async def look_up() -> str:
    """Find the word."""
    return "zanzibar"


def data_url(media_type, data):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


async def test_text_and_reasoning_show_and_the_servers_tools_do_not(ask, db):
    model = ScriptedModel([[Reasoning("Hm."), "One moment.", Call("look_up")], "Found 雪."])
    async with completions(Agent(model, tools=[look_up]), store=db) as client:
        completion = await ask(client, "quokka?")
        assert (await client.plain.runtime.chats.list_chats(User("ann")))["chats"] == []
    (choice,) = completion.choices
    assert choice.message.content == "One moment.\n\nFound 雪."
    assert (choice.message.reasoning_content, choice.finish_reason) == ("Hm.", "stop")
    assert not choice.message.tool_calls and "zanzibar" not in completion.to_json()
    stored = b"".join(path.read_bytes() for path in db.parent.glob("chats.db*") if path.is_file())
    assert stored and not any(word in stored for word in (b"quokka", b"zanzibar", b"moment"))


async def test_usage_has_its_details(ask):
    class Counting(ScriptedModel):
        async def generate(self, request, output):
            await super().generate(request, output)
            return ModelResponse("stop", Usage(100, 20, cached_tokens=64, reasoning_tokens=7))

    async with completions(Agent(Counting(["Hi"]))) as client:
        counted = (await ask(client, "hi")).usage
        (call,) = [call async for call in client.plain.runtime.chats.usage(user="ann")]
    assert (call.agent, call.input_tokens, call.cached_tokens) == ("default", 100, 64)
    assert (counted.prompt_tokens, counted.completion_tokens, counted.total_tokens) == (
        100,
        20,
        120,
    )
    assert counted.prompt_tokens_details.cached_tokens == 64
    assert counted.completion_tokens_details.reasoning_tokens == 7


async def test_a_stream_has_usage_only_on_request_and_ends_with_done():
    async with completions(Agent(ScriptedModel(["Hi"]))) as client:
        create = client.chat.completions.with_raw_response.create
        raw = await create(model="default", messages=[HI], stream=True)
        body = await raw.http_response.aread()
    assert b"usage" not in body and body.endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("reason", ["length", "content_filter"])
async def test_an_answer_that_was_cut_says_why(ask, reason):
    async with mock_openai([delta(content="Hi"), delta(reason), DONE]) as mock:
        agent = Agent(ChatCompletionsModel("m", base_url=mock.url, api_key="k"))
        async with completions(agent) as client:
            assert (await ask(client, "hi")).choices[0].finish_reason == reason


async def test_the_limit_on_steps_is_a_length(ask):
    agent = Agent(ScriptedModel(lambda _: Call("look_up")), tools=[look_up], max_steps=2)
    async with completions(agent) as client:
        assert (await ask(client, "hi")).choices[0].finish_reason == "length"


async def test_texts_that_are_written_at_once_follow_each_other(ask):
    async def handler(ctx):
        for chunk in (TextStart("a"), TextStart("empty"), TextStart("b"), TextEnd("empty")):
            ctx.write(chunk)
        for part, text in ["a", "1"], ["b", "3"], ["b", "4"], ["a", "2"]:
            ctx.write(TextDelta(part, text))
        ctx.write(TextEnd("a"))
        ctx.write(TextDelta("b", "5"))

    async with completions(handler) as client:
        assert (await ask(client, "hi")).choices[0].message.content == "12\n\n345"


async def test_text_that_is_taken_back_is_never_left_standing():
    async def handler(ctx):
        ctx.write(StartStep())
        ctx.write_text("wrong")
        ctx.write(ResetStep())
        ctx.write_text("right")

    async with completions(handler) as client:
        assert (await complete(client, "hi", stream=False)).choices[0].message.content == "right"
        with pytest.raises(openai.APIError, match="took back"):
            await complete(client, "hi", stream=True)


async def test_sources_are_annotations(ask):
    async def handler(ctx):
        ctx.write(SourceUrl("1", "https://example.com/a", "A"))
        ctx.write_text("So it is.")
        ctx.write(SourceUrl("2", "https://example.com/b"))

    async with completions(handler) as client:
        annotations = (await ask(client, "hi")).choices[0].message.annotations
    assert [(a.url_citation.url[-1], a.url_citation.title) for a in annotations] == [
        ("a", "A"),
        ("b", "https://example.com/b"),
    ]


async def test_a_file_goes_out_as_a_link_and_comes_back_as_a_file(ask):
    picture, seen = PNG + bytes(200_000), []

    async def handler(ctx):
        seen.extend([await ctx.files.read(file) for file in ctx.files.list()])
        seen.extend(message.text for message in ctx.messages)
        ctx.write_text("Here.")
        ctx.write(File(picture, filename="dot.png"))

    async with completions(handler) as client:
        content = (await ask(client, "draw")).choices[0].message.content
        assert content == f"Here.\n\n![dot.png]({data_url('image/png', picture)})"
        seen.clear()
        await ask(client, [HI, {"role": "assistant", "content": content}, HI])
    assert seen == [picture, "hi", "Here.\n\n", "hi"]


async def test_images_files_and_audio_reach_the_handler(ask):
    wav, seen = b"RIFF\x24\0\0\0WAVEfmt " + bytes(32), []

    async def handler(ctx):
        seen.extend([(f.media_type, f.filename, await ctx.files.read(f)) for f in ctx.files.list()])

    bare = base64.b64encode
    content = [
        {"type": "image_url", "image_url": {"url": data_url("image/png", PNG), "detail": "low"}},
        {"type": "input_audio", "input_audio": {"data": bare(wav).decode(), "format": "wav"}},
        {"type": "file", "file": {"filename": "a.txt", "file_data": bare(b"notes").decode()}},
        {"type": "file", "file": {"file_data": data_url("application/pdf", b"%PDF-1.4")}},
    ]
    async with completions(handler) as client:
        await ask(client, [{"role": "user", "content": content}])
    assert seen == [
        ("image/png", None, PNG),
        ("audio/wav", None, wav),
        ("text/plain", "a.txt", b"notes"),
        ("application/pdf", None, b"%PDF-1.4"),
    ]


async def test_an_images_address_is_passed_on_and_not_fetched():
    async with mock_openai(says("A cat.")) as mock, mock_openai(says("")) as site:
        image = {"type": "image_url", "image_url": {"url": f"{site.origin}/cat.png"}}
        agent = Agent(ChatCompletionsModel("m", base_url=mock.url, api_key="k"))
        async with completions(agent) as client:
            await complete(client, [{"role": "user", "content": [image]}], stream=False)
    assert f"{site.origin}/cat.png" in json.dumps(mock.bodies) and not site.requests


async def test_instructions_add_up_and_the_agents_settings_hold():
    model = ScriptedModel(["Hi"])
    settings = ModelSettings(temperature=0.1, max_output_tokens=500)
    messages = [
        {"role": "system", "content": "Be brief."},
        HI,
        {"role": "developer", "content": [{"type": "text", "text": "In French."}]},
    ]
    asked = {"temperature": 1.5, "top_p": 0.5, "max_tokens": 9000, "stop": "END", "seed": 0}
    async with completions(Agent(model, instructions="Own.", settings=settings)) as client:
        await complete(client, messages, stream=False, **asked)
    (request,) = model.requests
    assert request.instructions == "Own.\n\nBe brief.\n\nIn French."
    assert request.settings == ModelSettings(
        temperature=0.1, top_p=0.5, max_output_tokens=500, stop_sequences=["END"], seed=0
    )


async def test_other_keys_are_the_body_and_the_model_names_the_agent():
    def named(name):
        async def handler(ctx):
            ctx.write_text(f"{name} {ctx.user.id} {dict(ctx.body)}")

        return handler

    async with completions({"a": named("A"), "team/b c": named("B")}) as client:
        assert [model.id async for model in client.models.list()] == ["a", "team/b c"]
        assert (await client.models.retrieve("team/b c")).id == "team/b c"
        completion = await complete(
            client, "hi", stream=False, model="team/b c", n=1, extra_body={"plan": "pro"}
        )
        assert completion.choices[0].message.content == "B ann {'plan': 'pro'}"
        for request in client.models.retrieve("c"), complete(client, "hi", stream=True, model="c"):
            with pytest.raises(openai.NotFoundError, match="a, team/b c") as caught:
                await request
            assert (caught.value.code, caught.value.param) == ("model_not_found", "model")


class Place(pydantic.BaseModel):
    name: str
    nearby: "list[Place] | None"


async def test_a_typed_answer_is_the_last_steps_json_alone():
    answer = '```json\n{"name": "Oslo", "nearby": [{"name": "Ski", "nearby": null}]}\n```'
    model = ScriptedModel([["Let me see.", Call("look_up")], answer] * 2)
    fields = {"model": "default", "messages": [HI], "response_format": Place}
    async with completions(Agent(model, tools=[look_up])) as client:
        whole = await client.chat.completions.parse(**fields)
        async with client.chat.completions.stream(**fields) as stream:
            streamed = await stream.get_final_completion()
    for completion in whole, streamed:
        assert completion.choices[0].message.parsed.nearby[0].name == "Ski"
    assert "nearby" in json.dumps(model.requests[0].output_schema)


@pytest.mark.parametrize(
    "answer",
    ["Oslo", "[]", '{"name": "Oslo"}', '{"name": "Oslo", "nearby": [{"name": 1, "nearby": null}]}'],
)
async def test_an_answer_that_is_not_the_json_asked_for_is_an_error(ask, answer):
    schema = {"name": "place", "schema": Place.model_json_schema()}
    async with completions(Agent(ScriptedModel([answer]))) as client:
        with pytest.raises(openai.APIError, match="response_format"):
            await ask(client, "hi", response_format={"type": "json_schema", "json_schema": schema})


async def test_a_schema_that_refers_to_itself_for_ever_is_an_error():
    schema = {"name": "loop", "schema": {"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}}
    wanted = {"type": "json_schema", "json_schema": schema}
    async with completions(Agent(ScriptedModel(["{}"]))) as client:
        with pytest.raises(openai.APIError, match="too long to check"):
            await complete(client, "hi", stream=False, response_format=wanted)


async def test_comments_keep_a_stream_alive_while_a_tool_reports_unseen_progress():
    enough = anyio.Event()

    @tool
    async def work(ctx: Context) -> str:
        """Work."""
        while not enough.is_set():
            ctx.progress("busy")
            await anyio.sleep(0.002)
        return "done"

    agent = Agent(ScriptedModel([Call("work"), "Done."]), tools=[work])
    async with completions(agent, limits=Limits(heartbeat=0.05)) as client:
        create, lines = client.chat.completions.with_streaming_response.create, []
        async with create(model="default", messages=[HI], stream=True) as response:
            async for line in response.iter_lines():
                lines.append(line)
                if lines.count(": keep-alive") == 2:
                    enough.set()
    assert "Done." in "".join(lines) and "busy" not in "".join(lines)
