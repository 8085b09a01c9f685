"""A graph's checkpoints, held in memory for one run and as text beside the message after it."""

import base64
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    empty_checkpoint,
    get_checkpoint_id,
    get_checkpoint_metadata,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from ....core.protocol.errors import UsageError
from .dumps import Key, Saved, Write, read_dump, write_dump
from .private import Transcripts, is_input

_BEFORE_INPUT = -2
"""LangGraph's number for the step of a graph that has no checkpoint."""


class RunSaver(BaseCheckpointSaver[str]):
    """The checkpointer of one run. State that cannot be serialized is an error only at `dump`.

    LangGraph may work on a shallow copy of it, so its collections are only changed in place.
    """

    def __init__(self, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)
        self._checkpoints: dict[Key, Saved] = {}
        self._writes: dict[Key, dict[tuple[str, int], Write]] = {}
        self._transcripts = Transcripts()
        self._faults: list[TypeError] = []
        self._steps = [_BEFORE_INPUT]

    @property
    def count(self) -> int:
        """How many checkpoints it holds."""
        return len(self._checkpoints)

    @property
    def step(self) -> int:
        """The number of the outermost graph's last finished step."""
        return max(self._steps)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace, _ = key = _key_of(config)
        if not key.id:
            key = max(
                (k for k in [*self._checkpoints] if k[:2] == (thread, namespace)), default=key
            )
        return self._load(key) if key in self._checkpoints else None

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        parent = _key_of(config)
        key = parent._replace(id=checkpoint["id"])
        if not key.namespace:
            self._steps.append(metadata.get("step", _BEFORE_INPUT))
        values = {k: self._transcripts.as_list(v) for k, v in checkpoint["channel_values"].items()}
        with self._noting_faults():
            self._checkpoints[key] = Saved(
                self.serde.dumps_typed({**checkpoint, "channel_values": values}),
                self.serde.dumps_typed(get_checkpoint_metadata(config, metadata)),
                parent.id,
            )
        return _config_of(key)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        stored = self._writes.setdefault(_key_of(config), {})
        with self._noting_faults():
            for position, (channel, value) in enumerate(writes):
                # Errors and interrupts have negative positions, and replace earlier ones.
                position = WRITES_IDX_MAP.get(channel, position)
                if position < 0 or (task_id, position) not in stored:
                    data = self.serde.dumps_typed(value)
                    stored[task_id, position] = Write(task_path, task_id, position, channel, data)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self.put(config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self.put_writes(config, writes, task_id, task_path)

    def get_next_version(self, current: str | None, channel: None) -> str:
        # Versions are text, because LangGraph compares them with those in older dumps.
        return f"{int((current or '0').partition('.')[0]) + 1:032}"

    def dump(self) -> str:
        """Return all that is needed to resume, subgraphs included."""
        if self._faults:
            raise UsageError(
                f"The graph cannot pause, because its state cannot be stored: {self._faults[0]}"
            )
        return self.pack(write_dump(self._checkpoints, self._writes))

    def drop_old_messages(self) -> None:
        """Prepare for a resume with new `messages`.

        An earlier resume's messages would be written again, and a subgraph would keep its own.
        """
        for key in [key for key in self._checkpoints if key.namespace]:
            del self._checkpoints[key]
            self._writes.pop(key, None)
        for writes in self._writes.values():
            for position, write in list(writes.items()):
                if is_input(write.task_id) and write.channel == "messages":
                    del writes[position]

    def restore(self, dumped: str, thread_id: str) -> None:
        """Load what `dump` returned as this thread's. `run_handler` may give each run a new id."""
        checkpoints, writes = read_dump(self.unpack(dumped), self.serde)
        for key, saved in checkpoints.items():
            self._checkpoints[key._replace(thread=thread_id)] = saved
        outermost = (saved for key, saved in checkpoints.items() if not key.namespace)
        self._steps += [self.serde.loads_typed(saved.metadata)["step"] for saved in outermost]
        for key, write in writes:
            stored = self._writes.setdefault(key._replace(thread=thread_id), {})
            stored[write.task_id, write.position] = write

    def start_from(self, thread_id: str, values: Mapping[str, Any]) -> None:
        """Make these the values that the graph's input is added to."""
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = dict(values)
        versions = checkpoint["channel_versions"]
        versions.update(dict.fromkeys(values, self.get_next_version(None, None)))
        metadata = CheckpointMetadata(source="update", step=-1, parents={})
        self.put(_config_of(Key(thread_id, "", "")), checkpoint, metadata, versions)

    def pack(self, value: object) -> str:
        """Serialize as the graph's own checkpointer would, with its encryption if it has any."""
        kind, data = self.serde.dumps_typed(value)
        return f"{kind}:{base64.b64encode(data).decode()}"

    def unpack(self, packed: str) -> Any:
        """Undo `pack`."""
        kind, _, data = packed.rpartition(":")
        return self.serde.loads_typed((kind, base64.b64decode(data)))

    def _load(self, key: Key) -> CheckpointTuple:
        saved, loads = self._checkpoints[key], self.serde.loads_typed
        writes = sorted(self._writes.get(key, {}).values(), key=lambda w: writes_sort_key(*w[:3]))
        return CheckpointTuple(
            config=_config_of(key),
            checkpoint=loads(saved.checkpoint),
            metadata=loads(saved.metadata),
            parent_config=_config_of(key._replace(id=saved.parent)) if saved.parent else None,
            pending_writes=[(write.task_id, write.channel, loads(write.value)) for write in writes],
        )

    @contextmanager
    def _noting_faults(self) -> Generator[None]:
        try:
            yield
        except TypeError as error:
            self._faults.append(error)


def _key_of(config: RunnableConfig) -> Key:
    fields = config.get("configurable", {})
    return Key(
        fields["thread_id"], fields.get("checkpoint_ns", ""), get_checkpoint_id(config) or ""
    )


def _config_of(key: Key) -> RunnableConfig:
    fields = {"thread_id": key.thread, "checkpoint_ns": key.namespace, "checkpoint_id": key.id}
    return RunnableConfig(configurable=fields)
