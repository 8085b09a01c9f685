"""The lines of a run's journal. They are part of the stored format, and cross the bus as they are.

| Line | Means |
|---|---|
| a chunk's JSON | that chunk |
| `=` and a message | the run starts or goes on from this message. It is first under each fence |
| `.` and a message | the same, for a run that was taken over only to be ended |
| `!` and a refusal | a queued command was refused when its turn came |
| `>` and a list of chunks | all that a queued command gets, if it needs no run |
| `~` and a chunk | transient data. It is on the bus alone, and is not counted |
| an object of notes | private: the notes of the message that the run starts from |
| `[key, value]`, `[key]` | private: a note is set, or dropped |
"""

from collections.abc import Sequence

import attrs

from ..chats.chat import StoredMessage
from ..engine.log import report
from ..protocol import codec
from ..protocol.chunks import Chunk
from ..protocol.codec import Json, JsonObject
from ..protocol.errors import ChunkError, JSONError, Refusal, refusal_for
from ..protocol.messages import Message
from ..protocol.raw import parse_chunk
from ..protocol.reducer import Reducer
from .record import JournalEntry

TRANSIENT = b"~"


@attrs.frozen
class Base:
    """The message that a run starts from under one fence, and whether it only ends from there."""

    message: Message
    only_ends: bool = False


def base_line(base: StoredMessage, *, only_ends: bool) -> bytes:
    """Return the first line under a fence."""
    return (b"." if only_ends else b"=") + base.body


def reply_line(reply: Refusal | Sequence[Chunk]) -> bytes:
    """Return the only line of a queued command that led to no run."""
    if isinstance(reply, Refusal):
        return b"!" + codec.dumps([reply.code, str(reply)])
    return b">" + codec.dumps(reply)


def read_line(line: bytes) -> Chunk | Base | Refusal | list[Chunk]:
    """Decode a line that is not private."""
    match line[:1]:
        case b"=" | b"." as mark:
            return Base(Message.from_wire(codec.loads(line[1:])), only_ends=mark == b".")
        case b"!":
            return refusal_for(*codec.loads(line[1:]))
        case b">":
            return [parse_chunk(raw) for raw in codec.loads(line[1:])]
        case _:
            return parse_chunk(codec.loads(line.removeprefix(TRANSIENT)))


def fold_journal(stored: Message, entries: Sequence[JournalEntry]) -> tuple[Reducer, bool]:
    """Return an answer as the last fence's entries have it, and whether all were readable."""
    reducer, noted, is_whole = Reducer(stored), dict(stored.notes), True
    try:
        for entry in (entry for entry in entries if entry.fence == entries[-1].fence):
            for line in entry.lines:
                # By its form and not by `is_private`, since schema 1 kept notes among the chunks.
                if line.startswith(b"["):
                    _apply_note(noted, *codec.loads(line))
                elif entry.is_private:
                    noted = codec.loads(line)
                elif isinstance(item := read_line(line), Base):
                    reducer = Reducer(attrs.evolve(item.message, author=stored.author))
                elif isinstance(item, Chunk):
                    reducer.apply(item)
    except (ChunkError, JSONError) as error:
        # A newer release may have written it. The chat must not stay busy for that.
        report("part of a journal is unreadable", error, run=entries[0].run_id)
        is_whole = False
    reducer.notes = noted
    return reducer, is_whole


def _apply_note(noted: JsonObject, key: str, *value: Json) -> None:
    if value:
        noted[key] = value[0]
    else:
        noted.pop(key, None)
