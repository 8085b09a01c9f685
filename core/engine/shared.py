"""Lets an app read and change messages that later steps and turns will use too.

A message is frozen, but its metadata, its notes and a call's input and output are plain JSON. So
the app is given a copy of each message that it reads, and the engine reads the originals.
"""

import functools
import operator
from collections import UserList
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

import attrs

from ..protocol.messages import Approval, Message
from ..protocol.records import Record
from .memo import Memo

_MUTABLE = frozenset({dict, list, Approval})


class SharedMessages(UserList[Message]):
    """A list that copies a message when it is first read. `memo` has the originals' conversions."""

    def __init__(self, originals: Sequence[Message] = (), memo: Memo | None = None) -> None:
        self.originals = originals
        self.memo = memo or Memo()
        self._copies: dict[int, Message] = {}
        """By position. A tool's thread may add one at any time, so loop over `_copied` only."""

    @functools.cached_property
    def data(self) -> list[Message]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """The list that all other methods of a `UserList` work on."""
        return [self._read(index) for index in range(len(self.originals))]

    def __len__(self) -> int:
        return len(self.data if self._is_copied else self.originals)

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if self._is_copied:
            return self.data[index]
        found = range(len(self.originals))[index]
        return self._read(found) if isinstance(found, int) else [*map(self._read, found)]

    def __add__(self, other: Iterable[Message]) -> Any:
        return [*self, *other]

    def __radd__(self, other: Iterable[Message]) -> Any:
        return [*other, *self]

    def copy(self) -> Any:
        return [*self]

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def to_wire(self) -> list[Message]:
        """Let `codec` write it as the list that it stands for."""
        return list(self.peek())

    def peek(self) -> Sequence[Message]:
        """Return the messages as they now are, only to be read. None is copied for that."""
        if self._is_copied:
            return self.data
        if not self._copies:
            return self.originals
        messages = list(self.originals)
        for index, copy in self._copied():
            messages[index] = copy
        return messages

    def unchanged_copies(self) -> dict[int, Message]:
        """Return the originals of the copies that are as they were made, by each copy's `id()`."""
        pairs = ((copy, self.originals[index]) for index, copy in self._copied())
        return {id(copy): original for copy, original in pairs if _is_same(copy, original)}

    @property
    def is_changed(self) -> bool:
        """Whether the app has changed the list, or anything in a message."""
        originals = self.originals
        if self._is_copied:
            return len(self) != len(originals) or not all(map(_is_same, self.data, originals))
        return not all(_is_same(copy, originals[index]) for index, copy in self._copied())

    @property
    def _is_copied(self) -> bool:
        return "data" in self.__dict__

    def _copied(self) -> Iterable[tuple[int, Message]]:
        return self._copies.copy().items()

    def _read(self, index: int) -> Message:
        copies = self._copies
        return copies.get(index) or copies.setdefault(index, copy_of(self.originals[index]))


def peek(messages: Sequence[Message]) -> Sequence[Message]:
    """Return messages, only to be read, without copying any."""
    return messages.peek() if isinstance(messages, SharedMessages) else messages


def unwrap(messages: Sequence[Message]) -> tuple[Sequence[Message], Memo]:
    """Return messages, only to be read, and their memo. Those that the app owns get a new one."""
    if isinstance(messages, SharedMessages) and not messages.is_changed:
        return messages.originals, messages.memo
    return list(messages), Memo()


def followed_by(messages: Sequence[Message], last: Message) -> Sequence[Message]:
    """Return a longer list. Messages that are shared stay so."""
    longer = [*peek(messages), last]
    return SharedMessages(longer) if isinstance(messages, SharedMessages) else longer


def taken_from_app(message: Message) -> Message:
    """Return a message that the app has made or changed, in a form that a memo may be given."""
    return _ComparedInFull(**attrs.asdict(message, recurse=False))


class _ComparedInFull(Message):
    """Differs from a message with another author or other notes, which `Message` does not."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and _is_same(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def copy_of(message: Message) -> Message:
    """Return a message that shares nothing changeable with this one."""
    parts, metadata = map(copy_record, message.parts), _copy(message.metadata)
    notes = _copy(message.notes)
    return Message(message.id, message.role, parts, metadata, author=message.author, notes=notes)


def copy_record(record: Record) -> Any:
    """Like `copy_of`, for a part. It skips `__init__`, whose checks a stored part may not pass."""
    names, read = _fields_of(type(record))
    if _MUTABLE.isdisjoint(map(type, values := read(record))):
        return record
    copy = object.__new__(type(record))
    for name, value in zip(names, values, strict=True):
        object.__setattr__(copy, name, _copy(value) if value.__class__ in _MUTABLE else value)
    return copy


def _is_same(one: Message, other: Message) -> bool:
    _, read = _fields_of(Message)
    return read(one) == read(other)


def _copy(value: Any) -> Any:
    kind = value.__class__
    if kind is dict:
        return {k: _copy(v) if v.__class__ in _MUTABLE else v for k, v in value.items()}
    if kind is list:
        return [_copy(item) if item.__class__ in _MUTABLE else item for item in value]
    return copy_record(value) if kind is Approval else value


@functools.cache
def _fields_of(kind: type[Any]) -> tuple[list[str], Callable[[Any], tuple[Any, ...]]]:
    """Return the names of a class's fields, and a function that reads them all as a tuple."""
    names = [field.name for field in attrs.fields(kind)]
    return names, operator.attrgetter(*names)
