"""Reads how long a server asks a client to wait, from whichever field says so."""

import re
import time
from collections.abc import Mapping
from datetime import datetime

from ...core.agents.backoff import LONGEST_DELAY

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"\d{1,15}(?:\.\d+)?"
_SPAN = re.compile(rf"({_NUMBER}) ?(ms|s|m|h)")
_IN_WORDS = re.compile(rf"(?:retryDelay|try again in|retry in|retry after) ((?:{_SPAN.pattern})+)")
_RESET = re.compile(r"rate-?limit-.*reset")
_FIRST_TIMESTAMP = 1e9
"""A number from here on is a Unix time, and from a thousand times this one in milliseconds."""


def stated_wait(headers: Mapping[str, str], complaint: str, *, is_rate_limit: bool) -> float | None:
    """Return the seconds to wait, if the server gave any. `headers` has lower-case names."""
    for name in ("retry-after-ms", "x-ms-retry-after-ms", "retry-after"):
        unit = "ms" if name.endswith("-ms") else ""
        if name in headers and (seconds := _seconds(headers[name].strip() + unit)) is not None:
            return seconds
    # A unit is known by its first letters, so "milliseconds" would be read as minutes.
    words = complaint.replace("Try ", "try ").replace("millisecond", "ms")
    if found := _IN_WORDS.search(words):
        return _seconds(found[1])
    # Reset headers come with every response, and say nothing about any other failure.
    return _until_reset(headers) if is_rate_limit else None


def _until_reset(headers: Mapping[str, str]) -> float | None:
    """Return the time until the limits that are used up are reset, or else until all short ones."""
    used_up, others = list[float](), list[float]()
    for name, value in headers.items():
        if _RESET.search(name) and (seconds := _seconds(value.strip())) is not None:
            if headers.get(name.replace("reset", "remaining"), "").strip() == "0":
                used_up.append(seconds)
            elif seconds <= LONGEST_DELAY:
                others.append(seconds)
    return max(used_up or others, default=None)


def _seconds(value: str) -> float | None:
    """Read seconds, a span such as `6m0s`, a Unix time, or an HTTP or ISO date."""
    from email.utils import parsedate_to_datetime

    if re.fullmatch(_NUMBER, value):
        if (number := float(value)) < _FIRST_TIMESTAMP:
            return number
        return _until(number if number < _FIRST_TIMESTAMP * 1000 else number / 1000)
    if value and not _SPAN.sub("", value):
        return sum(float(number) * _UNITS[unit] for number, unit in _SPAN.findall(value))
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            return _until(parse(value).timestamp())
        except (ValueError, OverflowError):
            continue
    return None


def _until(timestamp: float) -> float:
    return max(timestamp - time.time(), 0)
