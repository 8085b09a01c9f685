"""Tells which of pydantic-ai's errors mean that an answer was only cut short."""

from pydantic_ai import exceptions

from ....core.engine.notices import CutShort


def cut_short_by(error: BaseException) -> CutShort | None:
    """Return the notice for an error that Continue may get past. A spent budget is not one."""
    match error:
        case exceptions.OutputTokenLimitExceeded():
            return "length"
        case exceptions.ContentFilterError():
            return "content-filter"
        case exceptions.OutputRetriesExceeded(last_cause="no_output"):
            return "empty-answer"
        case exceptions.UsageLimitExceeded():
            # Only the text says which limit it was.
            counts_steps = "request_limit" in str(error) or "tool_calls_limit" in str(error)
            return "max-steps" if counts_steps else None
        case _:
            return None
