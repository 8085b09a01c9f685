"""The measurements of a request, from which the next try is chosen if a server rejects it."""

from collections.abc import Sequence

import attrs

from .files import Attachment


@attrs.frozen(kw_only=True)
class Sent:
    """One request. Tokens are estimated, and `tokens` includes `overhead`."""

    tokens: int
    overhead: int
    max_output_tokens: int | None
    files: Sequence[Attachment]
    """The files that went in, oldest first."""
    current: frozenset[str]
    """The keys of this turn's files, whether they went in or not."""
    later_starts: Sequence[str]
    """The keys of the messages at which a prompt with fewer earlier turns could start."""

    @property
    def media(self) -> list[Attachment]:
        """The files that are not text, whose tokens only the server can count."""
        return [file for file in self.files if not file.is_text]

    @property
    def media_bytes(self) -> int:
        """The size of `media`."""
        return sum(file.size for file in self.media)

    @property
    def text_tokens(self) -> int:
        """The tokens of everything but `media`."""
        return self.tokens - sum(file.tokens for file in self.media)
