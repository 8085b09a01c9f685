"""The input of a person at a terminal, on prompt-toolkit."""

import asyncio
import os
import signal
import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session, get_app, run_in_terminal
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.history import DummyHistory, History, InMemoryHistory
from prompt_toolkit.input import Input, create_input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout.processors import TabsProcessor
from prompt_toolkit.output import Output, create_output
from prompt_toolkit.output.plain_text import PlainTextOutput
from prompt_toolkit.renderer import CPR_Support
from prompt_toolkit.utils import is_dumb_terminal
from prompt_toolkit.validation import Validator

from .inputs import Leave, Lines
from .screen import Screen

_LOG_INTERVAL = 0.2


class Keyboard(Lines):
    """A person's input. Keys that are pressed between prompts wait, unseen, for the next one."""

    def __init__(self, screen: Screen, keys: Input, output: Output) -> None:
        super().__init__()
        self._screen = screen
        self._keys = keys
        self._output = output
        self._typed_ahead: list[KeyPress] = []
        self._messages = _new_session(InMemoryHistory())
        self._answers = _new_session(DummyHistory())

    def add_to_history(self, messages: Iterable[str]) -> None:
        for message in messages:
            self._messages.history.append_string(message)

    def message(self) -> str:
        self._screen.note("")
        return self._prompt(self._messages, "> ")

    def answer(self, question: str) -> str:
        """What was typed before the question does not count."""
        self.poll()
        if self._typed_ahead:
            self._typed_ahead.clear()
            self._screen.note("(What you typed ahead was dropped.)")
        return self._prompt(self._answers, question)

    def poll(self) -> int:
        while presses := get_typeahead(self._keys) or self._keys.read_keys():
            for press in presses:
                if press.key == Keys.ControlC:
                    self.interrupts += 1
                    self._typed_ahead.clear()
                elif press.key == Keys.ControlZ and sys.platform != "win32":
                    with self._keys.cooked_mode():
                        os.kill(0, signal.SIGTSTP)
                else:
                    self._typed_ahead.append(press)
        return self.interrupts

    def _prompt(self, session: PromptSession[str], text: str) -> str:
        self._screen.status("")
        self._screen.end_line()
        self.poll()
        store_typeahead(self._keys, self._typed_ahead)
        self._typed_ahead, self.interrupts = [], 0
        try:
            with self._screen.holding_logs():
                return session.prompt(text, pre_run=self._start_showing_logs)
        finally:
            _mark_pastes(self._output)

    def _start_showing_logs(self) -> None:
        async def show_logs() -> None:
            while True:
                await asyncio.sleep(_LOG_INTERVAL)
                if self._screen.has_logs:
                    await run_in_terminal(self._screen.show_logs)

        get_app().create_background_task(show_logs())


@contextmanager
def open_keyboard(screen: Screen) -> Generator[Keyboard]:
    """Take the terminal's keys for the length of a block, so that none is echoed into an answer."""
    stream = sys.stdout if sys.stdout.isatty() else sys.stderr
    keys, output = (
        create_input(),
        PlainTextOutput(stream) if is_dumb_terminal() else create_output(stream),
    )
    # The default action would skip the clean-up, and leave the terminal raw.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with create_app_session(keys, output), keys.raw_mode():
        try:
            _mark_pastes(output)
            yield Keyboard(screen, keys, output)
        finally:
            output.disable_bracketed_paste()
            output.flush()


def _mark_pastes(output: Output) -> None:
    """Have the terminal mark a paste, so that its lines stay one message. A prompt undoes this."""
    output.enable_bracketed_paste()
    output.flush()


def _new_session(history: History) -> PromptSession[str]:
    bindings = KeyBindings()
    bindings.add("escape", "enter", filter=has_focus(DEFAULT_BUFFER))(_break_line)
    bindings.add("c-c", filter=has_focus(DEFAULT_BUFFER))(_clear_or_leave)
    session = PromptSession[str](
        history=history,
        key_bindings=bindings,
        prompt_continuation="  ",
        input_processors=[TabsProcessor(char1=" ", char2=" ")],
        validator=Validator.from_callable(
            _is_decoded, f"This is not {sys.stdin.encoding} text.", move_cursor_to_end=True
        ),
        validate_while_typing=False,
        enable_suspend=True,
        interrupt_exception=Leave,
    )
    # Only menus need the cursor's row, and a terminal that does not report it would get a warning.
    session.app.renderer.cpr_support = CPR_Support.NOT_SUPPORTED
    return session


def _break_line(event: KeyPressEvent) -> None:
    event.current_buffer.newline(copy_margin=False)


def _clear_or_leave(event: KeyPressEvent) -> None:
    if event.current_buffer.text:
        event.current_buffer.reset()
    else:
        event.app.exit(exception=Leave)


def _is_decoded(text: str) -> bool:
    """A byte that is not in the terminal's encoding is read as a lone surrogate."""
    return not any("\udc80" <= character <= "\udcff" for character in text)
