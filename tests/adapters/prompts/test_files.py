"""What a model is given of a chat's files, and what becomes of one that its provider refuses."""

import base64
import json

import pytest

from manywire.adapters.models import Call, ScriptedModel
from manywire.core import Agent, File, Limits
from support.chatting import say
from support.frameworks import answers, wants
from support.mock_openai import Status, mock_openai, refusal
from support.model_runs import ask, file, pdf, png, with_files
from support.runs import play
from support.servers import live
from support.windows import KINDS, chatting, codes, windowed, with_numbers
from support.wire import text_of

pytestmark = pytest.mark.anyio

every_kind = pytest.mark.parametrize("kind", KINDS)
GOOD, BAD = [png(f"good{n}.png") for n in range(3)], [png(f"bad{n}.png") for n in range(2)]


def has(body, *files):
    return [each["url"].partition(",")[2] in json.dumps(body) for each in files]


def minding(files, refused):
    return lambda body: refused if any(has(body, *files)) else answers("Fine.")


@pytest.mark.parametrize(
    ("text", "encoding", "label", "notices"),
    [
        ("café;4217", "cp1252", "text/csv", ["encoding-guessed"]),
        ("café;4217", "utf-16", "application/vnd.ms-excel", []),
        ("café;4217", "utf-8-sig", "image/png", []),
        ("名称,数量\r\n咖啡,四千二百一十七\r\n", "gbk", "text/csv", ["encoding-guessed"]),
        ("plain line\n" * 30_000 + "café", "utf-8", "", []),
        ("\x1b[31mERROR\x1b[0m failed\n" * 20, "utf-8", "", []),
        ("name;n\r\ncafe;4217\r\n\x1a", "ascii", "text/csv", []),
    ],
    ids=["windows", "utf-16", "false label", "chinese", "late accent", "colours", "ctrl-z"],
)
@pytest.mark.parametrize("kind", ["agent", "pydantic-ai", "langgraph"])
async def test_a_text_file_arrives_as_it_was_written(kind, text, encoding, label, notices):
    async with chatting(kind, windowed(10**9)) as it:
        answer = await it.say(with_files(file("a.csv", label, text.encode(encoding))))
    assert json.dumps(f":]\n{text}\n[End", ensure_ascii=False)[1:-1] in it.sent()
    assert codes(answer) == notices


@every_kind
async def test_each_file_that_the_model_does_not_get_has_a_notice(kind):
    async with chatting(kind, windowed(10**9)) as it, mock_openai() as site:
        files = file("a.zip", "text/plain", b"PK\3\4\0\0\0"), file("b", "image/png", site.origin)
        answer = await it.say(with_files(*files))
    zipped, link = (notice["text"] for notice in answer["metadata"]["notices"])
    assert "'a.zip'" in zipped and "only a link" in link and not site.peers


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
async def test_a_text_file_too_long_for_the_window_keeps_its_start_and_end(encoding):
    data = ("\ufefffirst\n" + "a line\n" * 1_500_000 + "last é").encode(encoding)
    async with mock_openai(answers("Fine.")) as mock:
        result = await ask(mock, [with_files(file("a.log", "", data))], context_window=2000)
    sent = mock.bodies[0]["messages"][0]["content"]
    assert ":]\nfirst" in sent and "last é" in sent and len(sent) < 8000
    assert "'a.log'" in result.message.metadata["notices"][0]["text"]


@pytest.mark.parametrize("words", ["You uploaded an unsupported image.", "Invalid request"])
@every_kind
async def test_a_refused_file_is_left_out_alone_and_once(kind, words):
    async with chatting(kind, minding(BAD, refusal(400, words))) as it:
        await it.say(with_files(GOOD[0]))
        answer = await it.say(with_files(GOOD[1], BAD[0], GOOD[2]))
        refusals = len(it.refused)
        for each in answer, await it.say("And now?"):
            assert (text_of(each), codes(each)) == ("Fine.", ["file-left-out"])
            assert "bad0.png" in each["metadata"]["notices"][0]["text"]
    assert has(it.bodies[-1], *GOOD) == [True] * 3 and len(it.refused) == refusals


async def test_two_refused_files_do_not_cost_a_third():
    async with chatting("agent", minding(BAD, refusal(400, "Invalid image"))) as it:
        await it.say(with_files(BAD[0], GOOD[0], BAD[1]))
    assert has(it.bodies[-1], GOOD[0]) == [True]


async def test_a_model_without_vision_refuses_once_however_many_images_there_are():
    refused = refusal(500, "image input is not supported - hint: provide the mmproj")
    async with chatting("agent", minding(GOOD, refused)) as it:
        assert text_of(await it.say(with_files(*GOOD, pdf()))) == "Fine."
    assert len(it.refused) == 1 and has(it.bodies[-1], pdf()) == [True]


