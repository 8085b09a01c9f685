"""Every use of pydantic-ai's private names. pyproject.toml bounds the versions that have them."""

# pyright: reportPrivateUsage=false

from collections.abc import Callable
from contextvars import ContextVar

from pydantic_ai import RequestUsage, RunUsage, _usage_attribution
from pydantic_ai._run_context import get_current_run_context

UsageListener = Callable[[RunUsage, RunUsage | RequestUsage], None]

usage_listener = ContextVar[UsageListener | None]("usage_listener", default=None)
"""Gets a run's total and each addition to it, for every run that starts in this context."""

_record_usage = _usage_attribution.record_usage


def _record_and_tell(usage: RunUsage, recorded: RunUsage | RequestUsage) -> None:
    _record_usage(usage, recorded)
    if listener := usage_listener.get():
        listener(usage, recorded)


# An agent that a tool runs inherits none of its caller's hooks, so only this sees its calls.
_usage_attribution.record_usage = _record_and_tell


def current_model_name() -> str:
    """Return the model of the innermost run that is under way, which may be one inside a tool."""
    ctx = get_current_run_context()
    return ctx.model.model_name if ctx else ""


def has_output_validators(agent: object) -> bool:
    """Return whether an agent has output validators, and so refuses a run's own `output_type`."""
    return bool(getattr(getattr(agent, "wrapped", agent), "_output_validators", None))
