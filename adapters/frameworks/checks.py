"""Finds the calls that a framework would run and must not."""

import json
from collections.abc import Container

from ...core.protocol.chunks import FinishReason


def reason_to_refuse(
    name: str, text: str, reason: FinishReason, *, is_last: bool, allowed: Container[str] | None
) -> str | None:
    """Return why a call with this raw input must not run, or `None` if it may.

    `allowed` has the tools that the step's `tool_choice` leaves, if it limits them.
    """
    if allowed is not None and name not in allowed:
        return f"{name} may not be called in this step."
    is_whole = reason in ("stop", "tool-calls")
    try:
        value = json.loads(text, strict=False) if text.strip() or not is_whole else None
    except (ValueError, RecursionError):
        return "Invalid input: it is not JSON, or was cut off before its end."
    # Some servers send {} in place of an input that they cut.
    if is_last and not is_whole and not value:
        return "Invalid input: it was cut off before its end."
    return None
