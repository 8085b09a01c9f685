"""Decodes data URLs, which hold a file inline.

A URL may be tens of megabytes long. So it is read in slices, each by a few calls into C, and a
caller can let other tasks run between slices.
"""

import binascii
import re
from collections.abc import Iterator

_SLICE = 1 << 15
_LONGEST_HEADER = 1 << 12
_SCHEME = re.compile(r"[\x00- ]*data:", re.I)
_BASE64_MARK = re.compile(r"; *base64$", re.I)
_STRAY_PERCENT = re.compile(rb"%(?![0-9A-Fa-f]{2})")
_WHITESPACE = b"\t\n\f\r "


def is_data_url(url: str) -> bool:
    """Return whether the URL holds its file itself, and is not a link to one."""
    return _SCHEME.match(url, 0, _LONGEST_HEADER) is not None


def decode_data_url(url: str) -> Iterator[bytes]:
    """Yield a data URL's bytes in small blocks, or raise `ValueError` with the cause.

    It accepts what browsers do. Unlike them it keeps line breaks and `#` in data that is not
    base64, since whoever left those unescaped meant them as content.
    """
    if url == "data:":  # Some browsers' FileReader gives this for an empty file.
        return iter(())
    comma = url.find(",")
    if comma < 0:
        raise ValueError("the data URL has no comma before its data")
    header = url[max(comma - _LONGEST_HEADER, 0) : comma]
    if not _BASE64_MARK.search(header.rstrip()):
        return _unescape(url, comma + 1, len(url))
    fragment = url.find("#", comma)
    return _decode_base64(_unescape(url, comma + 1, len(url) if fragment < 0 else fragment))


def decode_base64(text: str) -> Iterator[bytes]:
    """Yield the bytes of base64 in small blocks, or raise `ValueError`."""
    return _decode_base64(_unescape(text, 0, len(text)))


def _unescape(url: str, start: int, end: int) -> Iterator[bytes]:
    while start < end:
        stop = min(start + _SLICE, end)
        if stop < end and (escape := url.rfind("%", stop - 2, stop)) >= 0:
            stop = escape
        try:
            block = url[start:stop].encode()
        except UnicodeEncodeError:
            raise ValueError("the data URL has a lone surrogate, which is not text") from None
        if b"%" in block:
            # urllib loops in Python. Quoted-printable is the same code with "=" in place of "%".
            block = _STRAY_PERCENT.sub(b"%25", block).replace(b"=", b"%3D")
            block = binascii.a2b_qp(block.replace(b"%", b"="))
        yield block
        start = stop


def _decode_base64(blocks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    try:
        for block in blocks:
            block = rest + block.translate(None, _WHITESPACE)
            # The last group of four is held back, since only it may have padding.
            cut = max(len(block) - 1, 0) // 4 * 4
            block, rest = block[:cut], block[cut:]
            if b"=" in block:
                raise binascii.Error
            yield binascii.a2b_base64(block, strict_mode=True)
        yield binascii.a2b_base64(rest + b"=" * (-len(rest) % 4), strict_mode=True)
    except binascii.Error:
        raise ValueError("the data URL is not valid base64") from None
