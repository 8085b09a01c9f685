"""What an editor is shown of an answer, and what a handler gets of a prompt."""

import base64

import anyio
import pytest

from manywire.adapters.models import Call, Reasoning, ScriptedModel
from manywire.core import (
    Agent,
    Context,
    File,
    Finish,
    Limits,
    ModelError,
    ResetStep,
    SourceDocument,
    SourceUrl,
    StartStep,
    TextDelta,
    TextEnd,
    TextStart,
    tool,
)
from support.acp import NOTICES, Failure, editor_of, text_of
from support.files import PNG, photo

pytestmark = pytest.mark.anyio


def writing(*chunks):
    async def handler(ctx):
        for chunk in chunks:
            ctx.write(chunk)

    return handler


def words(text, id="t"):
    return TextStart(id), TextDelta(id, text), TextEnd(id)


def blocks_of(editor, kind="agent_message_chunk"):
    return [update["content"] for update in editor.updates if update["sessionUpdate"] == kind]


def encoded(data):
    return base64.b64encode(data).decode()


async def test_a_tool_shows_its_progress_and_then_its_result():
    seen = anyio.Event()

    @tool
    async def count(ctx: Context, to: int):
        """Count."""
        ctx.progress("halfway")
        await seen.wait()
        return {"counted": to}

    model = ScriptedModel(
        [[Reasoning("Let me see."), Call("count", {"to": 2})], "Two \u2028it is."]
    )
    async with editor_of(Agent(model, tools=[count])) as editor:
        prompt = editor.start_prompt(await editor.new(), "Count")
        await editor.until(lambda: "halfway" in str(editor.updates))
        assert editor.calls[0]["status"] == "in_progress"
        seen.set()
        assert await editor.result(prompt) == {"stopReason": "end_turn"}
    (call,) = editor.calls
    assert (call["title"], call["status"]) == ("count", "completed")
    assert (call["rawInput"], call["rawOutput"]) == ({"to": 2}, {"counted": 2})
    assert text_of(editor.updates, "agent_thought_chunk") == "Let me see."
    assert editor.text == "Two \u2028it is."


async def test_a_sub_agent_shows_its_words_and_calls_within_its_call():
    @tool
    def look():
        """Look."""

    child = Agent(ScriptedModel([Call("look"), "Found it."]), tools=[look])
    model = ScriptedModel([Call("scout", {"task": "Find"}), "Done."])
    scout = child.as_tool(name="scout", description="Scouts.")
    async with editor_of(Agent(model, tools=[scout])) as editor:
        await editor.prompt(await editor.new(), "Go")
    assert editor.calls[0]["content"][0]["content"]["text"] == "`look`: done\n\nFound it."
    assert editor.text == "Done."


async def test_parts_that_stream_side_by_side_do_not_mix():
    handler = writing(
        *(TextStart(id) for id in "abc"),
        *(TextDelta(id, id + "1 ") for id in "abc"),
        TextEnd("b"),
        *(TextDelta(id, id + "2") for id in "ca"),
        TextEnd("a"),
        TextDelta("c", "!"),
    )
    async with editor_of(handler) as editor:
        await editor.prompt(await editor.new(), "Go")
    assert editor.text == "a1 a2\n\nb1 \n\nc1 c2!"


async def test_a_call_id_that_a_later_answer_repeats_is_another_call():
    @tool
    def look():
        """Look."""

    model = ScriptedModel([Call("look", id="call_0"), "One.", Call("look", id="call_0"), "Two."])
    async with editor_of(Agent(model, tools=[look])) as editor:
        session = await editor.new()
        await editor.prompt(session, "Go")
        await editor.prompt(session, "Again")
        await editor.load(session)
    assert [call["status"] for call in editor.calls] == ["completed", "completed"]


async def test_files_and_sources_come_in_their_place_and_whole():
    picture, large = photo(), photo(60_000)
    handler = writing(
        *words("Before"),
        File(picture),
        File(b"a,b\n", "text/csv", "t.csv"),
        File(large, filename="large.png"),
        SourceUrl("s", "https://example.com/a", "A"),
        SourceDocument("d", "application/pdf", "Manual"),
        *words("After", "u"),
    )
    async with editor_of(handler, limits=Limits(viewer_backlog=50_000)) as editor:
        await editor.prompt(session := await editor.new(), "Go")
        live = blocks_of(editor)
        await editor.load(session)
        assert blocks_of(editor) == live
    before, image, table, too_large, source, document, after = live
    assert (before["text"], after["text"]) == ("Before", "\n\nAfter")
    assert image == {"type": "image", "mimeType": "image/png", "data": encoded(picture)}
    assert table["resource"]["text"] == "a,b\n"
    assert (too_large["type"], too_large["name"]) == ("resource_link", "large.png")
    assert source == {"type": "resource_link", "uri": "https://example.com/a", "name": "A"}
    assert "Manual" in document["text"]


