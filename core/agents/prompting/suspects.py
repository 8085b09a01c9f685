"""Finds the files that a server refuses. Servers do not say which they are.

An agent can probe: it sends a request only to see whether it passes, so it bisects. A framework
acts on the first request that passes, so it has to guess, and tries small sets of files first.
"""

import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence

from .files import Attachment, older_half
from .rejections import FileRejected, ImagesRejected, PromptRejected
from .sent import Sent

PassesWith = Callable[[Sequence[Attachment]], Awaitable[bool]]
"""Returns whether the rejected prompt passes if it has only these of its files."""

_MOST_PROBES = 40
_SMALL_GUESSES = 20


class Suspects:
    """The search of one request. `keys` names the files that the next try leaves out."""

    def __init__(self) -> None:
        self.keys: frozenset[str] = frozenset()
        self._probes = 0
        self._guesses: Iterator[frozenset[str]] | None = None

    async def advance(self, error: PromptRejected, sent: Sent, passes: PassesWith | None) -> bool:
        """Change `keys` after this error. Return false if the files do not explain it."""
        is_about_files = isinstance(error, FileRejected)
        files = sent.media if is_about_files else sent.files
        if isinstance(error, ImagesRejected):
            images = [file for file in files if file.media_type.startswith("image/")]
            self.keys |= _keys(images or files)
            return bool(files)
        if passes is None:
            self._guesses = self._guesses or _guesses(files, sent.current)
            self.keys = next(self._guesses, frozenset[str]())
        elif files and (is_about_files or await passes([])):
            self.keys |= _keys(await self._bisect(files, passes))
        else:
            self.keys = frozenset[str]()
        return bool(self.keys)

    async def _bisect(
        self, files: Sequence[Attachment], passes: PassesWith
    ) -> Sequence[Attachment]:
        """Return one refused file of these. Once the probes are used up, return the older half."""
        if self._probes >= _MOST_PROBES:
            return older_half(files)
        while half := len(files) // 2:
            self._probes += 1
            files = files[:half] if await passes(files[half:]) else files[half:]
        return files


def _guesses(files: Sequence[Attachment], current: frozenset[str]) -> Iterator[frozenset[str]]:
    """Return sets of this turn's files, then sets of the earlier ones, and last all of them."""
    new = [file for file in files if file.key in current]
    old = [file for file in files if file.key not in current]
    groups = (*_growing_sets(new), *_growing_sets(old), files)
    return iter(dict.fromkeys(_keys(group) for group in groups if group))


def _growing_sets(files: Sequence[Attachment]) -> Iterator[Sequence[Attachment]]:
    """Yield the smallest sets of these files, and then ever more of the oldest."""
    likeliest = sorted(files, key=lambda file: not file.is_text)[::-1]
    sets = (s for size in range(len(files)) for s in itertools.combinations(likeliest, size + 1))
    yield from itertools.islice(sets, _SMALL_GUESSES)
    kept = len(files)
    while kept:
        kept //= 2
        yield files[: len(files) - kept]


def _keys(files: Sequence[Attachment]) -> frozenset[str]:
    return frozenset(file.key for file in files)
