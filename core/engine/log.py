"""Logging that never raises or blocks, since every run's ending depends on it.

Entries go to structlog if the app has configured it, and otherwise to the logger `manywire`.
"""

import functools
import logging
import re
import secrets
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from ..protocol.errors import ModelError, PublicError, Refusal, sentence_for
from . import log_output, metrics

_LONGEST_FIELD = 32_000
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]"

run_ids: ContextVar[dict[str, str] | None] = ContextVar("manywire_run_ids", default=None)
"""The chat and run that the current task works for."""


class Logger:
    """Logs through the app's set-up. An entry that this fails on goes to standard error instead."""

    def __init__(self, bound: dict[str, str]) -> None:
        self._bound = bound

    def info(self, event: str, /, **fields: object) -> None:
        self._log("info", event, fields)

    def warning(self, event: str, /, **fields: object) -> None:
        self._log("warning", event, fields)

    def error(self, event: str, /, **fields: object) -> None:
        self._log("error", event, fields)

    def _log(self, level: str, event: str, fields: dict[str, object]) -> None:
        with suppress(Exception):
            fields = {name: _writable(value) for name, value in (self._bound | fields).items()}
            try:
                structlog = sys.modules.get("structlog")
                if structlog and structlog.is_configured():
                    output = _ThreadedOutput(structlog.get_config()["logger_factory"]("manywire"))
                    getattr(structlog.wrap_logger(output), level)(event, **fields)
                else:
                    _log_record(getattr(logging, level.upper()), event, fields)
            except Exception:
                log_output.STDERR.write(f"[{level}] {event} {fields}\n")


class _ThreadedOutput:
    """Stands in for the logger at the end of structlog's processors, which does the writing."""

    def __init__(self, output: Any) -> None:
        self._output = output

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._output, name)
        if name not in ("info", "warning", "error"):
            return found

        def write(*args: object, **fields: object) -> None:
            log_output.submit(functools.partial(found, *args, **fields))

        return write


def logger() -> Logger:
    """Return a logger with the current chat and run ids bound."""
    return Logger(run_ids.get() or {})


def report(event: str, error: BaseException, **fields: object) -> str:
    """Log a failure, and return the text that a client may see of it. Never raises."""
    if isinstance(error, PublicError) and not isinstance(error, ModelError):
        # The text may quote a user, so it goes to the client alone.
        logger().warning(event, error=type(error).__name__, **fields)
        return _describe(error, str)
    reference = secrets.token_hex(4)
    if isinstance(error, ModelError):
        fields |= {"error": _describe(error, str), "kind": error.kind}
    else:
        # Formatted here, because some renderers of tracebacks print local variables.
        fields["exception"] = _describe(error, _format_traceback)
    logger().error(event, reference=reference, **fields)
    if isinstance(error, PublicError):
        return _describe(error, str)
    return sentence_for(error, reference)


def as_refusal(error: Exception) -> Refusal:
    """Return what a client is told of a request that failed, and count that in the metrics."""
    refusal = to_refusal(error)
    metrics.REFUSALS.record(1, refusal.code)
    return refusal


def to_refusal(error: Exception) -> Refusal:
    """Return a failure in a form that a client may see. An unforeseen failure is logged."""
    with suppress(Exception):
        if isinstance(error, Refusal):
            str(error)  # Transports send the text, and an app's own subclass may fail to give it.
            return error
    return Refusal(report("request failed", error))


def line_of(event: str, fields: Mapping[str, object]) -> str:
    """Return an entry as text, with each value quoted."""
    return " ".join([event, *(f"{name}={value!r}" for name, value in fields.items())])


def as_plain_text(text: str) -> str:
    """Spell out control characters and indent later lines, so that none passes for an entry."""
    escaped = re.sub(_CONTROL, lambda found: ascii(found[0])[1:-1], text.rstrip())
    return escaped.replace("\n", "\n  ")


def _log_record(level: int, event: str, fields: dict[str, object]) -> None:
    """Log with `logging`. The fields are in the message, and are attributes of the record too."""
    target = logging.getLogger("manywire")
    if target.isEnabledFor(level):
        message = line_of(event, {k: v for k, v in fields.items() if k != "exception"})
        record = target.makeRecord(target.name, level, __file__, 0, message, (), None)
        if "exception" in fields:
            record.exc_text = as_plain_text(str(fields["exception"]))
        record.__dict__ = fields | vars(record) | {"manywire_entry": (event, fields)}
        log_output.submit(functools.partial(target.handle, record))


def _describe(error: BaseException, render: Callable[[BaseException], str]) -> str:
    try:
        return render(error)
    except Exception:
        return type(error).__name__


def _format_traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(error)).rstrip()


def _writable(value: object) -> object:
    """Shorten a long text, and escape its lone surrogates, which no output can encode."""
    if not isinstance(value, str):
        return value
    if len(value) > _LONGEST_FIELD:
        value = f"{value[: _LONGEST_FIELD // 2]} [...] {value[-_LONGEST_FIELD // 2 :]}"
    return value.encode(errors="backslashreplace").decode()
