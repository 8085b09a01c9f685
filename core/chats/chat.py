"""A chat as the store keeps it: a tree of messages, of which one path is shown.

Each message has a position, which is its number in the order of storing, so positions rise along
every path. Messages with the same parent are versions of each other. An id is unique on a path,
but not in the tree, since an edit may keep its message's id.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import attrs

from ..protocol import codec
from ..protocol.codec import JsonObject
from ..protocol.messages import Message
from ..runs.record import InboxEntry, JournalEntry, RunRecord
from .access import ChatInfo

ROOT = -1
"""The parent of a chat's first message."""

DISCARDED = -1
"""`TreeNode.hidden` of a regeneration that failed with no output. It is not listed as a version."""

_CONTAINER_WEIGHT = 256
_VALUE_WEIGHT = 24


def weight_of(json: bytes) -> int:
    """Estimate the memory of decoded JSON. Many small values take far more than their bytes."""
    containers = json.count(b"[") + json.count(b"{")
    return len(json) + _CONTAINER_WEIGHT * containers + _VALUE_WEIGHT * json.count(b",")


@attrs.frozen
class StoredMessage:
    """A message as JSON, with its place in the tree. Clients get `to_json()` and nothing else."""

    id: str
    role: str
    author: str | None
    """The user who wrote it, or for whom the answer ran."""
    body: bytes = attrs.field(repr=False)
    notes: bytes = attrs.field(repr=False)
    request_body: bytes = attrs.field(repr=False)
    """The `ctx.body` of an answer, kept for as long as the answer may go on."""
    weight: int
    """About how much memory it takes once it is decoded."""
    position: int = 0
    parent: int = ROOT
    is_post: bool = False
    """Whether it was added with no run."""
    version: tuple[int, int] | None = None
    """Its index among its versions and their count, if it has others. This is not stored."""

    @classmethod
    def of(cls, message: Message, request_body: bytes = b"") -> Self:
        """Encode a message."""
        documents = codec.dumps(message.to_wire()), codec.dumps(message.notes), request_body
        weight = sum(map(weight_of, documents))
        return cls(message.id, message.role, message.author, *documents, weight)

    @property
    def size(self) -> int:
        """How many bytes it takes."""
        return len(self.body) + len(self.notes) + len(self.request_body)

    def with_content(self, other: "StoredMessage") -> Self:
        """Return a message that has this one's place and the other's content."""
        documents = {"body": other.body, "notes": other.notes, "request_body": other.request_body}
        return attrs.evolve(self, weight=other.weight, **documents)

    def to_json(self) -> bytes:
        """Return the UI message."""
        return codec.dumps(self._to_wire()) if self.version else self.body

    def decode(self, body: JsonObject | None = None) -> Message:
        """Return the message. A caller that has decoded `body` by itself passes that."""
        return Message.from_wire(self._to_wire(body), self.author, codec.loads(self.notes))

    def _to_wire(self, body: JsonObject | None = None) -> JsonObject:
        wire = body or codec.loads(self.body)
        if self.version:
            wire["metadata"] = as_object(wire.get("metadata")) | version_metadata(self.version)
        return wire


def as_object(metadata: codec.Json) -> JsonObject:
    """Return a message's metadata in a form to which the server can add keys."""
    if metadata.__class__ is dict:
        return metadata
    return {} if metadata is None else {"value": metadata}


def version_metadata(version: tuple[int, int] | None) -> JsonObject:
    """Return what a message's metadata says of its versions."""
    return {"version": {"index": version[0], "count": version[1]}} if version else {}


@attrs.frozen
class TreeNode:
    """A message's place in the tree, without its content."""

    id: str
    author: str | None
    position: int
    parent: int
    hidden: int
    """0 while it is shown. Otherwise `DISCARDED`, or the version of the chat that hid it."""


@attrs.frozen
class PathSwitch:
    """Hides the shown messages from one position on, and shows those at these rising positions."""

    hide_from: int
    shows: Sequence[int] = ()


