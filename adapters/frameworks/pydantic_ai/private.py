"""Every use of pydantic-ai's private names. pyproject.toml bounds the versions that have them."""

from pydantic_ai._run_context import get_current_run_context


def current_model_name() -> str:
    """Return the model of the innermost run that is under way, which may be one inside a tool."""
    ctx = get_current_run_context()
    return ctx.model.model_name if ctx else ""


def has_output_validators(agent: object) -> bool:
    """Return whether an agent has output validators, and so refuses a run's own `output_type`."""
    return bool(getattr(getattr(agent, "wrapped", agent), "_output_validators", None))
