"""Keeps a response's items with the parts of a message, and writes a step back as input items.

The server stores nothing, so an item's id and encrypted reasoning are kept in its part's metadata.
OpenAI refuses reasoning without the item that followed it, and that item's id without the
reasoning. So a step goes back with its ids only as far as it is an unbroken copy of the response.
The rest goes back as plain text and calls, which every server takes.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import attrs

from ...core.agents.prompting.conversation import result_text
from ...core.engine.memo import Memo
from ...core.protocol import codec
from ...core.protocol.codec import JsonObject
from ...core.protocol.messages import Message, Part, ReasoningPart, Said, TextPart, ToolPart
from ...core.protocol.records import ProviderMetadata
from .metadata import RESPONSES, kept


@attrs.frozen(kw_only=True)
class KeptItem:
    """What a part keeps of the output item that it came from."""

    origin: str = ""
    """Names the server and the model. No other can read the item's id or its reasoning."""
    index: int = -1
    """The item's place in the response, if the item was finished."""
    id: str = ""
    phase: str = ""
    encrypted: str = ""
    is_raw: bool = False
    """Whether the part's text is the reasoning itself, and not a summary of it."""
    follows_refusal: bool = False
    """Whether the server refused the items of the steps before this one."""

    def to_metadata(self) -> ProviderMetadata:
        """Return the metadata of the part."""
        return {RESPONSES: attrs.asdict(self, filter=lambda field, value: value != field.default)}

    @classmethod
    def of(cls, part: Part) -> Self:
        """Read a part's metadata. It may come from a client, so a wrong type is passed over."""
        if not isinstance(part, Said):
            return cls()
        is_call = isinstance(part, ToolPart)
        stored = kept(part.call_provider_metadata if is_call else part.provider_metadata, RESPONSES)
        fields = attrs.fields_dict(cls)
        return cls(**{k: v for k, v in stored.items() if k in fields and type(v) is fields[k].type})


async def first_replayed(messages: Sequence[Message], memo: Memo, origin: str) -> int:
    """Return the index of the latest step before which the server refused the kept items, or 0."""

    def find(index: int, message: Message) -> list[int]:
        items = map(KeptItem.of, message.parts if message.role == "assistant" else ())
        return [index for item in items if item.follows_refusal and item.origin == origin]

    return max(await memo.convert_at((first_replayed, origin), messages, find), default=0)


def step_items(step: Message, origin: str | None, *, with_phase: bool) -> Iterator[JsonObject]:
    """Yield the input items of a step. Only the ids and reasoning of `origin` go back."""
    said = [(part, KeptItem.of(part)) for part in step.parts if isinstance(part, Said)]
    while said and isinstance(said[-1][0], ReasoningPart):
        said.pop()
    unbroken = _unbroken_length(said, origin)
    # DeepSeek refuses any other item between two calls.
    rest = sorted(said[unbroken:], key=lambda pair: isinstance(pair[0], ToolPart))
    for index, (part, item) in enumerate([*said[:unbroken], *rest]):
        item_id = item.id if index < unbroken else ""
        if isinstance(part, TextPart):
            yield _message(part, item_id) | _field("phase", item.phase if with_phase else "")
        elif isinstance(part, ToolPart):
            yield _call(part) | _field("id", item_id)
        elif index < unbroken or (item.origin == origin and item.is_raw and not item.encrypted):
            yield _reasoning(part, item)
    for call in step.tool_calls:
        output = result_text(call)
        yield {"type": "function_call_output", "call_id": call.tool_call_id, "output": output}


def _unbroken_length(said: list[tuple[Said, KeptItem]], origin: str | None) -> int:
    """Return how many parts are the response's first items, with no reasoning at their end."""
    length = 0
    for index, (part, item) in enumerate(said):
        if item.origin != origin or item.index != index:
            break
        if not isinstance(part, ReasoningPart):
            length = index + 1
        elif not (item.encrypted or item.is_raw):
            # The server would look such an item up by its id, and it has stored nothing.
            break
    return length


def _message(part: TextPart, item_id: str) -> JsonObject:
    if not item_id:
        return {"type": "message", "role": "assistant", "content": part.text}
    text: JsonObject = {"type": "output_text", "text": part.text, "annotations": []}
    whole: JsonObject = {"id": item_id, "status": "completed", "content": [text]}
    return {"type": "message", "role": "assistant", **whole}


def _call(call: ToolPart) -> JsonObject:
    return {
        "type": "function_call",
        "call_id": call.tool_call_id,
        "name": call.tool_name,
        "arguments": codec.dumps(call.input).decode(),
    }


def _reasoning(part: ReasoningPart, item: KeptItem) -> JsonObject:
    wire: JsonObject = {"type": "reasoning", "summary": []}
    if item.is_raw:
        wire["content"] = [{"type": "reasoning_text", "text": part.text}]
    elif part.text:
        wire["summary"] = [{"type": "summary_text", "text": part.text}]
    return wire | _field("id", item.id) | _field("encrypted_content", item.encrypted)


def _field(name: str, value: str) -> JsonObject:
    return {name: value} if value else {}
