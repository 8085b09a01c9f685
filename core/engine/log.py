"""Logging. structlog is slow to import, so it loads with the first entry."""

import secrets
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ..protocol.errors import ModelError, PublicError, Refusal

run_ids: ContextVar[dict[str, str] | None] = ContextVar("manywire_run_ids", default=None)
"""The chat and run that the current task works for."""

before_first_entry: list[Callable[[], None]] = []
"""Where the command line puts its logging set-up, which start-up then need not wait for."""


def logger() -> Any:
    """Give a structlog logger with the current chat and run ids bound."""
    import structlog

    while before_first_entry:
        before_first_entry.pop()()
    return structlog.get_logger("manywire", **run_ids.get() or {})


def report(event: str, error: BaseException, **fields: object) -> str:
    """Log a failure, and give the text that a client may see of it."""
    if isinstance(error, PublicError):
        # The text may quote a user, so it goes to the client alone.
        logger().warning(event, error=type(error).__name__, **fields)
        return str(error)
    reference = secrets.token_hex(4)
    if isinstance(error, ModelError):
        fields["error"] = str(error)
    else:
        # Formatted here, because structlog's default rendering prints local variables.
        fields["exception"] = "".join(traceback.format_exception(error)).rstrip()
    logger().error(event, reference=reference, **fields)
    return f"An error occurred (reference {reference})."


def as_refusal(error: Exception) -> Refusal:
    """Give what a client is told of a request that failed. An unforeseen failure is logged."""
    return error if isinstance(error, Refusal) else Refusal(report("request failed", error))
