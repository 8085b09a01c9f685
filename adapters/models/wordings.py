"""Patterns for what servers say when they refuse a request."""

import re


class Wordings:
    """The ways in which servers say one thing, as regular expressions that ignore case.

    They are compiled at the first search, so that a process does not pay for them at its start.
    """

    def __init__(self, *patterns: str) -> None:
        self.pattern = "|".join(patterns)

    def search(self, text: str) -> re.Match[str] | None:
        """Return the first place where the text has one of them."""
        return re.search(self.pattern, text, re.IGNORECASE)
