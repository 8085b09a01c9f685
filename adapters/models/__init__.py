"""Models."""

from .scripted import Call, Reasoning, ScriptedModel

__all__ = ["Call", "Reasoning", "ScriptedModel"]
