"""Turns the chat into LangChain's messages."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from attrs import evolve
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from ....core.agents.prompting.conversation import result_text
from ....core.agents.stage_context import annotation, sources_of
from ....core.protocol.messages import Message, TextPart
from ...models.content import Item, Media, content_of
from .interrupts import is_interrupt
from .shown import REWRITTEN


def as_kept(message: Message, aside: Collection[str]) -> Message:
    """Return an answer as its graph kept it: with rewritten text, and nothing of these sources."""
    parts, replaced = list(message.parts), set[str]()
    for index, source in enumerate(sources_of(message)):
        part, text = parts[index], annotation(message, source, REWRITTEN)
        # Blank text reaches no model, and leaves the other parts at their positions.
        if source in aside:
            parts[index] = TextPart("")
        elif text is not None and isinstance(part, TextPart):
            parts[index] = TextPart("" if source in replaced else text)
            replaced.add(source)
    return evolve(message, parts=parts)


def to_langchain(messages: Iterable[Message], id_suffix: str = "") -> list[BaseMessage]:
    """Convert messages in the form of a `ModelRequest`. Each gets an id of its own.

    Reasoning is left out: providers want it back only within the turn that it belongs to.
    """
    converted: list[BaseMessage] = []
    for message in messages:
        for item in _convert(message):
            item.id = f"{message.id}:{len(converted)}{id_suffix}"
            converted.append(item)
    return converted


def _convert(message: Message) -> Iterator[BaseMessage]:
    if message.role == "system":
        yield SystemMessage(message.text)
    elif message.role == "user":
        blocks = [_block(item) for item in content_of(message)]
        if all(block["type"] == "text" for block in blocks):
            # Nodes tend to take a user's content for a string.
            yield HumanMessage("\n\n".join(block["text"] for block in blocks))
        else:
            yield HumanMessage([*blocks])
    else:
        calls = [call for call in message.tool_calls if not is_interrupt(call)]
        if calls or message.text:
            asked = [{"id": c.tool_call_id, "name": c.tool_name, "args": c.input} for c in calls]
            yield AIMessage(message.text, tool_calls=asked)
        for call in calls:
            yield ToolMessage(
                result_text(call),
                tool_call_id=call.tool_call_id,
                name=call.tool_name,
                status="success" if call.state == "output-available" else "error",
            )


def _block(item: Item) -> dict[str, Any]:
    if not isinstance(item, Media):
        return {"type": "text", "text": str(item)}
    kind, filename = item.media_type.partition("/")[0], item.file.filename
    return {
        "type": kind if kind in ("image", "audio") else "file",
        "mime_type": item.media_type,
        "base64": item.file.url[item.start :],
        "extras": {"filename": filename} if filename and kind == "application" else {},
    }
