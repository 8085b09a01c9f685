"""Reads the token counts of both OpenAI APIs, under the names that their many servers use."""

from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.usage import Usage

_DETAILS = (
    *("prompt_tokens_details", "prompt_token_details", "input_tokens_details"),
    *("completion_tokens_details", "output_tokens_details"),
)
_CACHED = (
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "num_cached_tokens",
)
_CACHE_WRITE = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")


def billed_usage(wire: JsonObject) -> Usage:
    """Return what a `usage` object bills, with input and output counted as OpenAI counts them."""
    levels: list[JsonObject] = [wire, *(d for key in _DETAILS if type(d := wire.get(key)) is dict)]
    counts = {k: n for each in levels[::-1] for k, v in each.items() if v and (n := _number(v))}

    def count(*names: str) -> int:
        for name in names:
            if name in counts:
                return counts[name]
        return 0

    read, total = count("prompt_tokens", "input_tokens"), count("total_tokens")
    written, reasoning = count("completion_tokens", "output_tokens"), count("reasoning_tokens")
    cached, cache_write = count(*_CACHED), count(*_CACHE_WRITE)
    if not read:
        missed = count("prompt_cache_miss_tokens")
        read = max(total - written, missed and missed + cached)
    # Some gateways keep Anthropic's way, in which the input leaves out the cache's tokens.
    cache, rest = cached + cache_write, total - read - written
    if cache > read or (cache == rest and rest != reasoning):
        read += cache
    # Gemini and xAI bill reasoning as output, but have it only in the total.
    if (hidden := total - read - written) > 0:
        written, reasoning = written + hidden, reasoning or (hidden if written else 0)
    elif reasoning > written and not total:
        written += reasoning
    return Usage(
        read,
        written,
        cached_tokens=cached,
        cache_write_tokens=cache_write,
        reasoning_tokens=reasoning,
    )


def _number(value: Json) -> int:
    """Return a count, or zero for anything else. A malformed count must not fail the call."""
    digits = str(value).partition(".")[0]
    return int(digits) if digits.isdecimal() and len(digits) < 13 else 0
