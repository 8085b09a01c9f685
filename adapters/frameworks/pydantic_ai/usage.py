"""Counts a run's tokens step by step, so that a crash loses none of a finished step."""

from copy import copy

from pydantic_ai import RunUsage

from ....core.agents.stage_context import StageContext
from ....core.protocol.usage import Usage


class UsageMeter:
    """Give the run `counter`. It is a copy of the app's total, which other runs may add to."""

    def __init__(self, ctx: StageContext, app_total: RunUsage, earlier: Usage) -> None:
        self.counter = copy(app_total)
        self.total = earlier
        """What the stage has used, in all its passes."""
        self.model: str | None = None
        self._ctx = ctx
        self._app_total = app_total
        self._counted = copy(app_total)

    def count(self) -> None:
        """Add what was used since the last time to the message and to the app's total."""
        used, self._counted = self.counter - self._counted, copy(self.counter)
        self._app_total.incr(used)
        self.total += (usage := Usage(used.input_tokens, used.output_tokens))
        self._ctx.add_usage(usage, self.model)
        self._ctx.remember({"usage": self.total})
