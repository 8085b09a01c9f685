"""Data URLs are decoded as browsers decode them, or refused."""

import base64
import random
from urllib.parse import quote, unquote_to_bytes

import anyio
import pytest

from manywire.core import File, Message, TextPart
from manywire.core.chats.files import check_files
from manywire.core.protocol.data_urls import decode_data_url
from manywire.core.protocol.errors import BadRequest

pytestmark = pytest.mark.anyio


def with_url(url):
    return Message("m", "user", [TextPart("Look"), File(url, "text/plain")])


@pytest.mark.parametrize(
    ("url", "data"),
    [
        ("data:,", b""),
        ("data:;base64,", b""),
        ("data:,a=3D%3d%41 100%\n#é%4", "a=3D=A 100%\n#é%4".encode()),
        (" DATA:Text/Plain; BASE64 ,SG k\r\n", b"Hi"),
        ("data:;base64,SGk%3D#page=2", b"Hi"),
        ("data:;base64;charset=utf-8,SGk=", b"SGk="),
    ],
)
async def test_what_a_browser_accepts(url, data):
    await check_files(with_url(url))
    assert b"".join(decode_data_url(url)) == data


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("data:,\ud800", "lone surrogate"),
        ("data:;base64,\ud800", "lone surrogate"),
        ("data:text/plain", "no comma"),
        ("data:;base64,A", "base64"),
        ("data:;base64,SG*k", "base64"),
        ("data:;base64,SGk=SGk=", "base64"),
        pytest.param(f"data:;base64,SGk={' ' * 100_000}SGk=", "base64", id="padding, far apart"),
    ],
)
async def test_a_url_that_cannot_be_decoded_is_refused(url, cause):
    with pytest.raises(BadRequest, match=rf"^parts\[1\]\.url: .*{cause}"):
        await check_files(with_url(url))


@pytest.mark.parametrize("seed", range(8))
def test_long_urls_are_decoded_as_the_standard_library_does(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices("%%%41aF=_ \r\né", k=150_000))
    assert b"".join(decode_data_url(f"data:,{text}")) == unquote_to_bytes(text)
    data = chance.randbytes(100_000 + seed)
    assert b"".join(decode_data_url(f"data:;base64,{quote(base64.encodebytes(data))}")) == data


async def test_other_tasks_run_while_a_large_file_is_checked():
    turns = 0

    async def count():
        nonlocal turns
        while True:
            turns += 1
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(count)
        await check_files(with_url("data:," + "%41" * 1_000_000))
        tasks.cancel_scope.cancel()
    assert turns > 50
