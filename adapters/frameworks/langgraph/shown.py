"""Compares what a graph has shown with what it keeps in `messages`.

LangGraph streams every model call, also a router's or a grader's. Those that never reach `messages`
are called "aside": the graph does not get them back in later turns. The others may be rewritten
or removed afterwards, as by a guardrail. No chunk that all clients know takes text back, so the new
text is shown after the old, and later turns get only the new.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, convert_to_messages

from ....core.agents.stage_context import StageContext, sources_of
from ....core.protocol.messages import ToolPart
from ...models.think_tags import without_thoughts

REWRITTEN = "text"
"""The annotation whose text stands for all the text that a source wrote."""


class Entries(TypedDict):
    """What a `ShownMessages` keeps across a pause."""

    seen: list[str]
    sources: dict[str, str]
    texts: dict[str, str]
    placed: list[str]
    answer: str


def no_entries(history: Iterable[BaseMessage]) -> Entries:
    """Return the entries that a turn starts with."""
    seen = [message.id for message in history if message.id]
    return Entries(seen=seen, sources={}, texts={}, placed=[], answer="")


class ShownMessages:
    """Maps each AI message of a turn to the source that showed it."""

    def __init__(self, ctx: StageContext, before: Entries) -> None:
        self.seen = set(before["seen"])
        """The ids of the messages that need no showing."""
        self.answer = before["answer"]
        """The graph's last text."""
        self._ctx = ctx
        self._sources = dict(before["sources"])
        self._texts = dict(before["texts"])
        self._placed = set(before["placed"])
        """The sources whose messages the graph has put in `messages`."""
        self._unplaced: dict[str, str] = {}
        """The source of each shown text that is not in `messages` yet, by that text."""
        self._order: list[str] = []

    def entries(self) -> Entries:
        """Return what is known so far."""
        return Entries(
            seen=list(self.seen),
            sources=self._sources,
            texts=self._texts,
            placed=list(self._placed),
            answer=self.answer,
        )

    def aside(self) -> list[str]:
        """Return the sources that are aside. None is, if the graph kept no message at all."""
        return sorted(set(self._sources.values()) - self._placed) if self._placed else []

    def take_as_given(self, history: Iterable[BaseMessage]) -> None:
        """Take a new prompt. Its calls are in `messages` now, even those that a subgraph made."""
        self.seen.update(message.id or "" for message in history)
        message = self._ctx.message
        parts = zip(message.parts, sources_of(message), strict=True)
        callers = {source for part, source in parts if isinstance(part, ToolPart)}
        self._placed |= callers.intersection(self._sources.values())

    def is_shown(self, message: BaseMessage) -> bool:
        """Return whether this is an AI message that this turn has shown."""
        return message.id in self._sources

    def name(self, source: str, message: BaseMessage) -> None:
        """Note that this source shows the message."""
        if message.id:
            self.seen.add(message.id)
            self._sources[message.id] = source

    def forget(self, source: str) -> None:
        """Have the message that this source began shown anew, should the graph keep it."""
        for message_id in [key for key, own in self._sources.items() if own == source]:
            self.seen.discard(message_id)
            del self._sources[message_id]

    def said(self, source: str, text: str) -> None:
        """Note the whole text that a source has shown."""
        self._texts[source] = text
        if text:
            self._unplaced[text] = source
            if not self._placed:
                self.answer = text

    def take_as_copy(self, message: AIMessage) -> bool:
        """Whether a node has merely put a model's answer in a message of its own."""
        if source := self._unplaced.pop(text_of(message), None):
            self.name(source, message)
        return source is not None

    def read(self, items: Sequence[Any]) -> list[BaseMessage]:
        """Return the graph's `messages` as objects with ids, whatever form it keeps them in."""
        messages: list[BaseMessage] = []
        counts, nameless = Counter[str](), list[str]()
        for item in items:
            try:
                (message,) = convert_to_messages([item])
            except (ValueError, TypeError, KeyError, NotImplementedError):
                continue
            if not message.id:
                # An id made from the content stays the same after a pause, or a trim of the list.
                counts[digest := digest_of(message)] += 1
                nameless.append(name := f"{digest}:{counts[digest]}")
                message = message.model_copy(update={"id": name})
            if isinstance(message, HumanMessage):
                # The messages before a user's are earlier turns that a node has turned into dicts.
                self.seen.update(nameless)
                nameless.clear()
            messages.append(message)
        return messages

    def reconcile(self, messages: Sequence[BaseMessage]) -> list[str]:
        """Take the graph's `messages`, once all are shown. Return the new texts to show."""
        kept = {self._sources[m.id]: text_of(m) for m in messages if m.id in self._sources}
        news: list[str] = []
        for source in self._removed([message.id or "" for message in messages]) - kept.keys():
            self._rewrite(source, "")
            self.answer = ""
        for source, text in kept.items():
            # A stream that a node has left unfinished has no text to compare.
            shown = self._texts.setdefault(source, text)
            self._placed.add(source)
            if self._unplaced.get(shown) == source:
                del self._unplaced[shown]
            if text != shown:
                self._rewrite(source, text)
                news.append(text.lstrip().removeprefix(shown.strip()))
            self.answer = text
        return [text for text in news if text.strip()]

    def _removed(self, order: list[str]) -> set[str]:
        """Return the sources of the messages removed from the end. Other removals are trims."""
        present, before, self._order = set(order), self._order, order
        last = max((n for n, key in enumerate(before) if key in present), default=len(before))
        return {self._sources[key] for key in before[last + 1 :] if key in self._sources}

    def _rewrite(self, source: str, text: str) -> None:
        # The annotation is stored now, so that it holds even if the turn fails.
        self._texts[source] = text
        self._ctx.annotate(REWRITTEN, text, source)


def text_of(message: BaseMessage) -> str:
    """Return the text that showing this message writes."""
    texts = (block.get("text", "") for block in message.content_blocks if block["type"] == "text")
    return without_thoughts("".join(texts))


def digest_of(message: BaseMessage) -> str:
    """Return a short name for a message's kind, text and calls."""
    calls = getattr(message, "tool_calls", None) or getattr(message, "tool_call_id", None)
    return hashlib.sha256(ascii((message.type, str(message.text), calls)).encode()).hexdigest()[:16]
