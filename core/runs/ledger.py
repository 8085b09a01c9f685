"""Holds the counts of this node's model calls until the store has them.

They travel with writes that a run makes anyway. Only the start of a call asks for a write, which
is made while the request is on its way to the provider.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence

from ..chats.store import Store
from ..chats.usage_log import CallReport
from ..engine.meter import MeteredCall
from ..engine.turn import Turn
from ..protocol.errors import Unavailable
from ..protocol.usage import COUNTS, ModelCall, Purpose

_MOST_TOKENS = 2**53
"""A count that a store cannot hold would fail the write that other runs share."""
_MOST_UNSAVED = 10_000


class Ledger:
    """The calls that are under way, and the accounts that have reports to store."""

    def __init__(self) -> None:
        self.on_work: Callable[[bool], None] = lambda is_urgent: None
        """Called when there is a report to store, and told whether its call has just begun."""
        self._open: set[MeteredCall] = set()
        self._unsaved: set[RunAccount] = set()
        self._revisions = itertools.count()

    @property
    def is_idle(self) -> bool:
        """Whether no call is under way, and the store has every report."""
        return not (self._open or self._unsaved)

    def check_room(self) -> None:
        """Raise `Unavailable` if the store has taken no reports for a great many runs."""
        if len(self._unsaved) > _MOST_UNSAVED:
            raise Unavailable("The store is not recording usage. Try again later.")

    def account(
        self, turn: Turn, message_id: str | None, agent: str, purpose: Purpose | None = None
    ) -> "RunAccount":
        """Return the account of a run. `purpose` is then that of all its calls."""
        return RunAccount(self, turn.user.id, turn.chat_id, message_id, agent, purpose)

    def refresh(self) -> None:
        """Bring the estimates of the calls that are under way up to date."""
        for call in self._open:
            call.refresh()

    def unsaved(self, user_id: str | None = None) -> "UsageBatch":
        """Return what the store lacks, of one user or of all."""
        return UsageBatch(self, (a for a in self._unsaved if user_id in (None, a.user_id)))

    def take(self, account: "RunAccount", call: MeteredCall) -> int:
        """Note that an account has a new report of a call, and return the report's revision."""
        has_begun = call.is_open and call not in self._open
        (self._open.add if call.is_open else self._open.discard)(call)
        self._unsaved.add(account)
        self.on_work(has_begun)
        return next(self._revisions)

    def settle(self, account: "RunAccount") -> None:
        """Forget an account if the store has all of its reports."""
        if not account.reports:
            self._unsaved.discard(account)


class RunAccount:
    """Says whose a run's calls are, and keeps the latest unsaved report of each."""

    def __init__(
        self,
        ledger: Ledger,
        user_id: str,
        chat_id: str,
        message_id: str | None,
        agent: str,
        purpose: Purpose | None,
    ) -> None:
        self.user_id = user_id
        self.reports: dict[str, CallReport] = {}
        self._ledger = ledger
        self._chat_id = chat_id
        self._message_id = message_id
        self._agent = agent
        self._purpose: Purpose | None = purpose

    def report(self, call: MeteredCall) -> None:
        counts = {n: min(max(int(getattr(call.usage, n)), 0), _MOST_TOKENS) for n in COUNTS}
        record = ModelCall(
            id=call.id,
            user=self.user_id,
            chat_id=self._chat_id,
            message_id=self._message_id,
            agent=self._agent,
            model=str(call.model),
            purpose=self._purpose or call.purpose,
            estimated=call.usage.estimated,
            **counts,
        )
        self.reports[call.id] = CallReport(record, self._ledger.take(self, call))

    def unsaved(self) -> "UsageBatch":
        """Return what the store lacks of this run."""
        return UsageBatch(self._ledger, [self])


class UsageBatch:
    """Reports for one write. Those that are not confirmed are offered again."""

    def __init__(self, ledger: Ledger, accounts: Iterable[RunAccount]) -> None:
        self._ledger = ledger
        self._taken = [(a, report) for a in accounts for report in a.reports.values()]
        self.reports: Sequence[CallReport] = [report for _, report in self._taken]

    async def save(self, store: Store) -> None:
        """Store them in a write of their own, if there are any."""
        if self.reports:
            await store.checkpoint([], [], self.reports)
            self.confirm()

    def confirm(self) -> None:
        """Learn that the store has them."""
        for account, report in self._taken:
            if account.reports.get(report.call.id) is report:
                del account.reports[report.call.id]
                self._ledger.settle(account)
