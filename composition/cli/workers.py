"""`serve --workers` and `serve --reload`: a parent that keeps server processes running.

The parent owns the listening socket, so clients wait while a worker is replaced. It never imports
the app. A worker stops when its pipe to the parent closes, as it does if the parent is killed.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import click

from ...core.engine.log import logger, report
from ...core.protocol.errors import ManywireError, UsageError

_TICK = 0.1
_RETRY_PAUSE = 1
_TIME_TO_EXIT = 3


class Parent:
    """The parent, as a worker sees it."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe

    def serving(self, stop: Callable[[], object], stops_within: float) -> None:
        """Say that this worker serves. `stop` is called from a thread when it is to end."""

        def wait() -> None:
            with suppress(EOFError, OSError):
                self._pipe.send(stops_within)
                self._pipe.recv()
            stop()

        threading.Thread(target=wait, name="manywire-parent", daemon=True).start()


Serve = Callable[[int, Parent], None]
"""A worker's whole life. It gets the worker's number, from 0, and has to be picklable."""


class _Worker:
    """One server process. Making one starts it."""

    def __init__(self, serve: Serve, number: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self.process = context.Process(target=_work, args=(serve, number, other_end))
        self.process.start()
        other_end.close()
        self.began = time.monotonic()
        self.has_served = False
        self.failure = "The app did not start. The log has the cause."
        self._stops_within = 0.0

    def poll(self) -> bool:
        """Take what the worker has said, and return whether it is alive."""
        is_alive = self.process.is_alive()
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                if isinstance(said := self._pipe.recv(), str):
                    self.failure = said
                else:
                    self.has_served, self._stops_within = True, said
        return is_alive

    def stop(self) -> None:
        """Tell it to shut down."""
        self.poll()
        self._pipe.close()
        if not self.has_served:
            self.process.terminate()

    def join(self) -> None:
        """Wait for its shutdown, and kill it if that takes longer than it said."""
        self.process.join(self._stops_within + _TIME_TO_EXIT)
        self.process.kill()
        self.process.join()


def run_workers(
    serve: Serve, count: int, greeting: str, stop_listening: Callable[[], None]
) -> None:
    """Keep `count` workers until SIGTERM or Ctrl-C. Raises `UsageError` if one cannot start."""
    with _supervising(stop_listening) as (workers, signals):
        # The first starts alone, so that a mistake is told once and one process migrates the store.
        for numbers in (range(1), range(1, count)):
            workers.extend(_Worker(serve, number) for number in numbers)
            while not _have_all_started(workers):
                time.sleep(_TICK)
                if signals:
                    return
        click.echo(greeting)
        while True:
            time.sleep(_TICK)
            ended = [number for number, worker in enumerate(workers) if not worker.poll()]
            if signals:
                return
            for number in ended:
                if time.monotonic() - workers[number].began > _RETRY_PAUSE:
                    _report_end(workers[number])
                    workers[number] = _Worker(serve, number)


def run_reloading(
    serve: Serve, folders: Collection[Path], greeting: str, stop_listening: Callable[[], None]
) -> None:
    """Keep one worker, and replace it whenever a Python file in these folders changes."""
    import watchfiles

    watching = watchfiles.watch(
        *folders,
        watch_filter=watchfiles.PythonFilter(),
        rust_timeout=round(_TICK * 1000),
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    with _supervising(stop_listening) as (workers, signals):
        # The first worker starts only once the watcher has, so that no change is missed.
        needs_worker, has_greeted = True, False
        for changes in watching:
            if changes:
                logger().warning("reloading", file=min(path for _, path in changes))
                _stop(workers)
                needs_worker = True
            if signals:
                return
            if needs_worker:
                workers.append(_Worker(serve, 0))
                needs_worker = False
            elif workers and not workers[0].poll():
                _report_end(ended := workers.pop())
                # An app that did not start will not do so until it is changed.
                needs_worker = ended.has_served
            elif workers and workers[0].has_served and not has_greeted:
                click.echo(greeting)
                has_greeted = True


@contextmanager
def _supervising(stop_listening: Callable[[], None]) -> Generator[tuple[list[_Worker], list[int]]]:
    """Yield a list for the workers, which are stopped at the end, and the signals received."""
    workers: list[_Worker] = []
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    try:
        yield workers, signals
    finally:
        stop_listening()
        _stop(workers)


def _have_all_started(workers: Sequence[_Worker]) -> bool:
    for worker in workers:
        if not worker.poll() and not worker.has_served:
            raise UsageError(worker.failure)
    return all(worker.has_served for worker in workers)


def _stop(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.stop()
    while workers:
        workers.pop().join()


def _report_end(worker: _Worker) -> None:
    if worker.has_served:
        process = worker.process
        logger().error("a worker ended", worker=process.pid, status=process.exitcode)
    else:
        logger().error("a worker could not start", cause=worker.failure)
    worker.stop()


def _work(serve: Serve, number: int, pipe: Connection) -> None:
    """Be a worker."""
    with suppress(OSError):
        # multiprocessing has closed standard input, which breakpoint() needs.
        sys.stdin = os.fdopen(0, closefd=False)
    try:
        serve(number, Parent(pipe))
    except KeyboardInterrupt:
        pass  # Ctrl-C came during the start, and has reached the parent too.
    except ManywireError as error:
        pipe.send(str(error))
    except Exception as error:
        report("the app failed", error)
        raise SystemExit(1) from None
