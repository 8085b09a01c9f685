"""OpenTelemetry spans in the GenAI conventions. They carry no message content."""

import sys
from collections.abc import Callable, Generator
from contextlib import contextmanager
from typing import Any

from .tasks import first_cause

Attributes = dict[str, Any]


@contextmanager
def span(
    operation: str, subject: str, attributes: Attributes
) -> Generator[Callable[[Attributes], None]]:
    """Trace a block, and return a function that adds attributes. `error.type` marks a failure."""
    # An app that has set up tracing has imported this module. The others are spared the import.
    if "opentelemetry.trace" not in sys.modules:
        yield lambda _: None
        return
    from opentelemetry import trace

    def describe(more: Attributes) -> None:
        current.set_attributes({key: value for key, value in more.items() if value is not None})
        if more.get("error.type"):
            current.set_status(trace.StatusCode.ERROR)

    # An exception's text may quote a message, so only its type is recorded.
    with trace.get_tracer("manywire").start_as_current_span(
        f"{operation} {subject}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        describe({"gen_ai.operation.name": operation, **attributes})
        try:
            yield describe
        except Exception as error:
            describe({"error.type": type(first_cause(error)).__name__})
            raise
