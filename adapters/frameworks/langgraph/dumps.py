"""The stored form of a graph's checkpoints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from langgraph.checkpoint.serde.base import SerializerProtocol

from .private import transcript_pointer

Serialized = tuple[str, bytes]
"""A value as LangGraph's serializer returns it: the format's name, and the bytes."""


class Key(NamedTuple):
    """Names a checkpoint. Each subgraph has a namespace, and a later checkpoint a greater id."""

    thread: str
    namespace: str
    id: str


class Saved(NamedTuple):
    """A checkpoint with its channels' values, and the id of the one before it."""

    checkpoint: Serialized
    metadata: Serialized
    parent: str | None


class Write(NamedTuple):
    """What a task wrote to one channel after a checkpoint."""

    task_path: str
    task_id: str
    position: int
    channel: str
    value: Serialized


Contents = tuple[dict[Key, Saved], list[tuple[Key, Write]]]


def write_dump(
    checkpoints: Mapping[Key, Saved], writes: Mapping[Key, Mapping[Any, Write]]
) -> dict[str, Any]:
    """Return the checkpoints as plain lists, so that loading them needs no class of ours."""
    return {
        "version": 2,
        "checkpoints": [[[*key], [*saved]] for key, saved in checkpoints.items()],
        "writes": [[[*key], [*write]] for key, some in writes.items() for write in some.values()],
    }


def read_dump(dump: Mapping[str, Any], serde: SerializerProtocol) -> Contents:
    """Undo `write_dump`. A dump with no version was stored by manywire 0.1."""
    if "version" not in dump:
        return _read_version_1(dump, serde)
    checkpoints = {Key(*key): Saved(*saved) for key, saved in dump["checkpoints"]}
    return checkpoints, [(Key(*key), Write(*write)) for key, write in dump["writes"]]


def _read_version_1(dump: Mapping[str, Any], serde: SerializerProtocol) -> Contents:
    """Read the tables of LangGraph's `InMemorySaver`, which keeps channels' values apart."""
    blobs, forks, entries = (
        {tuple(key): value for key, value in dump.get(name, ())}
        for name in ("blobs", "transcripts", "transcript_entries")
    )

    def transcript(place: tuple[str, str], name: str, length: int) -> list[object]:
        parent, shared = forks[*place, name] or (None, 0)
        start = transcript(place, parent, min(shared, length)) if parent else []
        own = entries.get((*place, name), {})
        return start + [serde.loads_typed(own[n][1]) for n in range(shared + 1, length + 1)]

    def with_values(place: tuple[str, str], serialized: Serialized) -> Serialized:
        checkpoint = serde.loads_typed(serialized)
        values: dict[str, object] = {}
        for channel, version in checkpoint["channel_versions"].items():
            if (blob := blobs.get((*place, channel, version))) and blob[0] != "empty":
                pointer = transcript_pointer(value := serde.loads_typed(blob))
                values[channel] = transcript(place, *pointer) if pointer else value
        return serde.dumps_typed({**checkpoint, "channel_values": values})

    checkpoints = {
        Key(thread, namespace, name): Saved(with_values((thread, namespace), data), *rest)
        for thread, namespaces in dump["storage"]
        for namespace, saved in namespaces.items()
        for name, (data, *rest) in saved.items()
    }
    writes = [
        (Key(*key), Write(task_path, task_id, position, channel, value))
        for key, some in dump["writes"]
        for (task_id, position), (_, channel, value, task_path) in some.items()
    ]
    return checkpoints, writes
