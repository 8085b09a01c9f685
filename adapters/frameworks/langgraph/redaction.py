"""Applies the stream transformers with which a graph changes its output, as `PIIMiddleware` does.

LangGraph runs them only in a stream format that is not read here. They also take whole messages, so
such a graph's messages are shown once they are whole.
"""

# pyright: reportMissingTypeStubs=false

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from langchain_core.messages import AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.ai import add_ai_message_chunks
from langgraph.stream import ProtocolEvent, StreamTransformer

Shown = TypeVar("Shown", bound=BaseMessage)
Factory = Callable[[tuple[str, ...]], StreamTransformer]


def redactors_of(graph: Any) -> list[Factory]:
    """Return the factories of the transformers that change content, also those of subgraphs."""
    graphs = [graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))]
    factories = (one for each in graphs for one in getattr(each, "stream_transformers", ()))
    return [factory for factory in factories if factory(()).before_builtins]


class Redaction:
    """One run's transformers, and the chunks that wait for the end of their message."""

    def __init__(self, factories: Sequence[Factory]) -> None:
        self.is_active = bool(factories)
        self._transformers = [factory(()) for factory in factories]
        self._held: dict[int, tuple[list[AIMessageChunk], object]] = {}
        for transformer in self._transformers:
            transformer.init()

    def gather(self, chunk: AIMessageChunk, metadata: object) -> BaseMessage | None:
        """Hold a chunk back, and return its whole message if it is the last."""
        # The chunks of one model call share their metadata, which is kept so that its id stays.
        chunks, _ = self._held.setdefault(id(metadata), ([], metadata))
        chunks.append(chunk)
        if chunk.chunk_position != "last":
            return None
        del self._held[id(metadata)]
        return message_chunk_to_message(add_ai_message_chunks(*chunks))

    async def apply(self, message: Shown, metadata: Mapping[str, Any]) -> Shown:
        """Return the message as it may be shown. The graph's own is left as it is."""
        event: ProtocolEvent = {
            "type": "event",
            "method": "messages",
            "params": {"namespace": [], "timestamp": 0, "data": (message, metadata)},
        }
        for transformer in self._transformers:
            if not await transformer.aprocess(event):
                return message.model_copy(update={"content": ""})
        return event["params"]["data"][0]
