"""Data URLs are decoded as browsers decode them, or refused."""

import base64
import random
from urllib.parse import quote, unquote_to_bytes

import pytest

from manywire.core.protocol.data_urls import decode_data_url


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
def test_what_a_browser_accepts(url, data):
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
def test_a_url_that_cannot_be_decoded_is_refused(url, cause):
    with pytest.raises(ValueError, match=cause):
        list(decode_data_url(url))


@pytest.mark.parametrize("seed", range(8))
def test_long_urls_are_decoded_as_the_standard_library_does(seed):
    chance = random.Random(seed)
    text = "".join(chance.choices("%%%41aF=_ \r\né", k=150_000))
    assert b"".join(decode_data_url(f"data:,{text}")) == unquote_to_bytes(text)
    data = chance.randbytes(100_000 + seed)
    assert b"".join(decode_data_url(f"data:;base64,{quote(base64.encodebytes(data))}")) == data