async def test_a_tools_file_is_in_its_call():
    @tool
    def draw():
        """Draw."""
        return File(PNG)

    async with editor_of(Agent(ScriptedModel([Call("draw"), "Done."]), tools=[draw])) as editor:
        await editor.prompt(await editor.new(), "Go")
    assert [item["content"]["data"] for item in editor.calls[0]["content"]] == [encoded(PNG)]


async def test_a_prompts_blocks_become_text_and_files():
    got = {}

    async def handler(ctx):
        got["text"], got["cwd"] = ctx.messages[-1].text, ctx.body["cwd"]
        got["files"] = [(f.filename, await ctx.files.read(f)) for f in ctx.files.list()]

    sound, source = b"RIFF\0\0\0\0WAVEfmt \0\1", {"uri": "file:///p/a.py#L1", "text": "é = 1\n"}
    async with editor_of(handler) as editor:
        await editor.prompt(
            session := await editor.new("/p"),
            "Compare ",
            {"type": "resource_link", "uri": "https://example.com/b.png", "name": "b.png"},
            ", please",
            {"type": "image", "mimeType": "image/png", "data": encoded(PNG)},
            {"type": "audio", "mimeType": "audio/wav", "data": encoded(sound)},
            {"type": "resource", "resource": source},
            {"type": "resource", "resource": {"uri": "file:///p/x", "blob": encoded(b"\0\1\2")}},
        )
        await editor.load(session)
    assert (got["text"], got["cwd"]) == ("Compare [b.png](https://example.com/b.png), please", "/p")
    assert got["files"] == [
        (None, PNG),
        (None, sound),
        (source["uri"], source["text"].encode()),
        ("file:///p/x", b"\0\1\2"),
    ]
    shown = blocks_of(editor, "user_message_chunk")
    assert [block["type"] for block in shown] == ["text", "image", "audio", "resource", "resource"]
    assert shown[3]["resource"].items() >= source.items()


@pytest.mark.parametrize("can", [NOTICES, None])
async def test_a_notice_is_an_update_or_else_text(can):
    async def handler(ctx):
        ctx.add_notice("guess", "I guessed.")
        await writing(*words("Hi."))(ctx)

    async with editor_of(handler, can) as editor:
        await editor.prompt(await editor.new(), "Go")
    notices = [update["title"] for update in editor.updates if update["sessionUpdate"] == "notice"]
    assert (editor.text, notices) == (
        ("Hi.", ["I guessed."]) if can else ("Hi.\n\n> I guessed.", [])
    )


async def test_a_step_that_is_taken_back_is_said_to_be():
    handler = writing(StartStep(), TextStart("t"), TextDelta("t", "No"), ResetStep(), *words("Yes"))
    async with editor_of(handler) as editor:
        await editor.prompt(await editor.new(), "Go")
    assert editor.text == "No\n\n> The last step was taken back.\n\nYes"


@tool
def again():
    """Go on."""


@pytest.mark.parametrize(
    ("handler", "reason"),
    [
        (writing(Finish("length")), "max_tokens"),
        (writing(Finish("content-filter")), "refusal"),
        (
            Agent(ScriptedModel(lambda _: Call("again")), tools=[again], max_steps=2),
            "max_turn_requests",
        ),
    ],
)
async def test_stop_reasons(handler, reason):
    async with editor_of(handler) as editor:
        assert await editor.prompt(await editor.new(), "Go") == reason


async def test_a_failure_is_an_error_with_its_kind_and_is_shown_again():
    model = ScriptedModel([["So ", ModelError("sk-secret is wrong", kind="auth")], "Fine."])
    async with editor_of(Agent(model)) as editor:
        with pytest.raises(Failure, match="API key was refused") as failure:
            await editor.prompt(session := await editor.new(), "Go")
        assert (failure.value.code, failure.value.data) == (-32603, {"errorCode": "auth"})
        assert await editor.prompt(session, "Again") == "end_turn"
        await editor.load(session)
    assert editor.text == f"So \n\n> {failure.value}Fine."
