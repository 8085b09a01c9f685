"""A graph's checkpoints, held in memory for one run and as text beside the message after it."""

import base64
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from ....core.protocol.errors import UsageError


class RunSaver(InMemorySaver):
    """The checkpointer of one run. State that cannot be stored is an error only at `dump`."""

    def __init__(self, serde: SerializerProtocol | None) -> None:
        super().__init__(serde=serde)  # pyright: ignore[reportUnknownMemberType]
        # A list, because LangGraph works on a shallow copy of its checkpointer.
        self._faults: list[TypeError] = []

    def put(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        with self._noting_faults():
            return super().put(config, *args, **kwargs)
        return config

    def put_writes(self, *args: Any, **kwargs: Any) -> None:
        with self._noting_faults():
            super().put_writes(*args, **kwargs)

    def dump(self) -> str:
        """Give all that is needed to resume, subgraphs included."""
        if self._faults:
            raise UsageError(
                f"The graph cannot pause, because its state cannot be stored: {self._faults[0]}"
            )
        return self.pack({name: list(table.items()) for name, table in self._tables().items()})

    def restore(self, dumped: str) -> None:
        """Take back what `dump` gave."""
        tables = self._tables()
        for name, rows in self.unpack(dumped).items():
            for key, value in rows:
                key = key if isinstance(key, str) else tuple(key)
                if tables[name].default_factory:
                    tables[name][key].update(value)
                else:
                    tables[name][key] = value

    def start_from(self, thread_id: str, values: Mapping[str, Any]) -> None:
        """Make these the values that the graph's input is added to."""
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = dict(values)
        versions = checkpoint["channel_versions"]
        versions.update(dict.fromkeys(values, self.get_next_version(None, None)))
        config = RunnableConfig(configurable={"thread_id": thread_id, "checkpoint_ns": ""})
        super().put(config, checkpoint, {"source": "update", "step": -1, "parents": {}}, versions)

    def pack(self, value: object) -> str:
        """Serialize as the graph's own checkpointer would, with its encryption if it has any."""
        kind, data = self.serde.dumps_typed(value)
        return f"{kind}:{base64.b64encode(data).decode()}"

    def unpack(self, packed: str) -> Any:
        """Undo `pack`."""
        kind, _, data = packed.rpartition(":")
        return self.serde.loads_typed((kind, base64.b64decode(data)))

    def _tables(self) -> dict[str, Any]:
        return {name: item for name, item in vars(self).items() if hasattr(item, "default_factory")}

    @contextmanager
    def _noting_faults(self) -> Generator[None]:
        try:
            yield
        except TypeError as error:
            self._faults.append(error)
