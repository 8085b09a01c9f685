"""Estimates tokens without a tokenizer, and shortens text to a number of them.

Characters per token range from five in English to under one in Chinese, with JSON between. So each
kind of character has its own weight. A server's own count corrects the estimate after a refusal.
"""

import string
from collections.abc import Iterable

from ...protocol import codec
from ...protocol.codec import Json

_UNIT = 20
_SAMPLES, _SAMPLE_LENGTH = 32, 128
_TOKENS_PER_TOOL = 10
_IMAGE_TOKENS = 1000
_BYTES_PER_TOKEN = 1000

FRAME_TOKENS = 5
"""What a message costs besides its content."""


def _weight(byte: int) -> float:
    """Return the tokens for one byte of UTF-8. A character's first byte stands for all of it."""
    if byte >= 0x80:
        return 0 if byte < 0xC0 else 0.7 if byte < 0xE0 else 1.3 if byte < 0xF0 else 3
    if chr(byte) in string.ascii_lowercase:
        return 0.25
    return 0.05 if chr(byte) == " " else 0.75 if chr(byte).isalnum() else 0.5


_WEIGHTS = bytes(round(_weight(byte) * _UNIT) for byte in range(256))


def count_tokens(text: str) -> int:
    """Return an estimate. A long text is sampled, so that the time does not grow with it."""
    sample = text
    if len(text) > _SAMPLES * _SAMPLE_LENGTH:
        starts = (len(text) * number // _SAMPLES for number in range(_SAMPLES))
        sample = "".join(text[start : start + _SAMPLE_LENGTH] for start in starts)
    weight = sum(sample.encode(errors="replace").translate(_WEIGHTS))
    return 1 + weight * len(text) // (_UNIT * len(sample) or 1)


def count_json(value: Json) -> int:
    """Return an estimate for a value that a model is given as JSON."""
    return count_tokens(codec.dumps(value).decode())


def count_overhead(instructions: str | None, schemas: Iterable[Json]) -> int:
    """Return an estimate for the part of a request that cannot be cut."""
    return count_tokens(instructions or "") + sum(count_json(s) + _TOKENS_PER_TOOL for s in schemas)


def media_tokens(media_type: str, size: int) -> int:
    """Return a file's estimate. It errs low for a PDF or audio, which a rejection corrects."""
    return _IMAGE_TOKENS + (0 if media_type.startswith("image/") else size // _BYTES_PER_TOKEN)


def shorten(text: str, tokens: int) -> str:
    """Return the text if it has at most this many tokens, and otherwise its start and end."""
    shortened, kept = text, len(text) // 2
    while kept and (found := count_tokens(shortened)) > tokens:
        kept = int(kept * 0.95 * tokens / found)
        gap = f"\n[... {len(text) - 2 * kept} characters left out ...]\n"
        shortened = text[:kept] + gap + text[len(text) - kept :]
    return shortened
