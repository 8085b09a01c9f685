"""Turns a UI message into AG-UI messages. Streams and snapshots both use it, so they agree.

Each part of an answer is one AG-UI message, and a call's result is another. An id is the answer's,
a tilde and the part's position: `A~3`. The result of that call is `A~3r`, and part 1 of the
sub-agent behind it is `A~3.1`. The answer's first text or call has the bare id `A`.
"""

import re
from collections.abc import Iterator

import attrs

from ....core.chats.chat import as_object
from ....core.engine.endings import ON_HOLD
from ....core.protocol import codec
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.content import Content, Data, File
from ....core.protocol.errors import ChunkError
from ....core.protocol.json_shapes import as_dict
from ....core.protocol.messages import Message, Part, ReasoningPart, TextPart, ToolPart
from ....core.protocol.records import UNSET

STATE = "shared-state"
"""Data with this name is the front end's shared state."""

ROLE = "agUiRole"
"""The key in a user message's metadata that says that it came as a `developer` message."""

_SUFFIX = re.compile(r"~[\d.]+r?$")


@attrs.frozen
class Entry:
    """One AG-UI message. `place` has the positions of its part, from the answer's own down."""

    place: tuple[int, ...]
    wire: JsonObject
    is_streaming: bool = False


@attrs.frozen
class Subagent:
    """The start of a sub-agent's messages, with the fields of `SUBAGENT_STARTED`."""

    fields: JsonObject
    result_id: str
    """The id that the result of its call has, or will have."""


def stored_id(message_id: str) -> str:
    """Return the id of the answer that an AG-UI message is a part of."""
    return _SUFFIX.sub("", message_id)


def to_ag_ui(message: Message) -> list[JsonObject]:
    """Return a stored message as a snapshot holds it."""
    if message.role == "user":
        content = user_content(message)
        role = role_of("user", message.metadata) if isinstance(content, str) else "user"
        return [{"id": message.id, "role": role, "content": content}]
    mapper = PartMapper(message.id)
    items = (item for index, part in enumerate(message.parts) for item in mapper.map(index, part))
    return [item.wire for item in items if isinstance(item, Entry)]


def role_of(role: str, metadata: Json) -> str:
    """Return the role that a message has in the client."""
    return "developer" if as_object(metadata).get(ROLE) == "developer" else role


def user_content(message: Message) -> Json:
    """Return the `content` of a user's message. AG-UI has no place in it for data parts."""
    parts = [part for part in message.parts if isinstance(part, TextPart | File)]
    if len(parts) <= 1 and not any(isinstance(part, File) for part in parts):
        return message.text
    return [
        _media_part(part) if isinstance(part, File) else {"type": "text", "text": part.text}
        for part in parts
    ]


def state_in(message: Message) -> Json:
    """Return the state that an answer has set, or `UNSET`."""
    states = (p.data for p in reversed(message.parts) if isinstance(p, Data) and p.name == STATE)
    return next(states, UNSET) if message.role == "assistant" else UNSET


def subagent_message(call: ToolPart) -> Message | None:
    """Return the message of the sub-agent behind a call, if it is one that `as_tool` made."""
    match call.output:
        case {"id": str(), "role": "assistant", "parts": list()} if call.provider_executed:
            try:
                return Message.from_wire(call.output)
            except ChunkError:
                return None
        case _:
            return None


class PartMapper:
    """Maps the parts of one answer. Each part's first mapping has to come in the parts' order."""

    def __init__(self, message_id: str) -> None:
        self._message_id = message_id
        self._first_said: int | None = None

    def map(self, index: int, part: Part) -> Iterator[Entry | Subagent]:
        """Return the messages for a part as it now stands."""
        if self._first_said is None and isinstance(part, TextPart | ToolPart):
            self._first_said = index
        return self._map((index,), part, {})

    def _map(
        self, place: tuple[int, ...], part: Part, owner: JsonObject
    ) -> Iterator[Entry | Subagent]:
        long_id = f"{self._message_id}~{'.'.join(map(str, place))}"
        head = {"id": self._message_id if place == (self._first_said,) else long_id, **owner}
        if isinstance(part, TextPart | ReasoningPart):
            role = "assistant" if isinstance(part, TextPart) else "reasoning"
            wire = {**head, "role": role, "content": part.text}
            yield Entry(place, wire, part.state == "streaming")
        elif isinstance(part, ToolPart):
            if not owner or _is_subagents_own(part):
                yield from self._map_call(place, part, head, long_id)
        elif isinstance(part, Content) and not (isinstance(part, Data) and part.name == STATE):
            yield Entry(place, {**head, "role": "activity", **_activity(part)})

    def _map_call(
        self, place: tuple[int, ...], call: ToolPart, head: JsonObject, long_id: str
    ) -> Iterator[Entry | Subagent]:
        parent, result_id = head.get("subagentRunId"), f"{long_id}r"
        # A sub-agent's call ids are unique only within its own message.
        call_id = f"{long_id}c" if parent else call.tool_call_id
        function = {"name": call.tool_name, "arguments": _arguments(call)}
        calls = [{"id": call_id, "type": "function", "function": function}]
        wire = {**head, "role": "assistant", "toolCalls": calls}
        yield Entry(place, wire, call.state == "input-streaming")
        if child := subagent_message(call):
            fields = {"subagentRunId": call_id, "name": call.tool_name}
            fields |= {"parentToolCallId": call_id, "parentMessageId": head["id"]}
            fields |= {"parentSubagentRunId": parent} if parent else {}
            yield Subagent(fields, result_id)
            for index, part in enumerate(child.parts):
                yield from self._map((*place, index), part, {"subagentRunId": call_id})
        if call.is_settled and call.error_text != ON_HOLD:
            result = {**head, "id": result_id, "role": "tool", "toolCallId": call_id}
            yield Entry(place, result | _result(call, child))


def _is_subagents_own(call: ToolPart) -> bool:
    """Return whether a call needed no client. The parent's message has a copy of any other."""
    return bool(call.provider_executed) and call.approval is None


def _arguments(call: ToolPart) -> str:
    if isinstance(call.raw_input, str):
        return call.raw_input
    return "" if call.input is UNSET else _as_text(call.input)


def _result(call: ToolPart, child: Message | None) -> JsonObject:
    """Return a result's fields. `TOOL_CALL_RESULT` has no `error`, so metadata marks a failure."""
    if call.state == "output-denied":
        reason = call.approval and call.approval.reason
        text = f"The user denied this call: {reason}" if reason else "The user denied this call."
        return {"content": text, "metadata": {"state": call.state}}
    if call.state == "output-error":
        return {"content": call.error_text or "", "metadata": {"state": call.state}}
    if child and "output" in as_dict(child.metadata):
        return {"content": _as_text(child.metadata["output"])}
    return {"content": _as_text(None if call.output is UNSET else call.output)}


def _activity(part: Content) -> JsonObject:
    if isinstance(part, Data):
        content = part.data if part.data.__class__ is dict else {"value": part.data}
        return {"activityType": part.name, "content": content}
    fields = part.to_wire()
    return {"activityType": fields.pop("type"), "content": fields}


def _media_part(file: File) -> JsonObject:
    kind = file.media_type.partition("/")[0]
    part: JsonObject = {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": {"type": "url", "value": file.url, "mimeType": file.media_type},
    }
    return part | ({"metadata": {"filename": file.filename}} if file.filename else {})


def _as_text(value: Json) -> str:
    return value if isinstance(value, str) else codec.dumps(value).decode()
