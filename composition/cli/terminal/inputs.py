"""The chat's input, and its plain form: the lines of a pipe or a file."""

import io
import signal
import sys
from collections.abc import Iterable

from ....core.protocol.errors import UsageError


class Leave(Exception):
    """Ctrl-C, where it ends the program."""


class Lines:
    """A script's input. Reading raises `EOFError` at its end, and `Leave` at Ctrl-C."""

    def __init__(self) -> None:
        self.interrupts = 0
        """How often Ctrl-C was pressed since the last prompt."""
        signal.signal(signal.SIGINT, self._count_interrupt)

    def add_to_history(self, messages: Iterable[str]) -> None:
        """Offer these messages to the Up key, which a script does not have."""

    def message(self) -> str:
        """Read a message or a command."""
        counting = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            if self.interrupts:
                raise Leave
            return input()
        except UnicodeDecodeError:
            raise UsageError("The input is not utf-8 text.") from None
        except KeyboardInterrupt:
            raise Leave from None
        finally:
            signal.signal(signal.SIGINT, counting)

    def answer(self, question: str) -> str:
        """Read the answer to a question."""
        return self.message()

    def poll(self) -> int:
        """Take in what was pressed meanwhile, and return `interrupts`."""
        return self.interrupts

    def _count_interrupt(self, *_: object) -> None:
        self.interrupts += 1


def piped_lines() -> Lines:
    """Read standard input as UTF-8, whatever the locale."""
    stdin = sys.stdin
    assert isinstance(stdin, io.TextIOWrapper)
    stdin.reconfigure(encoding="utf-8-sig", errors="strict")
    return Lines()
