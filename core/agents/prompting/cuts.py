"""Chooses what to leave out of a prompt that is too long. These functions are pure.

The order is: files and large tool results of earlier turns, the oldest whole turns, the same two
within the current turn, and last the middle of what remains. A cut goes well below the limit, so
that the requests after it begin alike and a provider's prompt cache keeps working.
"""

import bisect
from collections import Counter
from collections.abc import Container, Mapping, Sequence

import attrs

from ...protocol.messages import Message
from .files import Attachment, Cause

KEPT_SHARE = 0.6
"""How much of the room is still taken after a cut."""
STAND_IN_TOKENS = 40
_LARGE_RESULT = 150
_SHORTEST_TEXT = 32


def is_large_result(tokens: int) -> bool:
    """Return whether a tool's result of this length is left out of a trimmed message."""
    return tokens > _LARGE_RESULT


@attrs.frozen
class Entry:
    """A message of the prompt, at `index`, with the estimated tokens of what it holds."""

    index: int
    role: str
    fixed: int
    """What cannot be shortened: reasoning, the inputs of calls, and the message's frame."""
    texts: Sequence[int]
    results: Sequence[int]
    documents: Sequence[int] = ()
    """The tokens of each text file."""
    media: Sequence[int] = ()
    longest: int = attrs.field(init=False)
    """Its longest text or file."""
    costs: tuple[int, int] = attrs.field(init=False)
    """Its tokens when it is whole and when it is trimmed, if nothing is shortened."""

    def __attrs_post_init__(self) -> None:
        lengths = (*self.texts, *self.results, *self.documents, *self.media)
        object.__setattr__(self, "longest", max(lengths, default=0))
        object.__setattr__(self, "costs", (self.fixed + sum(lengths), NO_CUT.add_up(self, True)))

    @property
    def can_be_trimmed(self) -> bool:
        """Whether it has files or large tool results."""
        return bool(self.documents or self.media) or any(map(is_large_result, self.results))


@attrs.frozen
class Cut:
    """What is left out of a prompt, by the positions of its messages.

    `turn` is the position of the message that is being answered. Messages before `start` are
    dropped, and those before `trimmed` lose their files and large results. No single text may have
    more than `longest` tokens: one that does is shortened to `shortened`.
    """

    turn: int
    start: int = 0
    trimmed: int = 0
    longest: float = float("inf")
    shortened: int = 0

    def is_pinned(self, index: int, role: str) -> bool:
        """Return whether the message stays whatever the cut is."""
        return role == "system" or (role == "user" and index >= self.turn)

    def kept(self, messages: Sequence[Message]) -> list[int]:
        """Return the positions of the messages that are not dropped."""
        before = [i for i in range(self.start) if messages[i].role == "system"]
        before += [i for i in range(self.turn, self.start) if messages[i].role == "user"]
        if self.start < self.turn and messages[self.start].role == "assistant":
            # The cut lies within an earlier answer, which keeps its question.
            asked = [i for i in range(self.start) if messages[i].role == "user"]
            before += asked[-1:]
        return [*sorted(before), *range(self.start, len(messages))]

    def trims(self, index: int, role: str) -> bool:
        """Return whether the message loses its files and large results."""
        return index < self.trimmed and not self.is_pinned(index, role)

    def keeps_whole(self, tokens: int) -> bool:
        """Return whether a text of this length is not shortened, or such a file not left out."""
        return tokens <= self.longest

    def cost(self, entry: Entry) -> int:
        """Return the tokens of a message under this cut, if it is not dropped."""
        is_trimmed = self.trims(entry.index, entry.role)
        if entry.longest <= self.longest and self.longest >= STAND_IN_TOKENS:
            return entry.costs[is_trimmed]
        return self.add_up(entry, is_trimmed)

    def add_up(self, entry: Entry, is_trimmed: bool) -> int:
        """Work out `cost` from each of a message's texts and files."""
        texts = [*entry.texts, *entry.results, *entry.documents]
        media = [n if self.keeps_whole(n) else STAND_IN_TOKENS for n in entry.media]
        if is_trimmed:
            results = (STAND_IN_TOKENS if is_large_result(n) else n for n in entry.results)
            texts = [*entry.texts, *results]
            media = [STAND_IN_TOKENS] * (len(entry.documents) + len(entry.media))
        shown = sum(n if self.keeps_whole(n) else self.shortened for n in texts)
        return entry.fixed + shown + sum(media)


