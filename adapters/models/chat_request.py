"""Writes a Chat Completions request in the form that a server takes."""

import re
from collections.abc import Iterator
from typing import Self

import attrs

from ...core.agents.model import ModelRequest, ToolSpec
from ...core.agents.prompting.conversation import result_text
from ...core.agents.prompting.files import stand_in
from ...core.protocol import codec
from ...core.protocol.codec import JsonObject
from ...core.protocol.long_text import LongText
from ...core.protocol.messages import Message, ToolPart
from .bodies import Body, write_body
from .chat_calls import SIGNATURES
from .chat_reasoning import reasoning_fields
from .content import (
    AUDIO_FORMATS,
    PDF,
    Item,
    Link,
    Media,
    TextFile,
    content_of,
    message_content,
    takes_media,
)
from .metadata import issued_by

_FOREIGN_CALL = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""What Gemini accepts in place of a signature, for a call that it did not make."""


@attrs.frozen(kw_only=True, cache_hash=True)
class Quirks:
    """The points on which servers disagree. The defaults suit most."""

    origin: str
    """Names the server and the model. No other is sent their reasoning or signatures."""
    token_limit: str = "max_tokens"
    image_links: bool = False
    """Whether it may fetch a user's link. One inside a private network could reach anything."""
    stream_options: bool = True
    response_format: bool = True
    null_content: bool = True
    """Whether a step with only calls has `null` for content. Anthropic and Bedrock refuse `""`."""
    signs_calls: bool = False
    """Whether a step's first call needs a thought signature, as with Gemini."""
    reasoning: bool | None = None
    """Always send reasoning back, never, or (`None`) where it came from such a server."""
    reasoning_is_set: bool = False

    def corrected(self, complaint: str) -> Self:
        """Return a copy with the changes that a server's error asks for."""
        changes: JsonObject = {}
        if "max_completion_tokens" in complaint:
            changes["token_limit"] = "max_completion_tokens"
        if "stream_options" in complaint:
            changes["stream_options"] = False
        if re.search("response_format|json_schema", complaint):
            changes["response_format"] = False
        if re.search(r"\bcontent\W.{0,60}\b(null|None)\b|NoneType", complaint):
            changes["null_content"] = False
        elif re.search(r"(content|text)\b.{0,60}\b(empty|blank)", complaint):
            # A gateway's passing fault may have said NoneType too.
            changes["null_content"] = True
        if re.search(r"missing.{0,8}thought.?signature", complaint, re.I):
            changes["signs_calls"] = True
        elif "extra_content" in complaint:
            changes["signs_calls"] = False
        if not self.reasoning_is_set and re.search(r"\breasoning(_content)?\b", complaint):
            if re.search("passed back|missing", complaint, re.I):
                changes["reasoning"] = True
            elif "messages" in complaint:
                changes["reasoning"] = False
        return attrs.evolve(self, **changes)


async def request_body(name: str, request: ModelRequest, quirks: Quirks) -> Body:
    """Return the JSON of a streaming request."""
    settings = request.settings
    body: JsonObject = {
        "model": name,
        "stream": True,
        "stream_options": {"include_usage": True} if quirks.stream_options else None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "seed": settings.seed,
        "stop": settings.stop_sequences or None,
        quirks.token_limit: settings.max_output_tokens,
    }
    if request.tools:
        body["tools"] = [{"type": "function", "function": _function(t)} for t in request.tools]
        choice = settings.tool_choice
        is_mode = choice in (None, "auto", "none", "required")
        body["tool_choice"] = (
            choice if is_mode else {"type": "function", "function": {"name": choice}}
        )
    elif request.output_schema and quirks.response_format:
        # Not beside tools: a server that enforces the schema leaves no way to call one.
        schema = {"name": "output", "schema": request.output_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    body.update(settings.extra)
    return await write_body(request, body, "messages", lambda _, m: _messages(m, quirks), quirks)


def _messages(message: Message, quirks: Quirks) -> Iterator[JsonObject]:
    if message.role != "assistant":
        items = [_item(item, quirks) for item in content_of(message)]
        yield {"role": message.role, "content": message_content(items, "text")}
        return
    wire: JsonObject = {"role": "assistant", "content": message.text}
    if calls := message.tool_calls:
        wire["content"] = wire["content"] or (None if quirks.null_content else "")
        first, *_ = wire["tool_calls"] = [_call(call, quirks.origin) for call in calls]
        if quirks.signs_calls and first.keys().isdisjoint(SIGNATURES):
            first["extra_content"] = _FOREIGN_CALL
    yield wire | reasoning_fields(message, quirks.origin, quirks.reasoning)
    for call in calls:
        yield {"role": "tool", "tool_call_id": call.tool_call_id, "content": result_text(call)}


def _item(item: Item, quirks: Quirks) -> str | TextFile | JsonObject:
    if isinstance(item, Link):
        if takes_media(item.file.media_type.lower(), True, quirks.image_links):
            return {"type": "image_url", "image_url": {"url": item.file.url}}
        return str(item)
    if not isinstance(item, Media):
        return item
    file = item.file
    if item.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": file.url}}
    if item.media_type == PDF:
        document = {"filename": file.filename or "file.pdf", "file_data": file.url}
        return {"type": "file", "file": document}
    if audio_format := AUDIO_FORMATS.get(item.media_type):
        audio = {"data": LongText(item.base64()), "format": audio_format}
        return {"type": "input_audio", "input_audio": audio}
    return stand_in(file, "kind")


def _call(call: ToolPart, origin: str) -> JsonObject:
    function = {"name": call.tool_name, "arguments": codec.dumps(call.input).decode()}
    wire: JsonObject = {"id": call.tool_call_id, "type": "function", "function": function}
    stored = issued_by(call.call_provider_metadata, origin)
    return wire | {key: stored[key] for key in SIGNATURES if key in stored}


def _function(tool: ToolSpec) -> JsonObject:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