async def test_another_model_or_attaching_again_gives_a_file_a_new_chance():
    refused = [BAD[0]]
    async with chatting("agent", minding(refused, refusal(400, "Invalid image"))) as it:
        await it.say(with_files(BAD[0]))
        refused.clear()
        it.model.name = "other"
        assert codes(await it.say("And you?")) == []
        it.model.name = "m"
        await it.say(with_files(BAD[0]))
    assert it.sent().count(BAD[0]["url"]) == 1


@pytest.mark.parametrize("times", [1, 1000], ids=["passing", "lasting"])
@every_kind
async def test_a_refusal_about_something_else_costs_no_file(kind, times):
    failures = [refusal(400, "Bad seed.")] * times
    async with chatting(kind, lambda _: failures.pop() if failures else answers("Fine.")) as it:
        answer = await it.say(with_files(GOOD[0]))
        assert (text_of(answer), codes(answer)) == ("Fine." if times == 1 else "", [])
        failures.clear()
        await it.say("And now?")
    assert has(it.bodies[-1], GOOD[0]) == [True]


@every_kind
async def test_a_refusal_after_a_tool_repeats_nothing(kind):
    def reply(body):
        if body["messages"][-1]["role"] != "tool":
            return wants(("read", {"size": 1, "number": 1}))
        return minding(BAD, refusal(400, "Bad image."))(body)

    async with chatting(kind, reply) as it:
        answer = await it.say(with_files(BAD[0]))
    assert (text_of(answer), codes(answer), it.ran) == ("Fine.", ["file-left-out"], [1])


async def test_past_a_limit_on_bytes_the_oldest_files_go_and_the_text_stays():
    photos = [png(f"{n}.png", bytes([n]) * 100_000) for n in range(12)]

    def reply(body):
        return Status(413) if len(json.dumps(body)) > 600_000 else answers("Fine.")

    async with chatting("agent", reply) as it:
        for number, photo in enumerate(photos):
            answer = await it.say(with_files(photo, text=f"Photo {number}"))
            assert has(it.bodies[-1], photo) == [True]
    assert "Photo 0" in it.sent() and len(it.refused) == 1
    assert codes(answer) == ["file-left-out"] * 6


async def test_a_server_that_takes_one_image_gets_the_newest():
    def reply(body):
        refused = refusal(400, "At most 1 image(s) may be provided in one request.")
        return refused if sum(has(body, *GOOD)) > 1 else answers("Fine.")

    async with chatting("agent", reply) as it:
        for photo in GOOD:
            await it.say(with_files(photo))
    assert has(it.bodies[-1], *GOOD) == [False, False, True]


async def test_a_pdf_that_fills_the_window_costs_nothing_else():
    book = pdf("book.pdf", b"page" * 9000)
    async with chatting("agent", minding([book], with_numbers(100_000, 300_000))) as it:
        await it.say(with_files(GOOD[0]))
        await it.say(with_files(book))
        assert codes(await it.say("words " * 20_000)) == ["file-left-out"]
    assert has(it.bodies[-1], GOOD[0]) == [True] and len(it.refused) == 1


async def test_the_files_of_one_request_have_a_limit():
    model = ScriptedModel(["Fine."])
    turns = [with_files(png(f"{n}.png", bytes(1000))) for n in range(4)]
    await play(Agent(model), turns, limits=Limits(prompt_files_size=3000))
    given = [part for message in model.requests[0].messages for part in message.parts]
    assert [part.filename for part in given if isinstance(part, File)] == ["3.png"]


async def test_a_model_of_ones_own_gets_stored_files_as_data_urls():
    files = [png(), file("a.txt", "text/plain", b"Hi"), file("a.zip", "application/zip", b"PK\5\6")]
    files.append(file("b.png", "image/png", "https://a.example/b.png"))
    model = ScriptedModel(["Fine."])
    async with live(Agent(model)) as server:
        assert codes(await say(server, "chat", with_files(*files))) == []
    assert [part.to_wire() for part in model.requests[0].messages[0].parts[1:]] == files


async def test_the_model_sees_the_image_that_a_tool_returns_in_this_turn_and_the_next():
    def chart():
        return File(base64.b64decode(GOOD[0]["url"].partition(",")[2]), "image/png", "chart.png")

    async with mock_openai(wants(("chart", {})), lambda _: answers("Fine.")) as mock:
        result = await ask(mock, tools=[chart])
        await ask(
            mock, [*result.messages, with_files()], prepare_step=lambda _, p: p.messages.pop(0)
        )
    for body in mock.bodies[1:]:
        roles = [message["role"] for message in body["messages"]]
        shown = body["messages"][roles.index("tool") + 1]
        assert shown["content"][1] == {"type": "image_url", "image_url": {"url": GOOD[0]["url"]}}
        assert json.dumps(body).count("base64") == 1


async def test_a_text_file_from_a_tool_is_not_said_to_be_the_users():
    model = ScriptedModel([Call("table"), "Fine."])
    await play(Agent(model, tools=[table]))
    assert "[The tool returned the file 'a.csv':]\na,b\n" in model.requests[1].messages[-1].text


def table():
    return File(b"a,b", "text/csv", "a.csv")
