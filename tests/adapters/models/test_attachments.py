"""Files of any size or shape reach the model at a cost that other chats do not notice."""

import base64
import tracemalloc
from urllib.parse import quote

import pytest

from manywire.adapters.models import attachments
from manywire.adapters.models.chat_completions import ChatCompletionsModel
from manywire.core import Agent
from support.mock_openai import mock_openai, refusal, says
from support.model_runs import ask, file, model_of, with_files
from support.servers import live
from support.wire import text_of

pytestmark = pytest.mark.anyio

IMAGE = bytes(range(256)) * 1000
ENCODED = base64.b64encode(IMAGE).decode()


@pytest.mark.parametrize(
    "url",
    [
        f"data:image/png;base64,{ENCODED}",
        f"DATA:;BASE64,{ENCODED}",
        f"data:;base64,{base64.encodebytes(IMAGE).decode()}",
        f"data:;base64,  {ENCODED.rstrip('=')}",
        f"data:,{quote(IMAGE)}",
    ],
    ids=["usual", "capitals", "line breaks", "no padding", "percent-encoded"],
)
async def test_an_image_is_sent_as_plain_base64(url):
    async with mock_openai(says("Seen")) as mock:
        await ask(mock, [with_files(file("a.png", "image/png", url))])
    sent = mock.bodies[0]["messages"][0]["content"][1]["image_url"]["url"]
    assert sent == f"data:image/png;base64,{ENCODED}"


async def test_long_text_is_sent_whole():
    text = 'Grüße "🌍"\n' * 50_000
    async with mock_openai(says("Seen")) as mock:
        await ask(mock, [with_files(file("a", "text/plain", text.encode()), text=text)])
    [message] = mock.bodies[0]["messages"]
    assert (
        message["content"] == f"{text}\n\n[The user attached the file 'a':]\n{text}\n[End of file]"
    )
    assert "Transfer-Encoding" not in mock.requests[0].headers


@pytest.mark.parametrize("media_type", ["text/plain", "image/png"])
@pytest.mark.parametrize("url", ["data:,\ud800", "data:image/png;base64,A", "data:"])
async def test_a_damaged_file_in_the_history_becomes_a_note(url, media_type):
    async with mock_openai(says("Sorry")) as mock:
        result = await ask(mock, [with_files(file("a", media_type, url))])
    assert result.outcome == "completed"
    assert "its data is damaged" in mock.bodies[0]["messages"][0]["content"]


async def test_a_file_is_decoded_once_for_all_tries_and_turns(monkeypatch):
    decoded, decode = [], attachments.decode_data_url
    monkeypatch.setattr(attachments, "decode_data_url", lambda u: decoded.append(u) or decode(u))
    replies = refusal(400, "Invalid request"), says("One"), says("Two")
    async with mock_openai(*replies) as mock, live(Agent(model_of(mock))) as server:
        assert text_of(await server.ask("c", with_files(file("a", "", "data:,%41")))) == "One"
        assert text_of(await server.ask("c", "And now?")) == "Two"
    assert decoded == ["data:,%41"]


async def test_a_request_holds_little_more_than_its_decoded_files(port):
    model = ChatCompletionsModel("m", base_url=f"http://127.0.0.1:{port}")
    message = with_files(file("a", "", "data:,🌍" + "%41" * 4_000_000))
    await ask(model)
    tracemalloc.start()
    try:
        assert "cannot be reached" in str((await ask(model, [message])).error)
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()


async def test_no_word_of_a_long_file_is_logged():
    # The word lies across two of the slices in which the file is searched.
    data = b" " * (2**16 - 3) + b"payroll"
    async with mock_openai(refusal(403, "Cannot take payroll")) as mock:
        result = await ask(mock, [with_files(file("a", "text/plain", data))])
    assert str(result.error).endswith("Cannot take …")
