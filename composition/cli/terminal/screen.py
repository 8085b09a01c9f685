"""The terminal as the chat uses it. Text reaches it only through here, and stays text.

An answer's text goes to standard output and all else to standard error, so a pipe gets the answer.
"""

import contextlib
import importlib
import io
import os
import re
import select
import sys
import threading
from typing import TextIO

from ....core.protocol.errors import UsageError

DIM, BOLD, RED, GREEN, YELLOW, CYAN = "2", "1", "31", "32", "33", "36"

# Controls but tab and newline, what reorders text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ERASE_LINE = "\r\x1b[K"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"


def spell_out(text: str) -> str:
    """Escape all that is not plainly visible, so that the text is one line and hides nothing."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Screen:
    """Writes text, notes and one status line, and reads lines. Any thread may write."""

    def __init__(self) -> None:
        self.is_interactive = sys.stdin.isatty()
        self._is_shared = sys.stdout.isatty() and sys.stderr.isatty()
        self._draws = self._is_shared and _takes_escapes()
        self._colours = self._draws and not os.environ.get("NO_COLOR")
        self._lock = threading.RLock()
        self._open: dict[TextIO, str] = {}
        """For each stream that is in the middle of a line, what kind of text is on that line."""
        self._status = ""
        _set_encodings()
        if self.is_interactive and self._is_shared:
            with contextlib.suppress(ImportError):
                # With this module `input` has editing and history, and a paste is one message.
                importlib.import_module("readline").parse_and_bind("set enable-bracketed-paste on")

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

    def ask(self, prompt: str, *, fresh: bool = False) -> str:
        """Read a line. Raises `EOFError` at the end of input.

        With `fresh`, what was typed on a terminal before the prompt does not count.
        """
        self.status("")
        self.end_line()
        if fresh and self.is_interactive and _drop_typed_ahead():
            self.note("(What you typed ahead was dropped.)")
        try:
            if self.is_interactive and self._is_shared:
                return input(prompt)
            if self.is_interactive:
                _emit(sys.stderr, prompt)
            return input()
        except (EOFError, KeyboardInterrupt):
            if self.is_interactive:
                _emit(sys.stderr, "\n")
            raise
        except UnicodeDecodeError:
            raise UsageError(f"The input is not {sys.stdin.encoding} text.") from None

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


def _drop_typed_ahead() -> bool:
    """Empty the terminal's input. Says if it held any; POSIX tells that only of whole lines."""
    if sys.platform == "win32":
        import msvcrt

        had_input = msvcrt.kbhit()
        while msvcrt.kbhit():
            msvcrt.getwch()
        return bool(had_input)
    import termios

    had_input = select.select([sys.stdin], [], [], 0)[0]
    with contextlib.suppress(termios.error):  # The read that follows tells of a closed terminal.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    return bool(had_input)


def _takes_escapes() -> bool:
    """Windows' old console sets neither variable, and would show the sequences as text."""
    return os.environ.get("TERM", "dumb") != "dumb" or "WT_SESSION" in os.environ


def _set_encodings() -> None:
    """Pipes and files carry UTF-8. A terminal has its own encoding."""
    stdin, stdout = sys.stdin, sys.stdout
    assert isinstance(stdin, io.TextIOWrapper) and isinstance(stdout, io.TextIOWrapper)
    stdin.reconfigure(encoding=None if stdin.isatty() else "utf-8-sig", errors="strict")
    stdout.reconfigure(encoding=None if stdout.isatty() else "utf-8", errors="backslashreplace")
