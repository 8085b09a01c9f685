"""What a graph tells only to LangChain's callbacks: usage, exceptions and dispatched events."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.config import get_stream_writer
from pydantic import ValidationError

from ....core.agents.inputs import explain_failure
from ....core.engine.usage import Usage
from ....core.protocol.errors import ModelError, explain_invalid

_CUT_SHORT = ("length", "max_tokens", "MAX_TOKENS")
_ENDINGS = ("finish_reason", "status")


class Watcher(BaseCallbackHandler):
    """Listens to one run. Its callbacks may come from any thread, so they only take notes."""

    run_inline = True
    raise_error = True

    def __init__(self) -> None:
        self.model: str | None = None
        self.was_cut = False
        self._used: list[Usage] = []
        self._raised: dict[object, BaseException] = {}
        self._structured: dict[int, object] = {}

    @property
    def usage(self) -> Usage:
        """The tokens of every model call so far, those that were not streamed included."""
        return sum(self._used, Usage())

    def failure_text(self, result: ToolMessage) -> str | None:
        """Give what clients may see of a failed call, or `None` if it succeeded.

        A graph that catches a tool's exception tends to put its text in the result.
        """
        error = self._raised.pop(result.tool_call_id, None)
        if error is None:
            return str(result.text) if result.status == "error" else None
        if result.status != "error" and not any(t in result.text for t in _texts_of(error)):
            return None
        if isinstance(error, ValidationError):
            return f"Invalid input: {explain_invalid(error)}"
        return explain_failure(error, result.name or "")

    def is_structured(self, metadata: object) -> bool:
        """Whether this model call answers `with_structured_output` by a call that nothing runs."""
        return id(metadata) in self._structured

    def on_chat_model_start(self, serialized: Any, messages: Any, **facts: Any) -> None:
        match facts.get("options"):
            case {"ls_structured_output_format": {"kwargs": {"method": "function_calling"}}}:
                # The graph's stream gives this same object with each chunk.
                self._structured[id(facts["metadata"])] = facts["metadata"]
            case _:
                pass

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        for first, *_others in filter(None, response.generations):
            if isinstance(message := getattr(first, "message", None), AIMessage):
                if used := message.usage_metadata:
                    self._used.append(Usage(used["input_tokens"], used["output_tokens"]))
                facts = message.response_metadata
                self.model = facts.get("model_name", self.model)
                self.was_cut = facts.get("finish_reason", facts.get("stop_reason")) in _CUT_SHORT
                # LangChain takes a stream of OpenAI's that just stops for a whole answer.
                if facts.get("model_provider") == "openai" and facts.keys().isdisjoint(_ENDINGS):
                    raise ModelError("The model ended its stream before the answer was complete.")

    def on_tool_start(self, serialized: Any, input_str: str, **facts: Any) -> None:
        self._raised.pop(facts.get("tool_call_id"), None)

    def on_tool_error(self, error: BaseException, **facts: Any) -> None:
        self._raised[facts.get("tool_call_id")] = error

    def on_custom_event(self, name: str, data: Any, **_: Any) -> None:
        # By way of the graph's stream, which keeps it in order with the text.
        get_stream_writer()({"type": f"data-{name}", "data": data})


def _texts_of(error: BaseException) -> list[str]:
    return [text for text in (str(error), repr(error)) if text]
