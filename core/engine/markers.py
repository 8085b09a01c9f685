"""Turns the steps of many sources into the step markers of one message.

A source only asks for a marker. It is held back while

- any text, reasoning or tool input is open: older clients forget open parts at `finish-step`, and
  newer ones look for a call's input in the current step alone;
- a call waits for the client, which resubmits only for calls in the last step.
"""

from collections.abc import Iterator

from ..protocol.chunks import FINISH_STEP, START_STEP, Chunk, FinishStep
from ..protocol.content import Data
from ..protocol.reducer import Reducer


class StepMarkers:
    """The markers that sources have asked for."""

    def __init__(self, reducer: Reducer, *, is_resumed: bool) -> None:
        self.open_steps = 0
        self._reducer = reducer
        self._start_wanted = False
        self._finishes_wanted: list[FinishStep] = []
        self._is_step_cut = is_resumed and reducer.current_step.start > 0

    def start(self) -> None:
        """Ask for a step boundary."""
        self.open_steps += 1
        self._start_wanted = True

    def finish(self, chunk: FinishStep) -> None:
        """Ask for the end of a step that `start` began."""
        self.open_steps -= 1
        if chunk.running_tool_results or chunk.late_tool_call_ids:
            self._finishes_wanted.append(chunk)

    def release(self) -> Iterator[Chunk]:
        """Yield the markers that are safe to write now. Apply each before taking the next."""
        reducer = self._reducer
        if reducer.open or reducer.waiting:
            return
        while self._finishes_wanted:
            yield self._finishes_wanted.pop(0)
        start = self._start_wanted and self.open_steps > 0
        self._start_wanted = False
        if start and self._reuses_step():
            reducer.in_step = True
            return
        if reducer.in_step and (start or not self.open_steps):
            yield FINISH_STEP
        if start:
            yield START_STEP

    def _reuses_step(self) -> bool:
        """Whether the last step is open and empty, or was cut off with only data left in it."""
        reducer, was_cut, self._is_step_cut = self._reducer, self._is_step_cut, False
        if was_cut:
            return all(isinstance(reducer.part(index), Data) for index in reducer.current_step)
        return reducer.in_step and not reducer.current_step
