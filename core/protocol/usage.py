"""Token counts, and the record of a model call."""

import datetime
from typing import Any, Literal, Self

import attrs

from .ordered_ids import time_of

Purpose = Literal["answer", "summary", "title", "probe"]

_DETAILS = {
    "cached_tokens": ("cachedInputTokens", "gen_ai.usage.cache_read.input_tokens"),
    "cache_write_tokens": ("cacheWriteInputTokens", "gen_ai.usage.cache_creation.input_tokens"),
    "reasoning_tokens": ("reasoningTokens", "gen_ai.usage.reasoning.output_tokens"),
}
"""The counts that are left out when they are zero, with their names in metadata and in spans."""
COUNTS = ("input_tokens", "output_tokens", *_DETAILS)


@attrs.frozen
class Usage:
    """The tokens of one model call, or the sum of several. Unreported counts are zero."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = attrs.field(default=0, kw_only=True)
    """The part of the input that was read from the provider's cache."""
    cache_write_tokens: int = attrs.field(default=0, kw_only=True)
    """The part of the input that was written to that cache, where this has a price of its own."""
    reasoning_tokens: int = attrs.field(default=0, kw_only=True)
    """The part of the output that was reasoning."""
    estimated: bool = attrs.field(default=False, kw_only=True)
    """Whether any count is an estimate, because a call was cut or its provider gave none."""

    def __add__(self, other: "Usage") -> "Usage":
        counts = {name: getattr(self, name) + getattr(other, name) for name in COUNTS}
        return Usage(**counts, estimated=self.estimated or other.estimated)

    def __sub__(self, other: "Usage") -> "Usage":
        counts = {name: getattr(self, name) - getattr(other, name) for name in COUNTS}
        return Usage(**counts, estimated=self.estimated)

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def to_wire(self) -> dict[str, Any]:
        """Return the form that message metadata holds."""
        return {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "totalTokens": self.total_tokens,
            **{key: n for name, (key, _) in _DETAILS.items() if (n := getattr(self, name))},
        }

    def to_attributes(self) -> dict[str, Any]:
        """Return the form that a span holds."""
        return {
            "gen_ai.usage.input_tokens": self.input_tokens,
            "gen_ai.usage.output_tokens": self.output_tokens,
            **{key: n for name, (_, key) in _DETAILS.items() if (n := getattr(self, name))},
        }

    @classmethod
    def from_wire(cls, wire: Any) -> Self:
        """Read that form. Anything else, such as an app's own `usage`, gives zeros."""
        match wire:
            case {"inputTokens": int(read), "outputTokens": int(written)}:
                found = {name: wire.get(key) for name, (key, _) in _DETAILS.items()}
                details = {name: n for name, n in found.items() if isinstance(n, int)}
                return cls(read, written, estimated=False, **details)
            case _:
                return cls()


@attrs.frozen(kw_only=True)
class ModelCall(Usage):
    """One call of a model, as the usage record has it."""

    id: str
    """A key for your billing system. It stays the same when counts replace an estimate."""
    user: str
    """The id of the user whose request the run answered."""
    chat_id: str
    message_id: str | None
    """The answer that it served, if it served a stored one."""
    agent: str
    """The name under which the runtime serves the run's handler."""
    model: str
    purpose: Purpose

    @property
    def started_at(self) -> datetime.datetime:
        """When the call began."""
        return time_of(self.id)
