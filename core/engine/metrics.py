"""OpenTelemetry metrics, named by the GenAI conventions where those have a name.

Until the app has loaded OpenTelemetry's SDK, nothing is imported and recording returns at once.
No attribute holds anything of a user's, and nothing is recorded for each token.
"""

import abc
import functools
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from ..protocol.chunks import Chunk, ReasoningStart, TextStart
from ..protocol.tool_chunks import ToolInputStart
from ..protocol.usage import Usage

_SDK = "opentelemetry.sdk.metrics"
_MOST_SERIES = 500
"""An app may take the names of models and tools from requests, so their number is limited."""
_OVERFLOW = {"otel.metric.overflow": True}
_UNTIMED = nullcontext()

_SLOW = [0.01 * 2**n for n in range(14)]
"""The conventions' buckets for a model call, from 10 ms to 82 s."""
_LONG = [*_SLOW, 300, 900, 3600]
_QUICK = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10]
_TOKEN_COUNTS = [4**n for n in range(14)]

_OPERATION, _PROVIDER = "gen_ai.operation.name", "gen_ai.provider.name"
_MODEL, _WORKFLOW, _ERROR = "gen_ai.request.model", "gen_ai.workflow.name", "error.type"


def is_on() -> bool:
    """Whether anything may be collecting metrics."""
    return _SDK in sys.modules


class Instrument(abc.ABC):
    """One metric. `keys` names its attributes, and `record` takes their values in that order."""

    def __init__(self, name: str, unit: str, description: str, keys: Sequence[str] = ()) -> None:
        self.keys = keys
        self._identity = name, unit, description
        self._series: dict[tuple[object, ...], Mapping[str, Any]] = {}

    def record(self, amount: float, *values: object) -> None:
        """Record an amount. An attribute that is `None` is left out. Never raises."""
        if _SDK in sys.modules:
            with suppress(Exception):
                self._record(amount, self._attributes(values))

    @functools.cached_property
    def _record(self) -> Callable[[float, Mapping[str, Any]], None]:
        from opentelemetry.metrics import get_meter

        return self._create(get_meter("manywire"))

    @abc.abstractmethod
    def _create(self, meter: Any) -> Any:
        """Create the instrument, and return its method that records."""

    def _attributes(self, values: tuple[object, ...]) -> Mapping[str, Any]:
        if values not in self._series and len(self._series) < _MOST_SERIES:
            pairs = zip(self.keys, values, strict=True)
            self._series[values] = {key: value for key, value in pairs if value is not None}
        return self._series.get(values, _OVERFLOW)


class Counter(Instrument):
    """A count that only rises."""

    def _create(self, meter: Any) -> Any:
        return meter.create_counter(*self._identity).add


class Level(Instrument):
    """A count that rises and falls. It is told the changes, so runtimes in one process add up."""

    def _create(self, meter: Any) -> Any:
        return meter.create_up_down_counter(*self._identity).add


class Histogram(Instrument):
    """Amounts in buckets."""

    def __init__(
        self, name: str, unit: str, description: str, buckets: Sequence[float], *keys: str
    ) -> None:
        super().__init__(name, unit, description, keys)
        self._buckets = buckets

    def timing(self, *values: object) -> AbstractContextManager[None]:
        """Record how long a block takes, however it ends."""
        return self._timing(values) if _SDK in sys.modules else _UNTIMED

    @contextmanager
    def _timing(self, values: tuple[object, ...]) -> Generator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.record(time.perf_counter() - began, *values)

    def _create(self, meter: Any) -> Any:
        buckets = {"explicit_bucket_boundaries_advisory": self._buckets}
        return meter.create_histogram(*self._identity, **buckets).record


LIVE_RUNS = Level("manywire.runs.live", "{run}", "Runs that are executing in this process.")
QUEUED_RUNS = Level("manywire.runs.queued", "{run}", "Runs in the whole store that wait to start.")
VIEWERS = Level("manywire.viewers", "{viewer}", "Streams that follow a run from this process.")
MEMBERS = Level("manywire.members", "{member}", "Connections that have joined a chat's room.")
HANDOVERS = Counter(
    "manywire.handovers", "{run}", "Runs taken over from another process.", ["manywire.result"]
)
REFUSALS = Counter("manywire.refusals", "{request}", "Requests that were turned down.", [_ERROR])
STORE_TIME = Histogram(
    "manywire.store.duration",
    "s",
    "A transaction of the store, with its wait for a connection.",
    _QUICK,
    "manywire.store.operation",
)
LOOP_LAG = Histogram("manywire.event_loop.lag", "s", "How late a timer fired.", _QUICK)
FIRST_TOKEN = Histogram(
    "manywire.run.time_to_first_token", "s", "From a run's start to its output.", _SLOW, _WORKFLOW
)
FIRST_CHUNK = Histogram(
    "gen_ai.client.operation.time_to_first_chunk",
    "s",
    "From a request to the model to its first output.",
    _SLOW,
    *(_OPERATION, _PROVIDER, _MODEL),
)
_TOKENS = Histogram(
    "gen_ai.client.token.usage",
    "{token}",
    "The tokens of a model call.",
    _TOKEN_COUNTS,
    *(_OPERATION, _MODEL, "gen_ai.token.type"),
)
_SPANS = {
    "invoke_workflow": Histogram(
        "gen_ai.invoke_workflow.duration",
        "s",
        "A run, in this process.",
        _LONG,
        *(_WORKFLOW, "manywire.outcome", _ERROR),
    ),
    "invoke_agent": Histogram(
        "gen_ai.invoke_agent.duration", "s", "An agent's work.", _LONG, "gen_ai.agent.name", _ERROR
    ),
    "chat": Histogram(
        "gen_ai.client.operation.duration",
        "s",
        "A model call, with its retries.",
        _SLOW,
        *(_OPERATION, _PROVIDER, _MODEL, _ERROR),
    ),
    "execute_tool": Histogram(
        "gen_ai.execute_tool.duration", "s", "A tool call.", _LONG, "gen_ai.tool.name", _ERROR
    ),
}


def record_span(operation: str, seconds: float, attributes: Mapping[str, object]) -> None:
    """Record a span's length, under those of its attributes that have few values."""
    histogram = _SPANS[operation]
    histogram.record(seconds, *map(attributes.get, histogram.keys))


def record_tokens(model: str, usage: Usage) -> None:
    """Record the tokens of a model call that has ended."""
    if is_on() and usage.total_tokens:
        _TOKENS.record(usage.input_tokens, "chat", model, "input")
        _TOKENS.record(usage.output_tokens, "chat", model, "output")


class FirstToken:
    """Times a run up to its first text, reasoning or tool call. It need not see the deltas."""

    def __init__(self, name: str, *, is_resumed: bool = False) -> None:
        self._name = name
        self._began = None if is_resumed or not is_on() else time.perf_counter()

    def see(self, chunk: Chunk) -> None:
        """Learn of a chunk that the run has written."""
        if self._began and isinstance(chunk, TextStart | ReasoningStart | ToolInputStart):
            FIRST_TOKEN.record(time.perf_counter() - self._began, self._name)
            self._began = None
