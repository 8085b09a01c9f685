"""Our messages as pydantic-ai's, and its stream events as our output."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import replace

import anyio.lowlevel

from ...core.agents.model import ModelOutput
from ...core.agents.prompting.conversation import result_text
from ...core.protocol import codec
from ...core.protocol.codec import JsonObject
from ...core.protocol.content import File
from ...core.protocol.messages import Message, ReasoningPart, TextPart, ToolPart
from ...core.protocol.records import ProviderMetadata
from ..extras import needs_extra
from .content import Item, Media, content_of
from .held_bytes import HeldBytes
from .metadata import PYDANTIC_AI, kept
from .sources import SourceWriter

with needs_extra("pydantic-ai"):
    from pydantic_ai import messages as ai

__all__ = ["PartWriter", "to_model_messages"]

_ResponsePart = ai.TextPart | ai.ThinkingPart | ai.ToolCallPart
_KEPT = {"id": str, "signature": str, "provider_name": str, "provider_details": dict}


async def to_model_messages(messages: Iterable[Message]) -> list[ai.ModelMessage]:
    """Convert prompt messages, as the builder gives them, with the signatures `PartWriter` kept.

    A file's URL is never passed on as a file, because pydantic-ai would download it from this
    server for some providers.
    """
    converted: list[ai.ModelMessage] = []
    for message in messages:
        if message.role == "system":
            converted.append(ai.ModelRequest([ai.SystemPromptPart(message.text)]))
        elif message.role == "user":
            items = [await _user_item(item) for item in content_of(message)]
            content = items[0] if len(items) == 1 and isinstance(items[0], str) else items
            converted.append(ai.ModelRequest([ai.UserPromptPart(content)]))
        else:
            parts = _without_cut_reasoning(list(_response_parts(message)))
            provider = next((part.provider_name for part in parts if part.provider_name), None)
            converted.append(ai.ModelResponse(parts, provider_name=provider))
            if calls := message.tool_calls:
                converted.append(ai.ModelRequest([_result(call) for call in calls]))
    return converted


class PartWriter:
    """Writes the events of one model response to `output`. A call's key is its part's index.

    Other events, and the calls of tools that the provider runs itself, are passed over.
    """

    def __init__(self, output: ModelOutput) -> None:
        self.has_output = False
        self._output = output
        self._parts: dict[int, _ResponsePart] = {}
        self._open: int | None = None
        self._has_input: set[int] = set()

    def write(self, event: object) -> None:
        """Take the next event."""
        if isinstance(event, ai.PartDeltaEvent):
            if event.index in self._parts:
                self._delta(event.index, event.delta)
        elif isinstance(event, ai.PartStartEvent):
            self._start(event.index, event.part)
        elif isinstance(event, ai.PartEndEvent):
            self._end(event.index, event.part)

    def finish(self, response: ai.ModelResponse) -> None:
        """Write what only the whole response has: the words of a refusal, and the sources."""
        refusal = (response.provider_details or {}).get("refusal")
        if isinstance(refusal, str) and not response.text:
            self._output.end_part()
            self._output.text(refusal)
        SourceWriter(self._output, HeldBytes()).add([*_sources(response)])

    def _start(self, index: int, part: ai.ModelResponsePart) -> None:
        if isinstance(part, ai.ToolCallPart):
            if index not in self._parts:
                self.has_output = True
                self._output.tool_call(index, part.tool_name, part.tool_call_id)
            self._parts[index] = part
            self._input(index, part.args)
        elif isinstance(part, ai.TextPart | ai.ThinkingPart):
            self._parts[index] = part
            self._write_text(index, part.content, _metadata(part))
        elif isinstance(part, ai.FilePart):
            self.has_output = True
            self._output.content(File(part.content.data_uri, part.content.media_type))

    def _delta(self, index: int, delta: ai.ModelResponsePartDelta) -> None:
        part = self._parts[index]
        if isinstance(delta, ai.ToolCallPartDelta):
            self._input(index, delta.args_delta)
            if delta.provider_details:
                self._output.tool_input(index, "", _metadata(delta.apply(part)))
        elif isinstance(delta, ai.TextPartDelta | ai.ThinkingPartDelta):
            metadata = None
            if delta.provider_details or getattr(delta, "signature_delta", None):
                # The delta is applied without its text, or each one would copy all the text so far.
                part = self._parts[index] = replace(delta, content_delta="").apply(part)
                metadata = _metadata(part)
            self._write_text(index, delta.content_delta or "", metadata)

    def _end(self, index: int, part: ai.ModelResponsePart) -> None:
        if isinstance(part, ai.ToolCallPart) and index in self._parts:
            # Input that comes as an object may be merged with more until here.
            if part.args and index not in self._has_input:
                self._input(index, codec.dumps(part.args).decode())
            self._output.tool_input(index, "", _metadata(part))
        elif index == self._open:
            if isinstance(part, ai.ThinkingPart) and part.provider_name:
                # Only reasoning with this mark goes back: Claude refuses another model's as text.
                self._output.reasoning("", {PYDANTIC_AI: {"provider_name": part.provider_name}})
            self._output.end_part()
            self._open = None

    def _input(self, index: int, text: object) -> None:
        if text and isinstance(text, str):
            self._has_input.add(index)
            self._output.tool_input(index, text)

    def _write_text(self, index: int, text: str, metadata: ProviderMetadata | None) -> None:
        if text or metadata:
            if index != self._open:
                self._output.end_part()
                self._open, self.has_output = index, True
            is_text = isinstance(self._parts[index], ai.TextPart)
            (self._output.text if is_text else self._output.reasoning)(text, metadata)


def _sources(response: ai.ModelResponse) -> Iterator[JsonObject]:
    texts = (part for part in response.parts if isinstance(part, ai.TextPart))
    for source in (s for text in texts for cited in text.citations or () for s in cited.sources):
        if isinstance(source, ai.WebCitationSource):
            yield {"url": source.url, "title": source.title}
        else:
            yield {"filename": source.title}


def _metadata(part: object) -> ProviderMetadata | None:
    fields = {name: value for name in _KEPT if (value := getattr(part, name, None))}
    return {PYDANTIC_AI: codec.plain(fields)} if fields.keys() - {"provider_name"} else None


def _restored(metadata: ProviderMetadata | None, *, signed: bool = False) -> JsonObject:
    return {
        name: value
        for name, value in kept(metadata, PYDANTIC_AI).items()
        if value.__class__ is _KEPT.get(name) and (signed or name != "signature")
    }


def _response_parts(message: Message) -> Iterator[_ResponsePart]:
    for part in message.parts:
        if isinstance(part, TextPart):
            yield ai.TextPart(part.text, **_restored(part.provider_metadata))
        elif isinstance(part, ReasoningPart):
            if fields := _restored(part.provider_metadata, signed=True):
                yield ai.ThinkingPart(part.text, **fields)
        elif isinstance(part, ToolPart):
            fields = _restored(part.call_provider_metadata)
            yield ai.ToolCallPart(part.tool_name, part.input, part.tool_call_id, **fields)


def _without_cut_reasoning(parts: list[_ResponsePart]) -> list[_ResponsePart]:
    """Leave out the reasoning whose answer was stopped, which Anthropic and OpenAI refuse.

    OpenAI wants the id of the item after it, and an item has that only once it is whole.
    """
    whole: list[_ResponsePart] = []
    following: _ResponsePart | None = None
    for part in reversed(parts):
        if not isinstance(part, ai.ThinkingPart):
            following = part
        # OpenRouter's blocks name their format. They may come after the calls that they sign.
        elif "format" not in (part.provider_details or ()) and (
            following is None or ((part.id or "").startswith("rs_") and not following.id)
        ):
            continue
        whole.append(part)
    return whole[::-1]


def _result(call: ToolPart) -> ai.ToolReturnPart:
    result = ai.ToolReturnPart(call.tool_name, result_text(call), call.tool_call_id)
    if call.state != "output-available":
        result.outcome = "denied" if call.state == "output-denied" else "failed"
    return result


async def _user_item(item: Item) -> ai.UserContent:
    if not isinstance(item, Media):
        return str(item)
    data = io.BytesIO()
    for block in item.blocks():
        data.write(block)
        await anyio.lowlevel.checkpoint()
    return ai.BinaryContent(data.getvalue(), media_type=item.media_type)
