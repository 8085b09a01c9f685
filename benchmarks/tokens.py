"""The mock's text. Each token is the time it was sent, and the last is a checksum of the others."""

import time
import zlib

_WRAP = 1 << 28


def clock():
    """Microseconds on a clock that all processes share."""
    return time.monotonic_ns() // 1000


def stamp():
    return b"%07x " % (clock() % _WRAP)


def seal(checksum):
    return b"%08x" % checksum


def check(text, count):
    """Raise unless this is exactly the text of one answer of `count` tokens."""
    body = text[:-8].encode()
    if len(body) != 8 * (count - 1) or seal(zlib.crc32(body)).decode() != text[-8:]:
        raise AssertionError(f"wrong text of {len(text)} characters: {text[:40]!r}")


def delays(arrivals):
    """Give each token's milliseconds from the mock to the client, from (clock, delta) pairs."""
    return [
        (when - int(delta[start : start + 7], 16)) % _WRAP / 1000
        for when, delta in arrivals
        for start in range(0, len(delta), 8)
        if delta[start + 7] == " "
    ]
