"""Chooses what to try next when a server has rejected a request."""

import itertools
from collections.abc import Iterator, Sequence

import attrs

from .attachments import Attachment, Cause
from .memory import Fit, room_in
from .rejections import (
    FileRejected,
    ImagesRejected,
    PromptRejected,
    PromptTooLong,
    RequestTooLarge,
    TooManyFiles,
)

_MOST_TRIES = 60
_SHRINK = 0.75
"""The share of a rejected request that is tried when the server states no usable limit."""
_BYTES_PER_TOKEN = 4
_LARGEST_CORRECTION = 4
_NEW_SUSPECTS, _OLD_SUSPECTS, _COMBINED_SUSPECTS = 20, 8, 4

_Keys = frozenset[str]


@attrs.frozen
class Sent:
    """What a request held. `uploads` are its files, grouped by message and oldest first."""

    tokens: int
    overhead: int
    max_output_tokens: int | None
    uploads: Sequence[Sequence[Attachment]]

    @property
    def media(self) -> list[Attachment]:
        """The files that are not text, whose tokens only the server can count."""
        return [file for upload in self.uploads for file in upload if not file.is_text]


class Retries:
    """The tries of one request. `fit` is what the next one uses, and is kept only if it passes."""

    def __init__(self, known: Fit) -> None:
        self._known = self._fit = known
        self._suspects = _Keys()
        self._choices: Iterator[_Keys] | None = None
        self._tries = self._guesses = 0

    @property
    def fit(self) -> Fit:
        """What was known, with what the rejections suggest."""
        return self._fit.without(dict.fromkeys(self._suspects, "refused"))

    def advance(self, error: PromptRejected, sent: Sent) -> bool:
        """Change `fit` after this error. Return whether anything is left to try."""
        self._tries += 1
        media = sent.media
        size = sum(file.size for file in media)
        if isinstance(error, RequestTooLarge) and size > sent.tokens * _BYTES_PER_TOKEN:
            self._guesses += 1
            self._fit = attrs.evolve(self._fit, file_bytes=int(size * _SHRINK))
        elif isinstance(error, TooManyFiles) and media:
            self._fit = self._fit.without(_shed(media, "large"))
        elif isinstance(error, PromptTooLong):
            self._shorten(error.window, error.tokens, sent)
        elif isinstance(error, RequestTooLarge):
            self._shorten(None, None, sent)
        else:
            self._choices = self._choices or _suspects(error, sent.uploads)
            if (suspects := next(self._choices, None)) is None:
                return False
            self._suspects = suspects
        return self._tries < _MOST_TRIES

    def confirmed(self, fit: Fit, passed: Sent) -> Fit:
        """Return what to remember, now that a request under `fit` has passed."""
        if self._guesses < 2:
            return fit
        # The first guess was far off, so the last one may be too high as well.
        window, file_bytes = fit.window, fit.file_bytes
        if window and window != self._known.window:
            window = max(passed.tokens, (window + passed.overhead) // 2)
        if file_bytes and file_bytes != self._known.file_bytes:
            file_bytes = max(sum(file.size for file in passed.media), file_bytes // 2)
        return attrs.evolve(fit, window=window, file_bytes=file_bytes)

    def _shorten(self, stated: int | None, counted: int | None, sent: Sent) -> None:
        media = sent.media
        text = sent.tokens - sum(file.tokens for file in media)
        if media and (sent.tokens <= stated > text * 2 if stated else sent.tokens > text * 2):
            # The text does not explain it, so the files cost far more than their estimate.
            window = min(filter(None, (stated, self._known.window)), default=None)
            self._fit = attrs.evolve(self._fit, window=window).without(_shed(media, "room"))
            return
        window = stated
        if stated:
            counted = counted if counted and not media else max(stated, sent.tokens)
            window = int(stated * min(sent.tokens / counted, _LARGEST_CORRECTION))
            window = min(window, self._fit.window or window)
        taken = sent.tokens - sent.overhead
        if window is None or room_in(window, sent.overhead, sent.max_output_tokens) >= taken:
            self._guesses += 1
            window = sent.overhead + int(taken * _SHRINK)
        self._fit = attrs.evolve(self._fit, window=max(window, 1))


def _shed(media: Sequence[Attachment], cause: Cause) -> dict[str, Cause]:
    """Return the file that dwarfs the others if length is at fault, or else the older half."""
    largest = max(media, key=lambda file: file.size)
    dwarfs = cause == "room" and largest.size * 3 > sum(file.size for file in media) * 2
    return {file.key: cause for file in ([largest] if dwarfs else media[: len(media) // 2 or 1])}


def _suspects(error: PromptRejected, uploads: Sequence[Sequence[Attachment]]) -> Iterator[_Keys]:
    """Return the sets of files to leave out in turn. Servers do not say which file they reject."""
    if isinstance(error, FileRejected):
        uploads = [media for files in uploads if (media := [f for f in files if not f.is_text])]
    groups = (_Keys(file.key for file in group) for group in _groups(error, uploads))
    choices = list(dict.fromkeys(filter(None, groups)))
    # An error that names no file may be a passing one. Only its repeat puts the files in doubt.
    return iter([_Keys(), *choices] if choices and not isinstance(error, FileRejected) else choices)


def _groups(
    error: PromptRejected, uploads: Sequence[Sequence[Attachment]]
) -> Iterator[Sequence[Attachment]]:
    """Yield small groups before large ones. The newest upload is first, as the rest has passed."""
    every = [file for upload in reversed(uploads) for file in upload]
    media = [file for file in every if not file.is_text]
    newest = sorted(uploads[-1], key=lambda file: file.is_text) if uploads else []
    older = every[len(newest) :]
    if isinstance(error, ImagesRejected):
        yield [file for file in every if file.media_type.startswith("image/")]
        yield media
    yield from ([file] for file in newest[:_NEW_SUSPECTS])
    for size in range(2, len(newest)) if len(newest) <= _COMBINED_SUSPECTS else ():
        yield from itertools.combinations(newest, size)
    yield from _by_type(newest)
    yield newest
    yield from ([file] for file in older[:_OLD_SUSPECTS])
    yield from _by_type(every)
    yield from (older, media, every)


def _by_type(files: Sequence[Attachment]) -> list[list[Attachment]]:
    groups: dict[str, list[Attachment]] = {}
    for file in files:
        groups.setdefault(file.media_type, []).append(file)
    return sorted(groups.values(), key=len)[:_OLD_SUSPECTS]
