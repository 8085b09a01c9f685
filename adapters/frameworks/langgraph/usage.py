"""Counts a graph's model calls, also those inside tools and those that are not streamed."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult

from ....core.agents.metering import OutputCounter
from ....core.agents.prompting.tokens import FRAME_TOKENS, count_overhead, count_tokens
from ....core.agents.stage_context import StageContext
from ....core.engine.meter import MeteredCall
from ....core.protocol.codec import JsonObject
from ....core.protocol.usage import Usage
from ...models.reported_usage import billed_usage
from ..threads import LoopCaller


class UsageListener(BaseCallbackHandler):
    """Meters one run's model calls. Callbacks come from any thread, even after the run's end."""

    run_inline = True
    raise_error = True

    def __init__(self, ctx: StageContext) -> None:
        self.total = Usage()
        """What providers have reported."""
        self._ctx = ctx
        self._on_loop = LoopCaller()
        self._calls: dict[UUID, MeteredCall] = {}
        self._outputs: dict[UUID, OutputCounter] = {}

    def close(self, *, were_sent: bool = True) -> None:
        """End the calls that are open. Those that were held back before their request are free."""
        for call in self._calls.values():
            (call.cut if were_sent else call.fail)()

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **facts: Any
    ) -> None:
        self.on_llm_start(serialized, [message.text for message in messages[0]], **facts)

    def on_llm_start(self, serialized: Any, prompts: list[str], **facts: Any) -> None:
        metadata: dict[str, Any] = facts.get("metadata") or {}
        parameters: dict[str, Any] = facts.get("invocation_params") or {}
        estimate = count_overhead(None, parameters.get("tools") or ())
        estimate += FRAME_TOKENS * len(prompts) + count_tokens("".join(prompts))
        model, key = str(metadata.get("ls_model_name", "")), facts["run_id"]
        output = self._outputs[key] = OutputCounter()

        def begin() -> None:
            self._calls[key] = self._ctx.begin_model_call(model, estimate, output.count)

        self._on_loop(begin)

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **facts: Any) -> None:
        add, message = self._outputs[facts["run_id"]].add, getattr(chunk, "message", None)
        add(token if isinstance(token, str) else getattr(message, "text", ""))
        for piece in getattr(message, "tool_call_chunks", ()):
            add(piece["args"] or "")

    def on_llm_end(self, response: LLMResult, **facts: Any) -> None:
        first = next((choices[0] for choices in response.generations if choices), None)
        message, output = getattr(first, "message", None), self._outputs.pop(facts["run_id"])
        usage, model, is_cached = Usage(), None, False
        if isinstance(message, AIMessage):
            usage, model = _read_usage(message), message.response_metadata.get("model_name")
            # LangChain's own cache marks its answers in this way, and leaves their old counts.
            is_cached = dict(message.usage_metadata or {}).get("total_cost") == 0

        def end() -> None:
            call = self._calls.pop(facts["run_id"])
            if is_cached:
                call.fail()
                return
            if first and not output.count():
                output.add(first.text)
            call.model = model or call.model
            call.finish(usage)
            self.total += usage

        self._on_loop(end)

    def on_llm_error(self, error: BaseException, **facts: Any) -> None:
        def end() -> None:
            if call := self._calls.pop(facts["run_id"], None):
                (call.fail if isinstance(error, Exception) else call.cut)()

        self._outputs.pop(facts["run_id"], None)
        self._on_loop(end)


def _read_usage(message: AIMessage) -> Usage:
    used: JsonObject = dict(message.usage_metadata or {})
    details = used.get("input_token_details", {}) | used.get("output_token_details", {})

    def detail(name: str) -> int:
        # OpenAI's service tier may come before the name, as in `flex_cache_read`.
        return sum(count or 0 for key, count in details.items() if key.endswith(name))

    return billed_usage(
        {
            **used,
            "cached_tokens": detail("cache_read"),
            "cache_write_tokens": detail("cache_creation"),
            "reasoning_tokens": detail("reasoning"),
        }
    )
