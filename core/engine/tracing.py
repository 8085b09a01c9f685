"""OpenTelemetry spans in the GenAI conventions. They carry no message content.

Each span's length is a metric too.
"""

import sys
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import ModuleType
from typing import Any

from .log import report
from .metrics import record_span
from .tasks import first_cause

Attributes = dict[str, Any]
Describe = Callable[[Attributes], None]

_UNTRACED: AbstractContextManager[Describe] = nullcontext(lambda _: None)


def span(operation: str, subject: str, attributes: Attributes) -> AbstractContextManager[Describe]:
    """Trace a block, and yield a function that adds attributes. `error.type` marks a failure.

    A tracer that fails is logged, and the block runs all the same.
    """
    # An app that has set up OpenTelemetry has imported this. The others are spared the import.
    trace = sys.modules.get("opentelemetry.trace")
    return _UNTRACED if trace is None else _traced(trace, operation, subject, attributes)


@contextmanager
def _traced(
    trace: ModuleType, operation: str, subject: str, attributes: Attributes
) -> Generator[Describe]:
    stack, began = ExitStack(), time.perf_counter()
    described: Attributes = {}
    current: Any = None

    def describe(more: Attributes) -> None:
        described.update(more)
        if current is not None:
            with _logging_failure():
                current.set_attributes({k: v for k, v in more.items() if v is not None})
                if more.get("error.type"):
                    current.set_status(trace.StatusCode.ERROR)

    with _logging_failure():
        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        tracer = trace.get_tracer("manywire")
        current = stack.enter_context(
            tracer.start_as_current_span(f"{operation} {subject}", kind=kind)
        )
    try:
        describe({"gen_ai.operation.name": operation, **attributes})
        yield describe
    except Exception as error:
        # An exception's text may quote a message, so the span is told only its type.
        describe({"error.type": type(first_cause(error)).__name__})
        raise
    finally:
        record_span(operation, time.perf_counter() - began, described)
        with _logging_failure():
            stack.close()


@contextmanager
def _logging_failure() -> Generator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        report("tracing failed", error)
