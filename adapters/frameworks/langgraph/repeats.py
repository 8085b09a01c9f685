"""Keeps a graph from running a tool again after Continue, when the tool's node runs again."""

# pyright: reportMissingTypeStubs=false

from collections.abc import Container, Iterable, Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCall
from langchain_core.outputs import LLMResult
from langgraph.prebuilt.tool_node import ToolInvocationError

from ....core.agents.prompting.conversation import result_text
from ....core.engine.endings import CALL_INTERRUPTED
from ....core.protocol.errors import ToolError
from ....core.protocol.messages import ToolPart


class Repeated(ToolInvocationError, ToolError):
    """Refuses a call that was made before. A `ToolNode` passes this kind of error to the model."""

    def __init__(self, earlier: ToolPart) -> None:
        self.message = (
            "This call was made earlier in this answer, so it was not run again. "
            f"Its result: {result_text(earlier)}"
        )
        Exception.__init__(self, self.message)


class RepeatGuard(BaseCallbackHandler):
    """Refuses the calls from before Continue, apart from those whose tool never started.

    `open_ids` maps the graph's id of each call that had no result then to its id in the message.
    `continued` has the ids of the calls from before Continue. A model may ask for any other again,
    as it could have if the graph had not been given a new prompt.
    """

    run_inline = raise_error = True

    def __init__(
        self, earlier: Iterable[ToolPart], open_ids: Mapping[str, str], continued: Container[str]
    ) -> None:
        self._continued = continued
        self._earlier = [call for call in earlier if call.error_text != CALL_INTERRUPTED]
        self._open_ids = open_ids
        self._made: list[ToolCall] = []
        """The calls that models have made since."""

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        for generation in (each for choices in response.generations for each in choices):
            if isinstance(message := getattr(generation, "message", None), AIMessage):
                self._made += message.tool_calls

    def on_tool_start(self, serialized: Any, input_str: str, **facts: Any) -> None:
        name, call_id, arguments = serialized["name"], facts["tool_call_id"], facts["inputs"]
        is_new = any(
            made["name"] == name and (made["id"] == call_id or made["args"] == arguments)
            for made in self._made
        )
        open_id = self._open_ids.get(call_id)
        if open_id and not is_new and all(c.tool_call_id != open_id for c in self._earlier):
            return  # This call never started, even if an earlier one had the same input.
        for call in [call for call in self._earlier if call.tool_name == name]:
            if not is_new:
                # Middleware may have changed the input, so the id counts too.
                if call.input == arguments or call.tool_call_id == open_id:
                    raise Repeated(call)
            elif call.input == arguments and call.tool_call_id in self._continued:
                # A model that asks yet again has seen this refusal, so that call may run.
                self._earlier = [other for other in self._earlier if other is not call]
                raise Repeated(call)
