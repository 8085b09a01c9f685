"""Histories that a server refuses, which would fail every later turn, through both adapters."""

import itertools
import json

import pytest

from manywire.composition import load_model
from manywire.core import Agent, tool
from support.mock_openai import call, calls, mock_openai, refusal, says
from support.model_runs import answer, ask, file, model_of, png, with_files
from support.servers import live
from support.wire import text_of, user

pytestmark = pytest.mark.anyio

AFTER_TOOL = "Unexpected role 'user' after role 'tool'"
ALTERNATE = "Conversation roles must alternate user and assistant roles except for tool calls"


@pytest.fixture(params=["chat completions", "pydantic-ai"])
def model_at(request, monkeypatch):
    def through_pydantic_ai(mock):
        monkeypatch.setenv("OLLAMA_BASE_URL", mock.url)
        return load_model("ollama:mock")

    return through_pydantic_ai if request.param == "pydantic-ai" else model_of


def roles(body):
    return [message["role"] for message in body["messages"]]


@pytest.mark.parametrize("complaint", [AFTER_TOOL, ALTERNATE])
async def test_a_chat_goes_on_after_an_ignored_approval(complaint, model_at, weather):
    def reply(body):
        if ("tool", "user") in itertools.pairwise(roles(body)):
            return refusal(400, complaint)
        if roles(body) == ["user"]:
            return calls(call("weather", "{}", id="a", index=0, type="function"))
        return says("Fine")

    async with mock_openai(reply) as mock:
        agent = Agent(model_at(mock), tools=[tool(weather.tool, needs_approval=True)])
        async with live(agent) as server:
            await server.ask("chat", "Weather?")
            for text in ("Never mind", "Hello?"):
                assert text_of(await server.ask("chat", text)) == "Fine"
    assert (weather.asked, len(mock.bodies)) == ([], 4)
    assert mock.bodies[-1]["messages"][3] == {"role": "assistant", "content": "[Interrupted]"}


async def test_neighbours_of_one_role_are_joined(model_at):
    history = [user("One"), answer("Two"), answer("Three"), user("Four"), user("Five")]
    async with mock_openai(refusal(400, ALTERNATE), says("Fine")) as mock:
        assert (await ask(model_at(mock), history)).outcome == "completed"
    assert roles(mock.bodies[1]) == ["user", "assistant", "user"]
    _, said, asked = (message["content"] for message in mock.bodies[1]["messages"])
    assert said.split() == ["Two", "Three"]
    assert "Four" in str(asked)
    assert "Five" in str(asked)


async def test_a_chat_that_opens_with_a_greeting_gets_a_user_first(model_at):
    replies = refusal(400, "A conversation must start with a user message."), says("Fine")
    async with mock_openai(*replies) as mock:
        assert (await ask(model_at(mock), [answer("Welcome"), user("Hi")])).outcome == "completed"
    assert roles(mock.bodies[1]) == ["user", "assistant", "user"]


async def test_an_order_that_cannot_be_corrected_is_named(model_at):
    async with mock_openai(lambda _: refusal(400, AFTER_TOOL)) as mock:
        assert "the order of this chat's messages" in str((await ask(model_at(mock))).error)
    assert len(mock.bodies) == 2


PHOTO, BAD_PHOTO = png("good.png"), png("bad.png")
NOTES = file("notes.txt", "text/plain", b"Buy milk")
LOGS = [file(f"{n}.csv", "text/csv", b"%d,b,c\n" % n * 5000) for n in range(2)]
TOO_LONG = refusal(400, "This model's maximum context length is 4096 tokens.")


async def last_request(model_at, turns, too_long=TOO_LONG):
    """Attach each list of files in a turn of its own, and give the request of the turn after."""

    def reply(body):
        if len(sent := json.dumps(body)) > 20_000:
            return too_long
        return refusal(400, "Invalid image") if BAD_PHOTO["url"] in sent else says("Seen")

    async with mock_openai(reply) as mock, live(Agent(model_at(mock), retries=0)) as server:
        for files in [*turns, []]:
            assert text_of(await server.ask("chat", with_files(*files))) == "Seen"
    return json.dumps(mock.bodies[-1])


@pytest.mark.parametrize(
    "too_long",
    [
        TOO_LONG,
        refusal(400, "Invalid request"),
        refusal(413, "No"),
        refusal(429, "Request too large for gpt-4o on tokens per min"),
        refusal(500, "The request exceeds the available context size"),
    ],
)
async def test_long_text_files_cost_neither_the_chat_nor_the_other_files(too_long, model_at):
    sent = await last_request(model_at, [LOGS, [NOTES, PHOTO]], too_long)
    assert "Buy milk" in sent
    assert PHOTO["url"] in sent


@pytest.mark.parametrize("turns", [[[NOTES, BAD_PHOTO]], [[BAD_PHOTO], LOGS, [NOTES]]])
async def test_a_refused_image_does_not_cost_a_short_text_file(turns, model_at):
    assert "Buy milk" in await last_request(model_at, turns)
