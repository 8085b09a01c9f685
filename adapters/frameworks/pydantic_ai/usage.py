"""Counts a run's model calls.

The counts come from the run's `RunUsage`, which alone has those of rejected attempts, compactions
and the agents that a tool passes it to. An agent that keeps its own is counted beside it.
"""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

from pydantic_ai import RequestUsage, RunContext, RunUsage
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestContext

from ....core.agents.stage_context import StageContext
from ....core.engine.meter import MeteredCall
from ....core.protocol.usage import Usage
from ...models.pydantic_ai_usage import read_usage
from ..prompts import HostedPrompt
from ..threads import LoopCaller
from .fitting import overhead_of
from .private import current_model_name, usage_listener


class _Counter(RunUsage):
    """A `RunUsage` that reports each addition. A copy of it reports nothing."""

    # pydantic-ai takes whatever is in `__dict__` for a count.
    __slots__ = ("on_added",)
    on_added: Callable[[RunUsage | RequestUsage], None]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def incr(self, incr_usage: RunUsage | RequestUsage) -> None:
        super().incr(incr_usage)
        if hasattr(self, "on_added"):
            self.on_added(incr_usage)


class UsageMeter(AbstractCapability[Any]):
    """Pass `counter` as the run's `usage`. It starts at the app's total, which runs may share."""

    def __init__(
        self,
        ctx: StageContext,
        app_total: RunUsage,
        earlier: Usage,
        prompt: HostedPrompt,
        count_output: Callable[[], int],
    ) -> None:
        self.counter = _Counter()
        self.counter.incr(app_total)
        self.counter.on_added = self._on_added
        self.total = earlier
        """What the stage has used, in all its passes."""
        self._ctx = ctx
        self._prompt = prompt
        self._count_output = count_output
        self._app_total = app_total
        self._counted = copy(self.counter)
        self._on_loop = LoopCaller()
        self._call: MeteredCall | None = None
        self._separate: dict[int, RunUsage] = {}
        """The totals of the agents that were not passed `counter`, by identity."""
        self._is_counting = False

    @contextmanager
    def counting(self) -> Generator[None]:
        """Count every agent that runs within the block, and settle at its end."""
        token = usage_listener.set(self._on_recorded)
        self._is_counting = True
        try:
            yield
        finally:
            self._is_counting = False
            usage_listener.reset(token)
            self.settle()

    def get_ordering(self) -> CapabilityOrdering:
        # The innermost capability is the last to see a request, and the first to see its result.
        return CapabilityOrdering(position="innermost")

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self.settle()
        estimate = self._prompt.estimate() + overhead_of(request_context)
        model = request_context.model.model_name
        self._call = self._ctx.begin_model_call(model, estimate, self._count_output)
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        if call := self._call:
            call.model = response.model_name or call.model
            call.finish(used := self._take())
            self._add(used)
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        self.settle()
        raise error

    async def wrap_node_run(self, ctx: RunContext[Any], *, node: Any, handler: Any) -> Any:
        try:
            return await handler(node)
        except Exception:
            raise
        except BaseException:
            if call := self._call:
                call.cut(self._take())
                self._call = None
            raise
        finally:
            self.settle()

    def settle(self) -> None:
        """End a call that gave no response, and count what is still uncounted."""
        if call := self._call:
            call.fail(used := self._take())
            self._add(used)
        self._count_other("")

    def _on_added(self, added: RunUsage | RequestUsage) -> None:
        if id(added) in self._separate:
            # A tool has added such an agent's total to the run's. Its calls are on record already.
            self._counted.incr(added)
            self._app_total.incr(added)
        else:
            self._on_loop(partial(self._count_other, current_model_name()))

    def _on_recorded(self, total: RunUsage, added: RunUsage | RequestUsage) -> None:
        # A task that a tool leaves behind keeps this listener, and may go on to work for others.
        if self._is_counting and not hasattr(total, "on_added"):
            self._separate[id(total)] = total
            self._on_loop(partial(self._count_separate, read_usage(added), current_model_name()))

    def _count_separate(self, used: Usage, model: str) -> None:
        self._ctx.add_usage(used, model)
        self.total += used
        if self._is_counting:
            self._ctx.remember({"usage": self.total})

    def _count_other(self, model: str) -> None:
        """Count what was added between the run's own calls, as by an agent that a tool runs."""
        if not self._call and (used := self._take()).total_tokens:
            self._ctx.add_usage(used, model)
            self._add(used)

    def _take(self) -> Usage:
        used, self._counted = self.counter - self._counted, copy(self.counter)
        self._app_total.incr(used)
        return read_usage(used)

    def _add(self, usage: Usage) -> None:
        self._call = None
        self.total += usage
        self._ctx.remember({"usage": self.total})
