"""pydantic-ai's token counts."""

from pydantic_ai.usage import RequestUsage, RunUsage

from ...core.protocol.usage import Usage


def read_usage(used: RequestUsage | RunUsage) -> Usage:
    """Return the counts of a request or a run."""
    return Usage(
        used.input_tokens,
        used.output_tokens,
        cached_tokens=used.cache_read_tokens,
        cache_write_tokens=used.cache_write_tokens,
        reasoning_tokens=used.output_reasoning_tokens,
    )
