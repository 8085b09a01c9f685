"""Chooses how much smaller a request becomes, when a server has found it too large."""

from collections.abc import Sequence

import attrs

from .files import Attachment, Cause, older_half
from .memory import Fit, room_in
from .sent import Sent

_SHRINK = 0.75
"""The share of a rejected request that is tried when the server states no usable limit."""
_BYTES_PER_TOKEN = 4
_LARGEST_CORRECTION = 4


class Shrinker:
    """The limits that one request is tried with. `fit` starts as `known`, and only tightens it."""

    def __init__(self, known: Fit) -> None:
        self.fit: Fit = known
        self._known = known
        self._guesses = 0

    def fewer_bytes(self, sent: Sent) -> None:
        """Shrink the files or the text, whichever was most of the request."""
        if sent.media_bytes > sent.tokens * _BYTES_PER_TOKEN:
            self._guesses += 1
            self.fit = attrs.evolve(self.fit, file_bytes=int(sent.media_bytes * _SHRINK))
        else:
            self.fewer_tokens(sent)

    def fewer_files(self, sent: Sent) -> None:
        """Leave out the older half of the files."""
        self.fit = self.fit.without(_because("large", older_half(sent.media)))

    def fewer_tokens(
        self, sent: Sent, stated: int | None = None, counted: int | None = None
    ) -> None:
        """Shorten the prompt. The server may have `stated` its window and `counted` the prompt."""
        limit = stated or sent.tokens
        if sent.media and sent.tokens <= limit and sent.text_tokens * 2 < limit:
            # The text does not explain it, so the files cost far more than their estimate.
            self._make_room_for_files(sent, stated, counted)
            return
        if stated:
            counted = counted if counted and not sent.media else max(stated, sent.tokens)
            window = int(stated * min(sent.tokens / counted, _LARGEST_CORRECTION))
            window = max(min(window, self.fit.estimated_window or window), 1)
            if room_in(window, sent.overhead, sent.max_output_tokens) < sent.tokens - sent.overhead:
                self.fit = attrs.evolve(self.fit, estimated_window=window)
                return
        self._guesses += 1
        self.keep_share(sent, _SHRINK)

    def keep_share(self, sent: Sent, share: float) -> None:
        """Take the window to be this share of the messages that were sent."""
        window = sent.overhead + int((sent.tokens - sent.overhead) * share)
        self.fit = attrs.evolve(self.fit, estimated_window=max(window, 1))

    def confirmed(self, fit: Fit, passed: Sent) -> Fit:
        """Return the limits to remember, now that a request under `fit` has passed."""
        if self._guesses < 2:
            return fit
        # The first guess was far off, so the last one may be too high as well.
        window, file_bytes = fit.estimated_window, fit.file_bytes
        if window and window != self._known.estimated_window:
            window = max(passed.tokens, (window + passed.overhead) // 2)
        if file_bytes and file_bytes != self._known.file_bytes:
            file_bytes = max(passed.media_bytes, file_bytes // 2)
        return attrs.evolve(fit, estimated_window=window, file_bytes=file_bytes)

    def _make_room_for_files(self, sent: Sent, stated: int | None, counted: int | None) -> None:
        """Leave out earlier files, then earlier turns, and last this turn's files."""
        known = self._known
        window = min(filter(None, (stated, known.estimated_window)), default=None)
        fit = attrs.evolve(self.fit, estimated_window=window)
        if stated and counted and (too_long := _longer_than(stated, counted, sent)):
            self.fit = fit.without(_because("room", too_long))
        elif earlier := [file for file in sent.media if file.key not in sent.current]:
            self.fit = fit.without(_because("room", _costliest(earlier)))
        elif starts := sent.later_starts:
            self.fit = attrs.evolve(fit, start=starts[len(starts) // 2])
        else:
            # Leaving out the earlier turns did not help, so they come back.
            shed: dict[str, Cause] = {k: c for k, c in fit.left_out.items() if k in sent.current}
            fit = attrs.evolve(fit, start=known.start, left_out=known.left_out)
            self.fit = fit.without(shed | _because("room", _costliest(sent.media)))


def _longer_than(window: int, counted: int, sent: Sent) -> list[Attachment]:
    """Return the files that exceed the window alone, if their tokens go by their size."""
    per_byte = (counted - sent.text_tokens) / (sent.media_bytes or 1)
    return [file for file in sent.media if file.size * per_byte > window]


def _costliest(files: Sequence[Attachment]) -> Sequence[Attachment]:
    """Return the file that has over two thirds of the bytes, or else the older half."""
    total = sum(file.size for file in files)
    return [file for file in files if file.size * 3 > total * 2] or older_half(files)


def _because(cause: Cause, files: Sequence[Attachment]) -> dict[str, Cause]:
    return {file.key: cause for file in files}
