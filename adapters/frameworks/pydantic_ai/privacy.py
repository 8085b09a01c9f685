"""Keeps an output's secret and excluded fields from clients.

The model writes them like any other field. So where the output type has some, what the model wrote
is not streamed, and the output is shown once it is valid, as pydantic serializes it.
"""

from typing import Any

from ....core.protocol import codec
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.errors import JSONError
from .output import has_private_fields


class OutputPrivacy:
    """Says what one run must not stream, and what to show in its place."""

    def __init__(self, output_type: Any) -> None:
        choices = output_type if output_type.__class__ in (list, tuple) else [output_type]
        self.hides_calls = has_private_fields(output_type)
        """Whether the input of output tools is held back."""
        self.hides_text = self.hides_calls and str not in choices
        """Whether text is held back, since it may be the output as JSON."""
        self.validated: object = None
        """The output that the model last gave as text."""

    def as_input(self, output: object) -> JsonObject:
        """Return what to show as an output tool's input."""
        shown = _public(output)
        return shown if shown.__class__ is dict else {"response": shown}

    def as_text(self) -> str:
        """Return what to show in place of the text that was held back, if there was any."""
        if not self.hides_text or self.validated is None:
            return ""
        return public_text(self.validated)


def public_text(output: object) -> str:
    """Return an output as text or JSON, without its secret and excluded fields."""
    shown = _public(output)
    return shown if isinstance(shown, str) else codec.dumps(shown).decode()


def _public(output: object) -> Json:
    try:
        return codec.plain(output)
    except JSONError:
        return {}
