"""Every use of pydantic-ai's private names. pyproject.toml bounds the versions that have them."""


def has_output_validators(agent: object) -> bool:
    """Return whether an agent has output validators, and so refuses a run's own `output_type`."""
    return bool(getattr(getattr(agent, "wrapped", agent), "_output_validators", None))
