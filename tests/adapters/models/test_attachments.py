"""Files of any size or shape reach the model at a cost that other chats do not notice."""

import base64
from urllib.parse import quote

import pytest

from support.mock_openai import mock_openai, refusal, says
from support.model_runs import ask, file, with_files

pytestmark = pytest.mark.anyio

IMAGE = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 1000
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
@pytest.mark.parametrize("url", ["data:,\ud800", "data:image/png;base64,A", "data:x"])
async def test_a_damaged_file_in_the_history_becomes_a_note(url, media_type):
    async with mock_openai(says("Sorry")) as mock:
        result = await ask(mock, [with_files(file("a", media_type, url))])
    assert result.outcome == "completed"
    assert "its data is damaged" in mock.bodies[0]["messages"][0]["content"]


async def test_no_word_of_a_long_file_is_logged():
    # The word lies across two of the slices in which the file is searched.
    data = b" " * (2**16 - 3) + b"payroll"
    async with mock_openai(refusal(403, "Cannot take payroll")) as mock:
        result = await ask(mock, [with_files(file("a", "text/plain", data))])
    assert str(result.error).endswith("Cannot take …")
