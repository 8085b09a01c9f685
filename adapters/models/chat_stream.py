"""Reads a Chat Completions answer. It does no I/O, and runs for every token."""

import codecs
from collections.abc import Container, Iterator

from ...core.agents.model import ModelOutput, ModelResponse
from ...core.protocol import codec
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.content import File, SourceUrl
from ...core.protocol.errors import JSONError, ModelError
from ...core.protocol.messages import new_id
from ...core.protocol.usage import Usage
from .chat_calls import CallSorter
from .chat_held import EVENT_LIMIT, HeldBytes, ReasoningBlocks
from .failures import Rejection
from .finish_reasons import NOT_FINISHED, finish_reason
from .metadata import CHAT_COMPLETIONS

_FAILED = ("error", "abort", "cancel", "insufficient_system_resource", "malformed")
_SIGNS_OF_LIFE = (b"", b"ping", b"keep-alive", b"keepalive", b"heartbeat")
_BESIDE_TEXT = (
    *("reasoning_content", "reasoning", "reasoning_details"),
    *("refusal", "tool_calls", "extra_content", "annotations", "images"),
)


class AnswerReader:
    """Takes the lines of a response body and writes what they say to `output`."""

    def __init__(self, output: ModelOutput, tools: Container[str]) -> None:
        self.has_output = False
        self.is_done = False
        """Whether `[DONE]` has come."""
        self._output = output
        self._has_news = False
        """Whether the current `feed` has found output, and not just keep-alives or empty events."""
        self._calls = CallSorter(output, tools, held := HeldBytes())
        self._reason = ""
        self._usage = Usage()
        self._model: str | None = None
        self._reasoning_field: str | None = None
        self._details = ReasoningBlocks(held)
        self._unparsed = bytearray()
        self._is_error = False
        self._text: list[str] = []
        """Text that came in one read. No viewer could get it piece by piece, so it is one delta."""

    @property
    def is_whole(self) -> bool:
        """Whether the server has said that the answer is complete."""
        if self._reason:
            return True
        # Some servers give no reason, but a gateway may also add [DONE] to a stream that was cut.
        return self.is_done and self.has_output and all(c.has_ended() for c in self._calls.calls)

    def feed(self, lines: list[bytes]) -> bool:
        """Take whole lines, and return whether they held any output.

        Raises `Rejection` for an error in them, and `ModelError` if they are malformed.
        """
        self._has_news = False
        try:
            for line in lines:
                if line[:7] == b"data: {" and not self._unparsed:
                    try:
                        event = codec.loads(line[6:])
                    except JSONError:
                        self._hold(line[6:])
                    else:
                        self._event(event)
                elif line or self._unparsed:
                    self._other_line(line.removeprefix(codecs.BOM_UTF8).strip())
        except (AttributeError, TypeError, KeyError) as error:
            raise ModelError(
                "The model server sent an event that is not in the Chat Completions format."
            ) from error
        finally:
            self._write_text()
            if self._calls.calls:
                self._calls.write_input()
        return self._has_news

    def finish(self) -> ModelResponse:
        """Write what was held back and say how the answer ended. Call it once `is_whole`."""
        self._keep_details()
        self._calls.finish()
        reason = finish_reason(self._reason, has_calls=bool(self._calls.calls))
        return ModelResponse(reason, self._usage, self._model)

    def end_of_body(self) -> None:
        """Take a last event that no blank line followed, or a body that is one JSON document."""
        try:
            codec.loads(self._unparsed)
        except JSONError:
            return
        self.feed([b""])

    def _other_line(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.strip()
        if not line:
            self._parse_held()
        elif field == b"data" and value == b"[DONE]":
            self._parse_held()
            self.is_done = True
        elif field == b"data":
            # Not every server puts a blank line between events.
            if value[:1] == b"{" and self._unparsed.endswith(b"}"):
                self._parse_held()
            self._hold(value)
        elif field == b"error":
            raise Rejection(200, value)
        elif field == b"event":
            self._is_error = value == b"error"
        elif field not in (b"", b"id", b"retry"):
            self._hold(line)

    def _hold(self, data: bytes) -> None:
        self._unparsed += data
        if len(self._unparsed) > EVENT_LIMIT:
            raise too_long()

    def _parse_held(self) -> None:
        data = bytes(self._unparsed)
        self._unparsed.clear()
        if data and self._is_error:
            raise Rejection(200, data)
        if data not in _SIGNS_OF_LIFE:
            try:
                event = codec.loads(data)
            except JSONError:
                raise ModelError(
                    "The model server sent an event that is not JSON.", retryable=True
                ) from None
            # Gemini wraps an error in a list.
            events: list[Json] = event if event.__class__ is list else [event]
            for item in filter(None, events):
                self._event(item)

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
            raise ModelError(f"The model server gave up on the answer ({word}).", retryable=True)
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


def too_long() -> ModelError:
    """Return the error for an event past the limit."""
    return ModelError(f"The model server sent an event of more than {EVENT_LIMIT >> 20} MiB.")


def _attached(delta: JsonObject) -> Iterator[File | SourceUrl]:
    for note in delta.get("annotations") or ():
        if cited := note.get("url_citation"):
            yield SourceUrl(new_id(), cited["url"], cited.get("title"))
    for image in delta.get("images") or ():
        url: str = image["image_url"]["url"]
        yield File(url, url[5 : url.index(";")] if url.startswith("data:image/") else "image/*")
