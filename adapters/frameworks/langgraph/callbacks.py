"""What a graph tells only to LangChain's callbacks: endings, exceptions and dispatched events."""

from collections import defaultdict
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, ToolCallChunk, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.config import get_stream_writer
from pydantic import ValidationError

from ....core.agents.inputs import explain_failure
from ....core.agents.prompting.tokens import count_overhead
from ....core.protocol.chunks import FinishReason
from ....core.protocol.codec import JsonObject
from ....core.protocol.errors import explain_invalid
from .private import answers_by_call, recursion_limit
from .responses import check_response, reason_of
from .schemas import decode_inputs, make_portable, schemas_of


class RunListener(BaseCallbackHandler):
    """Listens to one run. Its callbacks may come from any thread, so they write no chunks.

    It adds to `schemas` those of the tools that models are offered.
    """

    run_inline = True
    raise_error = True

    def __init__(self, schemas: dict[str, JsonObject]) -> None:
        self.finish_reason: FinishReason = "stop"
        """Why the latest model call ended."""
        self.model_errors: list[BaseException] = []
        """What model calls have raised. The graph may have caught it."""
        self.last_error: Exception | None = None
        """What the latest model call raised, if it failed."""
        self.asked: set[str] = set()
        """The names of the models that were called."""
        self.is_empty = False
        """Whether the latest model call gave neither text nor calls."""
        self.subgraph_steps_left: int | None = None
        """What is left of the recursion limit, if a subgraph made the latest model call."""
        self._latest: tuple[list[BaseMessage], list[object]] = [], []
        self._schemas = schemas
        self._offered: dict[UUID, tuple[dict[str, JsonObject], object]] = {}
        """The tools' schemas and the `tool_choice` of each model call that is under way."""
        self._pieces = defaultdict[UUID, list[ToolCallChunk]](list)
        self._raised: dict[object, BaseException] = {}
        self._structured: dict[int, object] = {}

    def overhead(self) -> int:
        """Return the tokens of the instructions and tools of the latest model call."""
        instructions, tools = self._latest
        return count_overhead("\n".join(message.text for message in instructions), tools)

    def failure_text(self, result: ToolMessage) -> str | None:
        """Return what clients may see of a failed call, or `None` if it succeeded.

        A graph that catches a tool's exception tends to put its text in the result.
        """
        error = self._raised.pop(result.tool_call_id, None)
        if error is None:
            return str(result.text) if result.status == "error" else None
        if result.status != "error" and not any(t in result.text for t in texts_of(error)):
            return None
        if isinstance(error, ValidationError):
            return f"Invalid input: {explain_invalid(error)}"
        return explain_failure(error, result.name or "")

    def is_structured(self, metadata: object) -> bool:
        """Whether this model call answers `with_structured_output` by a call that nothing runs."""
        return id(metadata) in self._structured

    def on_chat_model_start(self, serialized: Any, messages: Any, **facts: Any) -> None:
        parameters: dict[str, Any] = facts.get("invocation_params") or {}
        tools: list[object] = parameters.get("tools") or []
        make_portable(tools)
        self._schemas.update(schemas := schemas_of(tools))
        self._offered[facts["run_id"]] = schemas, parameters.get("tool_choice")
        self._latest = [m for m in messages[0] if m.type == "system"], tools
        metadata: dict[str, Any] = facts.get("metadata") or {}
        self.asked.add(str(metadata.get("ls_model_name", "")))
        self.subgraph_steps_left = None
        if "|" in metadata.get("langgraph_checkpoint_ns", ""):
            self.subgraph_steps_left = recursion_limit() - metadata["langgraph_step"] + 1
        if answers_by_call(facts.get("options")):
            # The graph's stream gives this same object with each chunk.
            self._structured[id(facts["metadata"])] = facts["metadata"]

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **facts: Any) -> None:
        if pieces := getattr(getattr(chunk, "message", None), "tool_call_chunks", None):
            self._pieces[facts["run_id"]] += pieces

    def on_llm_end(self, response: LLMResult, **facts: Any) -> None:
        pieces, self.last_error = self._pieces.pop(facts["run_id"], []), None
        schemas, tool_choice = self._offered.pop(facts["run_id"], ({}, None))
        for first, *_others in filter(None, response.generations):
            if isinstance(message := getattr(first, "message", None), AIMessage):
                self.is_empty = not (message.text.strip() or message.tool_calls)
                self.finish_reason = reason_of(message)
                check_response(message, pieces, tool_choice)
                decode_inputs(message, schemas)

    def on_llm_error(self, error: BaseException, **facts: Any) -> None:
        self._pieces.pop(facts["run_id"], None)
        self._offered.pop(facts["run_id"], None)
        if isinstance(error, Exception):
            self.model_errors.append(error)
            self.last_error = error

    def on_tool_start(self, serialized: Any, input_str: str, **facts: Any) -> None:
        self._raised.pop(facts.get("tool_call_id"), None)

    def on_tool_error(self, error: BaseException, **facts: Any) -> None:
        self._raised[facts.get("tool_call_id")] = error

    def on_custom_event(self, name: str, data: Any, **_: Any) -> None:
        # The event goes through the graph's stream, which keeps it in order with the text.
        get_stream_writer()({"type": f"data-{name}", "data": data})


def texts_of(error: BaseException) -> list[str]:
    """Return the forms in which a graph may quote an error, the longer one first."""
    return [text for text in (repr(error), str(error)) if text]