NO_CUT = Cut(turn=0)


@attrs.frozen
class Keys:
    """Names each message of a prompt by a key that stays the same in later turns.

    The steps of an answer share its id, so a key is the id and the step's number.
    """

    _ids: list[str]

    def at(self, index: int) -> str:
        """Return the key of the message at this position."""
        return f"{self._ids[index]}:{self._ids[:index].count(self._ids[index])}"

    def at_each(self, positions: Sequence[int]) -> list[str]:
        """Return the keys of many messages, in one pass."""
        seen, keys = Counter[str](), list[str]()
        for message_id in self._ids:
            keys.append(f"{message_id}:{seen[message_id]}")
            seen[message_id] += 1
        return [keys[index] for index in positions]

    def find(self, key: str | None) -> int | None:
        """Return the position of the message that has this key, if one has."""
        if key is None:
            return None
        message_id, _, number = key.rpartition(":")
        index = -1
        try:
            for _ in range(int(number) + 1):
                index = self._ids.index(message_id, index + 1)
        except ValueError:
            return None
        return index


def cut_to_fit(entries: Sequence[Entry], cut: Cut, room: int) -> Cut:
    """Return a cut that goes at least as far as `cut`, and under which `entries` fit in `room`."""
    cut = attrs.evolve(cut, longest=room, shortened=int(room * KEPT_SHARE))
    last = entries[-1].index if entries else 0
    for end, stops_at in ((cut.turn, "user"), (last, "assistant")):
        if sum(map(cut.cost, entries)) <= room:
            return cut
        start, cut = cut.start, _cut_before(end, stops_at, entries, cut, room)
        if cut.start > start:
            entries = [e for e in entries if e.index >= cut.start or cut.is_pinned(e.index, e.role)]
    return _shorten_all(entries, cut, room)


def shed_files(
    files: Sequence[Attachment], current: Container[str], limit: int
) -> Mapping[str, Cause]:
    """Return the files to leave out, oldest first, for the rest to hold at most `limit` bytes.

    The files whose keys are in `current` belong to this turn, and go only if they must.
    """
    shed: dict[str, Cause] = {file.key: "large" for file in files if file.size > limit}
    total = sum(file.size for file in files if file.key not in shed)
    if total > limit:
        for file in files:
            if total <= limit * (1 if file.key in current else KEPT_SHARE):
                break
            if file.key not in shed:
                shed[file.key] = "large"
                total -= file.size
    return shed


def _cut_before(end: int, stops_at: str, entries: Sequence[Entry], cut: Cut, room: int) -> Cut:
    """Trim, and then drop, the messages before `end`. What follows begins with role `stops_at`."""
    older = [e for e in entries if e.index < end and not cut.is_pinned(e.index, e.role)]
    total = sum(map(cut.cost, older))
    target = (room - (sum(map(cut.cost, entries)) - total)) * KEPT_SHARE
    for entry in older:
        if total > target and entry.index >= cut.trimmed and entry.can_be_trimmed:
            total -= cut.cost(entry)
            cut = attrs.evolve(cut, trimmed=entry.index + 1)
            total += cut.cost(entry)
    if not older or total <= target:
        return cut
    for entry in older:
        if total <= target and entry.role == stops_at:
            return attrs.evolve(cut, start=entry.index)
        total -= cut.cost(entry)
    return attrs.evolve(cut, start=end)


def _shorten_all(entries: Sequence[Entry], cut: Cut, room: int) -> Cut:
    """Return the cut with the highest limit on single texts under which the entries fit."""
    if sum(map(cut.cost, entries)) <= room:
        return cut

    def limited(tokens: int) -> Cut:
        return attrs.evolve(cut, longest=tokens, shortened=tokens)

    limits = range(_SHORTEST_TEXT, room + 1)
    fitting = bisect.bisect(limits, room, key=lambda n: sum(map(limited(n).cost, entries)))
    return limited(_SHORTEST_TEXT + max(fitting - 1, 0))