@attrs.frozen(kw_only=True)
class Span:
    """Which of a chat's shown messages to load. They are consecutive, and by default all."""

    last: int | None = None
    """At least this many, counted from the end."""
    since: int | None = None
    """With `last`: also all from this position on."""
    ids: Collection[str] = ()
    """With `last`: also all from the first that has one of these ids. `Chat.found` has them."""
    before: str | None = None
    """The id of the message before which they end. None are loaded unless that one is shown."""
    for_command: bool = False
    """Whether `Chat.unfinished` is loaded too, and the queued runs' commands and bodies."""


@attrs.frozen(kw_only=True)
class Chat:
    """A consistent view of a chat. One that was never stored has version 0 and no owner."""

    id: str
    version: int = 0
    epoch: int | None = None
    """Rises by one with each `PathSwitch`, and also at a discard, an erasure and the deletion.

    While it is the same, so are the shown messages before the last that is not a post. A store that
    leaves it `None` has its chats loaded whole for each run.
    """
    owner: str | None = None
    agent: str | None = None
    metadata: JsonObject = attrs.field(factory=JsonObject)
    members: Collection[str] = ()
    """The users whom the app has added."""
    deleted: bool = False
    length: int = 0
    """How many messages it has, hidden ones included. That is the position of the next."""
    size: int = 0
    """The sum of their weights."""
    run: RunRecord | None = None
    """The run that started last, until it is swept."""
    queue: Sequence[RunRecord] = ()
    """The queued and blocked runs that are due: answers first, then as they became due."""
    messages: Sequence[StoredMessage] = ()
    """The shown messages that the `Span` asked for, with the live run's answer as it began."""
    alternatives: Mapping[int, Sequence[int]] = attrs.field(factory=dict[int, Sequence[int]])
    """The positions of the hidden versions of those messages and after the last, by parent."""
    found: Mapping[str, TreeNode] = attrs.field(factory=dict[str, TreeNode])
    """For each id in the `Span` that the chat has: the shown message, or else the newest."""
    unfinished: Sequence[StoredMessage] = ()
    """The hidden answers that still have their request's body."""
    unsaved_switch: PathSwitch | None = None
    """What a change has to do first, for the store to show these `messages`. A store sets none."""

    @property
    def info(self) -> ChatInfo:
        """What the app's hooks are told of it."""
        return ChatInfo(self.id, self.owner, self.agent, self.metadata, self.members)

    @property
    def live_run(self) -> RunRecord | None:
        """The run that has started and not ended, if there is one."""
        return self.run if self.run and self.run.state != "ended" else None


@attrs.frozen(kw_only=True)
class Change:
    """What a user's request does to a chat at `version`, in the order of these fields."""

    chat_id: str
    version: int
    user_id: str
    """This user owns the chat if it is new."""
    agent: str | None = None
    """Becomes the chat's agent."""
    title: str = ""
    """Used if the chat has none."""
    revised: Sequence[StoredMessage] = ()
    """Each replaces the content of the message at its position."""
    switch: PathSwitch | None = None
    added: Sequence[StoredMessage] = ()
    """They have the chat's next positions."""
    unblocks: bool = False
    """Whether the chat's blocked runs are queued again."""
    inbox: Mapping[str, InboxEntry] = attrs.field(factory=dict[str, InboxEntry])
    """Entries for the inboxes of the chat's other runs, by their ids."""
    run: RunRecord | None = None
    """A new run or one that waits, in its next state: `queued`, `running` or `ended`."""
    journal: Sequence[JournalEntry] = ()

    @classmethod
    def of_run(cls, chat: Chat, run: RunRecord) -> Self:
        """Return the change that stores a run and does nothing else."""
        return cls(
            chat_id=chat.id, version=chat.version, user_id=run.user_id, agent=run.agent, run=run
        )

    @property
    def needs_idle_chat(self) -> bool:
        """Whether it has to wait for a live run. Posting and queueing do not."""
        return self.switch is not None or (self.run is not None and self.run.state != "queued")
