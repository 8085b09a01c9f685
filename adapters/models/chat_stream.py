"""Reads a Chat Completions answer. It does no I/O, and runs for every token."""

from collections.abc import Collection

from ...core.agents.model import ModelOutput, ModelResponse
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.content import File
from ...core.protocol.errors import ModelError
from ...core.protocol.usage import Usage
from .chat_calls import CallSorter
from .chat_reasoning import BLOCK_FIELDS, TEXT_FIELDS, ReasoningWriter, text_in
from .event_stream import EventReader
from .failures import Rejection
from .finish_reasons import NOT_FINISHED, finish_reason
from .held_bytes import HeldBytes
from .reported_usage import billed_usage
from .sources import SourceWriter
from .think_tags import ThinkTags

_FAILED = ("error", "abort", "cancel", "insufficient_system_resource", "malformed")
_SOURCES = (
    "annotations",
    "search_results",
    "citations",
    "executed_tools",
    "provider_specific_fields",
)
_MOST_COUNTS = 100
_REASONING = frozenset({*TEXT_FIELDS, *BLOCK_FIELDS})
_RARE = frozenset({*_SOURCES, "refusal", "function_call", "extra_content", "images"})
_BESIDE_TEXT = _REASONING | _RARE | {"tool_calls"}


class AnswerReader(EventReader):
    """Takes the lines of a response body and writes what they say to `output`.

    `tools` has the names that the model was offered. `origin` is kept with what may go back.
    """

    API = "Chat Completions"

    def __init__(self, output: ModelOutput, tools: Collection[str], origin: str) -> None:
        super().__init__()
        self._output = output
        self._calls = CallSorter(output, tools, held := HeldBytes(), origin)
        self._reasoning = ReasoningWriter(output, held, origin)
        self._sources = SourceWriter(output, held)
        self._tags = ThinkTags(output.text, output.reasoning)
        self._reason = ""
        self._is_refusal = False
        self._counts: JsonObject = {}
        self._model: str | None = None
        self._text: list[str] = []
        """The text of one network read. It has arrived together, so it is written as one delta."""

    @property
    def is_whole(self) -> bool:
        """Whether the server has said that the answer is complete."""
        if self._reason:
            return True
        # Some servers give no reason, but a gateway may also add [DONE] to a stream that was cut.
        return self.is_done and self.has_output and all(c.has_ended() for c in self._calls.calls)

    @property
    def usage(self) -> Usage | None:
        return usage if (usage := billed_usage(self._counts)).total_tokens else None

    def finish(self) -> ModelResponse:
        """Write what was held back and say how the answer ended."""
        self._tags.end()
        self._reasoning.keep_blocks()
        self._calls.finish()
        reason = finish_reason(self._reason, has_calls=bool(self._calls.calls))
        if self._is_refusal and reason == "stop":
            reason = "content-filter"
        return ModelResponse(reason, billed_usage(self._counts), self._model)

    def _flush(self) -> None:
        if self._text:
            text, self._text = codec.join_text(self._text), []
            self._found_output = True
            self._tags.write(text)
        if self._calls.calls:
            self._calls.write_input()

    def _event(self, event: JsonObject) -> None:
        choices = event.get("choices")
        if event.get("usage") or "x_groq" in event:
            self._count(event.get("usage") or (event["x_groq"] or event).get("usage"))
        if "error" in event or not choices:
            self._check(event)
        if not self._model:
            self._model = event.get("model")
        for choice in choices or ():
            delta = choice.get("delta")
            text = delta.get("content") if delta else None
            if not (text and text.__class__ is str):
                if "usage" in choice:
                    self._count(choice["usage"])
                if delta := delta or (not self.has_output and choice.get("message")):
                    self._delta(delta)
            elif len(delta) > 1 or self._reasoning.blocks:
                self._text_among_others(text, delta)
            else:
                self.has_output = True
                self._text.append(text)
            if reason := choice.get("finish_reason"):
                self._end(reason.lower(), choice)
        if "citations" in event or "search_results" in event or "web_search" in event:
            self._cite(event.get("search_results"), event.get("web_search"), event.get("citations"))

    def _text_among_others(self, text: str, delta: JsonObject) -> None:
        """Take text from a delta with more fields. Many servers send nulls with every token."""
        for field, value in delta.items():
            if value and field in _BESIDE_TEXT:
                return self._delta(delta)
        if self._reasoning.blocks:
            self._reasoning.keep_blocks()
        self.has_output = True
        return self._text.append(text)

    def _check(self, event: JsonObject) -> None:
        is_named = self._is_error or "error" in (event.get("object"), event.get("type"))
        if event.get("error") or (is_named and not event.get("choices")):
            raise Rejection(200, event)

    def _count(self, usage: Json) -> None:
        """Take a `usage` object, which may have only some counts. The latest of each holds."""
        if usage.__class__ is dict:
            if len(self._counts) > _MOST_COUNTS:
                self._counts.clear()
            for name, count in usage.items():
                if count:
                    self._counts[name] = count

    def _end(self, reason: str, choice: JsonObject) -> None:
        self._count(choice.get("usage"))
        if choice.get("error"):
            raise Rejection(200, choice)
        if reason in NOT_FINISHED:
            return
        is_known = finish_reason(reason, has_calls=False) != "other"
        if not is_known and (word := next((word for word in _FAILED if word in reason), None)):
            raise ModelError(
                f"The model server gave up on the answer ({word}).",
                kind="unavailable",
                retryable=True,
            )
        self._reason = reason
        if message := choice.get("message"):
            self._cite(*map(message.get, _SOURCES))

    def _delta(self, delta: JsonObject) -> None:
        if self._text:
            self._flush()
        if not _REASONING.isdisjoint(delta) and self._reasoning.add(delta):
            self._note_reasoning()
        if content := delta.get("content"):
            self._write_text(content)
        if fragments := delta.get("tool_calls"):
            self._add_calls(fragments)
        if not _RARE.isdisjoint(delta):
            self._rare_fields(delta)

    def _add_calls(self, fragments: list[JsonObject]) -> None:
        if self._reasoning.blocks or not self._calls.calls:
            self._begin_answer()
            self._tags.end()
        for fragment in fragments:
            self._found_output |= self._calls.add(fragment)

    def _rare_fields(self, delta: JsonObject) -> None:
        # Some servers send a refusal as content too, and a call in both of the fields for it.
        if refusal := delta.get("refusal"):
            self._is_refusal = True
            if not delta.get("content"):
                self._write_text(refusal)
        if (legacy := delta.get("function_call")) and not delta.get("tool_calls"):
            self._add_calls([{"function": legacy}])
        if "extra_content" in delta:
            self._calls.sign_last(delta)
        if any(map(delta.get, _SOURCES)):
            self._cite(*map(delta.get, _SOURCES))
        for image in delta.get("images") or ():
            url: str = image["image_url"]["url"]
            kind = url[5:].partition(";")[0] if url.startswith("data:image/") else "image/*"
            self.has_output = self._found_output = True
            self._output.content(File(url, kind))

    def _write_text(self, content: Json) -> None:
        """Take text, or the typed blocks of Mistral and Databricks."""
        if isinstance(content, str):
            self._begin_answer()
            self._found_output |= bool(content)
            self._tags.write(content)
            return
        for block in [content] if content.__class__ is dict else content:
            kind = "text" if isinstance(block, str) else block.get("type", "text")
            if kind in ("thinking", "reasoning") and (thought := text_in(block)):
                self._note_reasoning()
                self._output.reasoning(thought)
            elif kind in ("text", "output_text", "refusal"):
                self._is_refusal |= kind == "refusal"
                self._write_text(text_in(block))

    def _note_reasoning(self) -> None:
        self._found_output = True
        if not self.has_output:
            self.has_output = True
            # A server that sets reasoning apart has taken out the tags, so any others are text.
            self._tags.end()

    def _cite(self, *cited: Json) -> None:
        if self._sources.differs(listed := [*cited]):
            self._flush()
            if self._sources.add(listed):
                self.has_output = self._found_output = True

    def _begin_answer(self) -> None:
        self.has_output = True
        if self._reasoning.blocks:
            self._reasoning.keep_blocks()
