"""A pydantic-ai agent as a handler."""
