"""What a chat has learned about one model's limits.

It is stored in an answer's notes, so each version of the chat has its own.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import attrs

from ...protocol import codec, notes
from ...protocol.codec import Json
from ...protocol.errors import UsageError
from ..stage_context import StageContext
from .files import Cause

_LONGEST_ANSWER = 8192
_LEAST_ROOM = 128


@attrs.frozen(kw_only=True)
class Fit:
    """How to make this chat's prompts pass.

    `start` and `trimmed_to` are keys of prompt messages, as `Keys` gives them.
    """

    configured_window: int | None = None
    """What the app had set, in the model's own tokens. If that changes, the rest is void."""
    estimated_window: int | None = None
    """The window in the tokens of `count_tokens`. It is the configured one until a rejection."""
    file_bytes: int | None = None
    """How much the files of one request may hold, if a server has refused more."""
    left_out: Mapping[str, Cause] = attrs.field(factory=dict[str, Cause])
    """The files that are no longer sent, by their keys."""
    start: str | None = None
    """The first message after those that were dropped."""
    trimmed_to: str | None = None
    """The last message whose files and large tool results are left out."""
    is_in_doubt: bool = False
    """Whether the last request passed after a change that was not kept, as it may not have helped.

    If the next one is rejected too, the change that makes it pass is kept.
    """
    overhead: int = 0
    """The tokens of a framework's instructions and tools, which are known only once it has run."""
    served_by: Sequence[str] = attrs.field(default=(), converter=tuple[str, ...])
    """The names of the models that a graph calls, which are known only once it has run."""

    @classmethod
    def recall(cls, ctx: StageContext, model: str, configured_window: int | None) -> "Fit":
        """Return the latest that this answer or an earlier one has noted of the model."""
        fresh = nothing_learned(configured_window)
        if (noted := next(notes_under(ctx, notes.fit(model)), None)) is None:
            return fresh
        if (found := cls(**noted)).configured_window == configured_window:
            return found
        refused: dict[str, Cause] = {k: c for k, c in found.left_out.items() if c == "refused"}
        return attrs.evolve(fresh, left_out=refused, served_by=found.served_by)

    def store(self, ctx: StageContext, model: str) -> None:
        """Store this in the answer's notes."""
        ctx.source.draft.note(notes.fit(model), codec.plain(attrs.asdict(self)))

    def without(self, keys: Mapping[str, Cause]) -> Self:
        """Return a copy that leaves these files out too."""
        return attrs.evolve(self, left_out={**self.left_out, **keys}) if keys else self


@functools.lru_cache
def nothing_learned(configured_window: int | None) -> Fit:
    """Return the fit that a chat starts with."""
    return Fit(configured_window=configured_window, estimated_window=configured_window)


def check_window(context_window: object) -> None:
    """Raise `UsageError` unless this is a number of tokens or `None`."""
    if context_window is not None and (type(context_window) is not int or context_window < 1):
        raise UsageError(f"context_window is a number of tokens, not {context_window!r}.")


def room_in(window: int, overhead: int, max_output_tokens: int | None) -> int:
    """Return the tokens that messages may take, beside the overhead and the answer."""
    free = window - overhead
    answer = min(max_output_tokens, free // 2) if max_output_tokens else free // 4
    return max(free - min(answer, max_output_tokens or _LONGEST_ANSWER), _LEAST_ROOM)


def notes_under(ctx: StageContext, key: str) -> Iterator[Json]:
    """Yield the notes with this key, from this answer's back to the chat's first."""
    if key in (own := ctx.source.draft.notes):
        yield own[key]
    chat, memo = ctx.history
    found = memo.collect(
        (notes_under, key), chat, lambda m: [m.notes[key]] if key in m.notes else ()
    )
    yield from reversed(found)
