"""Says who wrote each message, once a chat has more than one author.

A label is a line of its own, and every line that a member wrote is quoted below it. So no text can
pass for a label. Each author has a number, since two may choose the same name.
"""

import json
from collections.abc import Sequence

from attrs import evolve

from ...engine.memo import Memo
from ...protocol.messages import Message, TextPart

_LONGEST_NAME = 80


class Speakers:
    """The authors of a chat's user messages, in the order in which they first wrote."""

    def __init__(self, chat: Sequence[Message], memo: Memo) -> None:
        authors = dict.fromkeys(memo.collect(Speakers, chat, _author_of))
        self.are_several = len(authors) > 1
        self._numbers = {author: number for number, author in enumerate(authors, 1)}

    @property
    def key(self) -> tuple[str, ...]:
        """All that a message's label depends on, besides the message."""
        return tuple(self._numbers) if self.are_several else ()

    def is_labelled(self, message: Message) -> bool:
        """Return whether this message gets a label, so that all of its text has to be quoted."""
        return self.are_several and message.role == "user" and message.author in self._numbers

    def label(self, message: Message) -> str:
        """Return the line that stands above a labelled message."""
        name = "".join(filter(str.isprintable, _name_of(message)[:_LONGEST_NAME]))
        number = self._numbers[message.author or ""]
        return f"[Speaker {number}, {json.dumps(name, ensure_ascii=False)}, wrote:]"

    def introduce(self, message: Message) -> Message:
        """Return the message with its label, and its text parts quoted, if it gets a label."""
        if not self.is_labelled(message):
            return message
        parts = [TextPart(quote(p.text)) if isinstance(p, TextPart) else p for p in message.parts]
        if parts and isinstance(first := parts[0], TextPart):
            parts[0] = TextPart(f"{self.label(message)}\n{first.text}")
        else:
            parts.insert(0, TextPart(self.label(message)))
        return evolve(message, parts=parts)


def quote(text: str) -> str:
    """Return the text with a mark at the start of each line, whatever kind of break ends it."""
    return "> " + "\n> ".join(text.splitlines())


def _author_of(message: Message) -> list[str]:
    return [message.author] if message.role == "user" and message.parts and message.author else []


def _name_of(message: Message) -> str:
    match message.metadata:
        case {"author": {"id": message.author, "name": str(name)}} if name.strip():
            return name
        case _:
            return message.author or ""
