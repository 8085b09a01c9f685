"""Token counts."""

from typing import Self

import attrs

from ..protocol.codec import Json, JsonObject


@attrs.frozen
class Usage:
    """The tokens of one model call, or the sum of several. Unreported counts are zero."""

    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return self + Usage(-other.input_tokens, -other.output_tokens)

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def to_wire(self) -> JsonObject:
        """Return the form that message metadata holds."""
        return {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "totalTokens": self.total_tokens,
        }

    def to_attributes(self) -> JsonObject:
        """Return the form that a span holds."""
        return {
            "gen_ai.usage.input_tokens": self.input_tokens,
            "gen_ai.usage.output_tokens": self.output_tokens,
        }

    @classmethod
    def from_wire(cls, wire: Json) -> Self:
        """Read that form. Anything else, such as an app's own `usage`, gives zeros."""
        match wire:
            case {"inputTokens": int(read), "outputTokens": int(written)}:
                return cls(read, written)
            case _:
                return cls()
