"""Chooses what to try next when a server has rejected a request, and what to remember of it."""

from collections.abc import Awaitable, Callable

import attrs

from .memory import Fit
from .rejections import FileRejected, PromptRejected, PromptTooLong, RequestTooLarge, TooManyFiles
from .sent import Sent
from .shrinking import Shrinker
from .suspects import PassesWith, Suspects

_MOST_TRIES = 60
_LONG_PROMPT = 16_000
"""In tokens. The length of a shorter prompt is suspected only if the server names it."""
_LAST_RESORT_SHARE = 0.25


@attrs.frozen
class Probes:
    """Requests whose answers are thrown away. Each returns whether the server took it."""

    passes_greeting: Callable[[], Awaitable[bool]]
    passes_with: PassesWith


class Retries:
    """The tries of one request. `fit` is what the next one uses, and is kept only if it passes."""

    def __init__(self, known: Fit) -> None:
        self._known = known
        self._shrinker = Shrinker(known)
        self._suspects = Suspects()
        self._tries = 0
        self._has_repeated = False
        self._server_is_up = False
        """Whether the server took a greeting between two rejections of the same prompt."""
        self._may_be_coincidence = False
        """Whether the latest try could pass only because an outage has ended."""

    @property
    def fit(self) -> Fit:
        """What was known, with what the rejections suggest."""
        return self._shrinker.fit.without(dict.fromkeys(self._suspects.keys, "refused"))

    async def advance(self, error: PromptRejected, sent: Sent, probes: Probes | None) -> bool:
        """Change `fit` after this error. Return whether anything is left to try."""
        self._tries += 1
        if self._tries >= _MOST_TRIES:
            return False
        if isinstance(error, PromptTooLong):
            self._shrinker.fewer_tokens(sent, error.window, error.tokens)
        elif isinstance(error, RequestTooLarge):
            self._shrinker.fewer_bytes(sent)
        elif isinstance(error, TooManyFiles) and sent.media:
            self._shrinker.fewer_files(sent)
        elif isinstance(error, FileRejected):
            return await self._suspects.advance(error, sent, probes and probes.passes_with)
        else:
            return await self._after_unexplained(error, sent, probes)
        return True

    def confirmed(self, fit: Fit, passed: Sent) -> Fit:
        """Return what to remember, now that a request under `fit` has passed."""
        if self._may_be_coincidence and not self._known.is_in_doubt:
            return attrs.evolve(self._known, is_in_doubt=True)
        return self._shrinker.confirmed(fit, passed)

    async def _after_unexplained(
        self, error: PromptRejected, sent: Sent, probes: Probes | None
    ) -> bool:
        """Try the same request again, then fewer files, and last a much shorter prompt."""
        is_long = sent.tokens - sent.overhead > _LONG_PROMPT
        if not self._has_repeated:
            if not (sent.files or is_long):
                return False
            self._has_repeated = True
            self._server_is_up = probes is not None and await probes.passes_greeting()
            return True
        if probes and not self._server_is_up:
            return False
        if await self._suspects.advance(error, sent, probes and probes.passes_with):
            # A file of an earlier turn has passed before, which speaks against its being the cause.
            self._may_be_coincidence = not (probes or self._suspects.keys <= sent.current)
            return True
        self._may_be_coincidence = not probes
        rejected = self._shrinker.fit
        self._shrinker.keep_share(sent, _LAST_RESORT_SHARE)
        return is_long and self._shrinker.fit != rejected
