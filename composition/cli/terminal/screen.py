"""The terminal as the chat uses it. Text reaches it only through here, and stays text.

An answer's text goes to standard output and all else to standard error, so a pipe gets the answer.
"""

import io
import os
import re
import sys
import threading
from collections.abc import Generator
from contextlib import contextmanager
from typing import TextIO

DIM, BOLD, RED, GREEN, YELLOW, CYAN = "2", "1", "31", "32", "33", "36"

# Controls but tab and newline, what reorders text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ERASE_LINE = "\r\x1b[K"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_MOST_HELD = 1_000_000


def spell_out(text: str) -> str:
    """Escape all that is not plainly visible, so that the text is one line and hides nothing."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Screen:
    """Writes text, notes, logs and one status line. Any thread may write."""

    def __init__(self) -> None:
        self._is_shared = sys.stdout.isatty() and sys.stderr.isatty()
        self._draws = self._is_shared and _takes_escapes()
        self._colours = self._draws and not os.environ.get("NO_COLOR")
        self._lock = threading.RLock()
        self._open: dict[TextIO, str] = {}
        """For each stream that is in the middle of a line, what kind of text is on that line."""
        self._status = ""
        self._logs = io.StringIO()
        self._holds_logs = False
        # Pipes and files carry UTF-8. A terminal has its own encoding.
        stdout = sys.stdout
        assert isinstance(stdout, io.TextIOWrapper)
        stdout.reconfigure(encoding=None if stdout.isatty() else "utf-8", errors="backslashreplace")

    def text(self, text: str) -> None:
        """Go on with an answer's text."""
        self._write(sys.stdout, "text", text, "")

    def aside(self, kind: str, text: str, style: str = DIM) -> None:
        """Go on with other running text. A different `kind` starts a new line."""
        self._write(sys.stderr, kind, text, style)

    def note(self, text: str, style: str = DIM) -> None:
        """Write a line of its own."""
        self.aside("note", text + "\n", style)

    def end_line(self) -> None:
        """Finish any line that has been begun."""
        with self._lock:
            for stream in list(self._open):
                self._break(stream)

    def status(self, text: str) -> None:
        """Show a line below the rest until it is replaced. Only a terminal gets it."""
        with self._lock:
            if text or self._status:
                self._status = spell_out(text[:500])
                self._draw_status()

    def log(self, text: str) -> None:
        """Go on with the app's log. Too much to hold is written at once, so that none is lost."""
        with self._lock:
            self._logs.write(text)
            if not self._holds_logs or self._logs.tell() > _MOST_HELD:
                self._write_logs()

    @property
    def has_logs(self) -> bool:
        """Whether some of the log is being held."""
        return self._logs.tell() > 0

    def show_logs(self) -> None:
        """Write what is being held, and finish its line."""
        with self._lock:
            self._write_logs()
            self.end_line()

    @contextmanager
    def holding_logs(self) -> Generator[None]:
        """Keep the log off the screen until the end of a block."""
        with self._lock:
            self._holds_logs = True
            self.end_line()
        try:
            yield
        finally:
            self._holds_logs = False
            self.show_logs()

    def _write_logs(self) -> None:
        text, self._logs = self._logs.getvalue(), io.StringIO()
        self.aside("log", text)

    def _write(self, stream: TextIO, kind: str, text: str, style: str) -> None:
        if not (text := _UNSAFE.sub(lambda found: spell_out(found[0]), text.replace("\r", ""))):
            return
        with self._lock:
            for other, other_kind in list(self._open.items()):
                if other_kind != kind and (other is stream or self._is_shared):
                    self._break(other)
            erase = _ERASE_LINE if self._draws and not self._open else ""
            _emit(stream, erase + self._styled(text, style))
            self._open[stream] = kind
            if text.endswith("\n"):
                del self._open[stream]
                if self._status:
                    self._draw_status()

    def _break(self, stream: TextIO) -> None:
        del self._open[stream]
        _emit(stream, "\n")

    def _draw_status(self) -> None:
        if self._draws and not self._open:
            # A line that wrapped could not be erased.
            line = self._status and _NO_WRAP + self._styled(f"{self._status}...", DIM) + _WRAP
            _emit(sys.stderr, _ERASE_LINE + line)

    def _styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if style and self._colours else text


def _emit(stream: TextIO, text: str) -> None:
    stream.write(text)
    stream.flush()


def _takes_escapes() -> bool:
    """Windows' old console sets neither variable, and would show the sequences as text."""
    return os.environ.get("TERM", "dumb") != "dumb" or "WT_SESSION" in os.environ
