"""Writes the log from a thread, so that a full disk or an unread pipe cannot stop the caller."""

import atexit
import contextvars
import functools
import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

_MOST_PENDING = 1000
_WRITE_WAIT = 0.02
_EXIT_WAIT = 0.5


class _WriterThread:
    """Runs writes in order. A write that fails, or that finds the queue full, is dropped."""

    def __init__(self) -> None:
        self._writes = queue.Queue[Callable[[], object]](_MOST_PENDING)
        self._thread: threading.Thread | None = None
        self._lock = threading.RLock()

    def submit(self, write: Callable[[], object]) -> None:
        """Queue a write. Never raises.

        The caller waits a moment for an output that keeps up, so that its entry survives a crash.
        """
        with suppress(queue.Full, RuntimeError):
            self._start()
            keeps_up = not self._writes.unfinished_tasks
            self._writes.put_nowait(functools.partial(contextvars.copy_context().run, write))
            if keeps_up:
                self._flush(_WRITE_WAIT)

    def _start(self) -> None:
        with self._lock:
            if not (self._thread and self._thread.is_alive()):  # A fork ends the thread.
                self._thread = threading.Thread(target=self._run, name="manywire-log", daemon=True)
                self._thread.start()
                atexit.register(self._flush, _EXIT_WAIT)

    def _flush(self, timeout: float) -> None:
        with (done := self._writes.all_tasks_done):
            done.wait_for(lambda: not self._writes.unfinished_tasks, timeout)

    def _run(self) -> None:
        while True:
            with suppress(BaseException):
                self._writes.get()()
            self._writes.task_done()


submit = _WriterThread().submit


class LogStream:
    """A text stream on a file descriptor. Writing to it neither blocks nor raises.

    It bypasses `sys.stderr`, whose lock a blocked thread would hold while the interpreter exits.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, text: str) -> None:
        submit(functools.partial(self._write_all, text.encode(errors="backslashreplace")))

    def flush(self) -> None:
        """Do nothing, since the thread writes without a buffer."""

    def _write_all(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._descriptor, data) :]


STDOUT, STDERR = LogStream(1), LogStream(2)
