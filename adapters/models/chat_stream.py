"""Reads a Chat Completions answer. It does no I/O, and runs for every token."""

from collections.abc import Container, Iterator

from ...core.agents.model import ModelOutput, ModelResponse
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.content import File, SourceUrl
from ...core.protocol.errors import ModelError
from ...core.protocol.messages import new_id
from ...core.protocol.usage import Usage
from .chat_calls import CallSorter
from .chat_held import HeldBytes, ReasoningBlocks
from .event_stream import EventReader
from .failures import Rejection
from .finish_reasons import NOT_FINISHED, finish_reason
from .metadata import CHAT_COMPLETIONS

_FAILED = ("error", "abort", "cancel", "insufficient_system_resource", "malformed")
_BESIDE_TEXT = (
    *("reasoning_content", "reasoning", "reasoning_details"),
    *("refusal", "tool_calls", "extra_content", "annotations", "images"),
)


class AnswerReader(EventReader):
    """Takes the lines of a response body and writes what they say to `output`."""

    API = "Chat Completions"

    def __init__(self, output: ModelOutput, tools: Container[str]) -> None:
        super().__init__()
        self._output = output
        self._calls = CallSorter(output, tools, held := HeldBytes())
        self._reason = ""
        self._usage = Usage()
        self._model: str | None = None
        self._reasoning_field: str | None = None
        self._details = ReasoningBlocks(held)
        self._text: list[str] = []
        """Text that came in one read. No viewer could get it piece by piece, so it is one delta."""

    @property
    def is_whole(self) -> bool:
        """Whether the server has said that the answer is complete."""
        if self._reason:
            return True
        # Some servers give no reason, but a gateway may also add [DONE] to a stream that was cut.
        return self.is_done and self.has_output and all(c.has_ended() for c in self._calls.calls)

    def finish(self) -> ModelResponse:
        """Write what was held back and say how the answer ended. Call it once `is_whole`."""
        self._keep_details()
        self._calls.finish()
        reason = finish_reason(self._reason, has_calls=bool(self._calls.calls))
        return ModelResponse(reason, self._usage, self._model)

    def _flush(self) -> None:
        self._write_text()
        if self._calls.calls:
            self._calls.write_input()

    def _event(self, event: JsonObject) -> None:
        choices = event.get("choices")
        if event.get("error") or (not choices and self._is_failure(event)):
            raise Rejection(200, event)
        if not self._model:
            self._model = event.get("model")
        if usage := event.get("usage"):
            read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
            self._usage = Usage(int(read or 0), int(written or 0))
        for choice in choices or ():
            if delta := choice.get("delta") or (not self.has_output and choice.get("message")):
                text = delta.get("content")
                has_more = len(delta) > 1 and any(map(delta.get, _BESIDE_TEXT))
                if has_more or text.__class__ is not str or self._details.blocks:
                    self._write_text()
                    self._delta(delta)
                elif text:
                    self.has_output = True
                    self._text.append(text)
            if reason := choice.get("finish_reason"):
                self._end(reason.lower(), choice)

    def _write_text(self) -> None:
        if self._text:
            text, self._text = codec.join_text(self._text), []
            self._has_news = True
            self._output.text(text)

    def _is_failure(self, event: JsonObject) -> bool:
        return self._is_error or "error" in (event.get("object"), event.get("type"))

    def _end(self, reason: str, choice: JsonObject) -> None:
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

    def _delta(self, delta: JsonObject) -> None:
        # Some servers send the same reasoning under both names.
        if thought := delta.get("reasoning_content"):
            self._think(thought, "reasoning_content")
        elif thought := delta.get("reasoning"):
            self._think(thought, "reasoning")
        for detail in delta.get("reasoning_details") or ():
            self._details.add(detail)
        if content := delta.get("content") or delta.get("refusal"):
            self._say(content)
        if fragments := delta.get("tool_calls"):
            self._begin_answer()
            for fragment in fragments:
                self._has_news |= self._calls.add(fragment)
        if "extra_content" in delta:
            self._calls.sign_last(delta)
        if "annotations" in delta or "images" in delta:
            for part in _attached(delta):
                self.has_output = self._has_news = True
                self._output.content(part)

    def _think(self, text: Json, field: str | None) -> None:
        if not isinstance(text, str):
            raise TypeError("reasoning is not text")
        self.has_output = True
        self._has_news |= bool(text)
        if field == self._reasoning_field:
            self._output.reasoning(text)
        else:
            self._reasoning_field = field
            self._output.reasoning(text, {CHAT_COMPLETIONS: {"field": field}})

    def _say(self, content: Json) -> None:
        if isinstance(content, str):
            self._begin_answer()
            self._has_news |= bool(content)
            self._output.text(content)
            return
        # Mistral's reasoning models send a list of typed blocks.
        for block in content:
            if block["type"] == "thinking":
                self._think("".join(item.get("text", "") for item in block["thinking"]), None)
            elif block["type"] == "text":
                self._say(block["text"])

    def _begin_answer(self) -> None:
        self.has_output = True
        if self._details.blocks:
            self._keep_details()

    def _keep_details(self) -> None:
        if details := self._details.take():
            self._output.reasoning("", {CHAT_COMPLETIONS: {"details": details}})


def _attached(delta: JsonObject) -> Iterator[File | SourceUrl]:
    for note in delta.get("annotations") or ():
        if cited := note.get("url_citation"):
            yield SourceUrl(new_id(), cited["url"], cited.get("title"))
    for image in delta.get("images") or ():
        url: str = image["image_url"]["url"]
        yield File(url, url[5 : url.index(";")] if url.startswith("data:image/") else "image/*")
