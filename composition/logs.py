"""The command line's log: text or JSON on standard error, for every library in the process."""

import datetime
import json
import logging
import sys
import threading
from collections.abc import Iterable, MutableMapping
from typing import Any

from ..core.engine.log import as_plain_text, line_of
from ..core.engine.log_output import STDERR


class _Formatter(logging.Formatter):
    """Makes an entry one line of JSON, or one line of text with its traceback indented below."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        head = {
            "timestamp": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
        }
        logged: Any = getattr(record, "manywire_entry", None) or (record.getMessage(), {})
        event, given = logged
        fields: dict[str, Any] = {key: value for key, value in given.items() if key not in head}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if self._as_json:
            entry = {key: _as_json_value(value) for key, value in fields.items()}
            return json.dumps(head | {"event": event.rstrip()} | entry)
        traceback = fields.pop("exception", None)
        text = "{timestamp} {level:7} {logger}[{pid}]: ".format_map(head) + line_of(event, fields)
        return as_plain_text(f"{text}\n{traceback}" if traceback else text)


def log_to_stderr() -> None:
    """Write the lines that no handler of the app's takes, in a way that cannot block."""
    logging.lastResort = _handler("text")


def set_up_logging(level: str | None, log_format: str | None, own: Iterable[str] = ()) -> None:
    """Do what `--log-level` and `--log-format` do. With neither, the app's own set-up stands.

    Only manywire and the loggers named in `own` go below warnings, because other libraries log
    URLs, headers and bodies there. Call it after any other set-up of logging, so that it wins.
    """
    log_to_stderr()
    if log_format:
        logging.basicConfig(handlers=[_handler(log_format)], force=True)
        _capture_python_errors()
        _capture_structlog()
    number = logging.getLevelNamesMapping()[(level or "warning").upper()]
    if level:
        logging.root.setLevel(max(number, logging.WARNING))
        for name in ("manywire", *own):
            logging.getLogger(name).setLevel(number)
    # At DEBUG uvicorn logs whole frames, so it does not follow the app's root logger there.
    server = logging.getLogger("uvicorn.error")
    server.setLevel(max(number, logging.INFO))
    server.addFilter(_without_queries)


def _handler(log_format: str) -> logging.Handler:
    handler = logging.StreamHandler(STDERR)
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    return handler


def _as_json_value(value: object) -> object:
    """Return a value that JSON can hold: itself, or else its `repr`."""
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return repr(value)
    return value


def _without_queries(record: logging.LogRecord) -> bool:
    """uvicorn logs each WebSocket's address, where a client may have put a token."""
    if isinstance(record.args, tuple):
        record.args = tuple(a.partition("?")[0] if isinstance(a, str) else a for a in record.args)
    return True


def _capture_python_errors() -> None:
    """Log the warnings and uncaught exceptions that Python would print."""

    def log_uncaught(*exc_info: Any) -> None:
        logging.getLogger("manywire").error("uncaught exception", exc_info=exc_info[:3])

    logging.captureWarnings(True)
    sys.excepthook = log_uncaught
    threading.excepthook = lambda e: log_uncaught(e.exc_type, e.exc_value, e.exc_traceback)


def _capture_structlog() -> None:
    """Replace the renderer of an app that uses structlog. Its other processors may redact."""
    if structlog := sys.modules.get("structlog"):
        structlog.configure(
            processors=[*structlog.get_config()["processors"][:-1], _to_logging],
            logger_factory=structlog.stdlib.LoggerFactory(),
        )


def _to_logging(_logger: object, _method: str, fields: MutableMapping[str, Any]) -> Any:
    event, exc_info = str(fields.pop("event", "")), fields.pop("exc_info", None)
    return (event,), {"exc_info": exc_info, "extra": {"manywire_entry": (event, fields)}}
