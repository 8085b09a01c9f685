"""Counts a run's model calls, each once, however it ends.

A call is reported when it begins, with an estimate, so that a crash cannot lose it. Later reports
of the same call replace that one.
"""

from collections.abc import Callable
from typing import Protocol

import attrs

from ..protocol.ordered_ids import new_ordered_id
from ..protocol.usage import Purpose, Usage
from .metrics import record_tokens

_NOTABLE_GROWTH = 1.1


class Account(Protocol):
    """Keeps the calls of one run."""

    def report(self, call: "MeteredCall") -> None:
        """Learn that a call has begun, or that its `usage` has changed."""


@attrs.define(eq=False)
class MeteredCall:
    """One model call. Use it on the event loop. It may be ended after its run has."""

    model: str
    purpose: Purpose
    usage: Usage
    """The latest count. It is zero for a call that failed at no cost."""
    _count_output: Callable[[], int]
    _on_reported: Callable[[str, Usage], None]
    _meter: "Meter"
    id: str = attrs.field(factory=new_ordered_id, init=False)
    is_open: bool = attrs.field(default=True, init=False)

    def finish(self, reported: Usage) -> None:
        """End a call whose answer is whole. If the provider gave no counts, the estimate stands."""
        self._on_reported(self.model, reported)
        if reported.total_tokens:
            self._end(reported)
        else:
            self.cut()

    def fail(self, reported: Usage | None = None) -> None:
        """End a call that failed. With no output and no counts, it is taken to have been free."""
        if reported and reported.total_tokens:
            self.finish(reported)
        elif self.is_open and not self._count_output():
            self._end(Usage())
        else:
            self.cut()

    def cut(self, reported: Usage | None = None) -> None:
        """End a call that was given up midway. `reported` is what the provider had said by then."""
        if self.usage.estimated:
            known = reported if reported and reported.input_tokens else self.usage
            output = max(known.output_tokens, self._count_output())
            self._end(attrs.evolve(known, output_tokens=output, estimated=True))

    def refresh(self) -> None:
        """Report the estimate of an open call again, if its output has grown by a tenth."""
        if (output := self._count_output()) > self.usage.output_tokens * _NOTABLE_GROWTH:
            self.usage = attrs.evolve(self.usage, output_tokens=output)
            self._meter.report(self)

    def _end(self, usage: Usage) -> None:
        if self.is_open:
            record_tokens(self.model, usage)
        if self.is_open or usage != self.usage:
            self.usage, self.is_open = usage, False
            self._meter.report(self)


class Meter:
    """The calls of one run. Without an `account`, they are counted in the message alone."""

    def __init__(self, account: Account | None = None) -> None:
        self._account = account
        self._open: set[MeteredCall] = set()
        self._estimates: dict[str, Usage] = {}

    @property
    def estimated(self) -> Usage:
        """The sum of the calls that have only an estimate."""
        return sum(self._estimates.values(), Usage())

    def begin(
        self,
        model: str,
        purpose: Purpose,
        input_tokens: int,
        count_output: Callable[[], int],
        on_reported: Callable[[str, Usage], None],
    ) -> MeteredCall:
        """Count a call that is about to be made. `on_reported` gets the provider's counts."""
        estimate = Usage(input_tokens, estimated=True)
        call = MeteredCall(model, purpose, estimate, count_output, on_reported, self)
        self.report(call)
        return call

    def report(self, call: MeteredCall) -> None:
        """Pass a call's new count on to the account."""
        (self._open.add if call.is_open else self._open.discard)(call)
        if call.usage.estimated:
            self._estimates[call.id] = call.usage
        else:
            self._estimates.pop(call.id, None)
        if self._account:
            self._account.report(call)

    def cut_open_calls(self) -> None:
        """Settle on the estimates now, since a model may be slow to notice a stop."""
        for call in list(self._open):
            call.cut()
