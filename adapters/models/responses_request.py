"""Writes a Responses request in the form that a server takes."""

from collections.abc import Iterable, Mapping
from typing import Self

import attrs

from ...core.agents.model import ModelRequest, ToolSpec
from ...core.agents.prompting.files import stand_in
from ...core.engine.shared import peek, unwrap
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.messages import Message
from ...core.protocol.reducer import merge_metadata
from .bodies import Body, write_body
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
from .responses_items import KeptItem, first_replayed, step_items
from .wordings import Wordings

_FEWEST_OUTPUT_TOKENS = 16
"""OpenAI refuses a lower limit."""
_CORRECTIONS = [
    (field, Wordings(words))
    for field, words in (
        ("stream", r"verified to stream"),
        ("summary", r"reasoning.summar|(parameter|argument|field)\W+reasoning\b"),
        ("include", r"encrypted content is not supported|\Winclude(\[0\])?['\"`]|body include"),
        ("format", r"text\.format|json_schema"),
        ("phase", r"\bphase\b"),
    )
]
"""What a server says when it refuses a field that a request can do without."""
_ABOUT_ITEMS = Wordings(
    r"encrypted|decrypt|reasoning.item|\bitem\b|\brs_|item_conflict|input\W+\d+\W+(id|summary)\b"
)
_CHAT_ONLY = frozenset(
    {
        *("frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "n", "seed", "stop"),
        *("audio", "modalities", "prediction", "web_search_options"),
    }
)
"""The fields of Chat Completions that have no counterpart here."""


@attrs.frozen(kw_only=True)
class Form:
    """The points on which servers and models disagree. The defaults suit OpenAI's."""

    origin: str
    """See `KeptItem.origin`."""
    image_links: bool
    send_reasoning: bool | None
    left_out: frozenset[str] = frozenset()
    """The fields of `_CORRECTIONS` that the server has refused."""
    items_refused: bool = False
    """Whether the server has refused the ids or the reasoning of this chat's earlier steps."""

    def corrected(self, complaint: str, request: ModelRequest) -> Self:
        """Return a copy with the one change that a server's error asks for."""
        for field, words in _CORRECTIONS:
            if field not in self.left_out and words.search(complaint):
                return attrs.evolve(self, left_out=self.left_out | {field})
        parts = (part for message in peek(request.messages) for part in message.parts)
        if _ABOUT_ITEMS.search(complaint) and any(KeptItem.of(part).origin for part in parts):
            return attrs.evolve(self, items_refused=True)
        return self


def needs_chat_completions(request: ModelRequest) -> bool:
    """Return whether `extra` has a field that only Chat Completions takes."""
    return any(request.settings.extra.get(field) is not None for field in _CHAT_ONLY)


def output_limit(request: ModelRequest) -> int | None:
    """Return the most tokens that the server is allowed to write."""
    settings = request.settings
    limit = _translated(settings.extra).get("max_output_tokens", settings.max_output_tokens)
    return limit and max(limit, _FEWEST_OUTPUT_TOKENS)


async def request_body(name: str, request: ModelRequest, form: Form) -> Body:
    """Return the JSON of a request."""
    settings, left_out = request.settings, form.left_out
    extra = _translated(settings.extra)
    body: JsonObject = {
        "model": name,
        "stream": "stream" not in left_out,
        "store": False,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
    }
    if "summary" not in left_out:
        body["reasoning"] = {"summary": "auto"}
    if request.tools:
        choice = settings.tool_choice
        is_mode = choice in (None, "auto", "none", "required")
        body["tool_choice"] = choice if is_mode else {"type": "function", "name": choice}
    elif request.output_schema and "format" not in left_out:
        # Not beside tools: a server that enforces the schema leaves no way to call one.
        schema = {"name": "output", "schema": request.output_schema, "strict": False}
        body["text"] = {"format": {"type": "json_schema", **schema}}
    body = merge_metadata(body, extra)
    included = [] if "include" in left_out else ["reasoning.encrypted_content"]
    body["include"] = list(dict.fromkeys([*included, *(extra.get("include") or ())])) or None
    body["tools"] = [*map(_function, request.tools), *(extra.get("tools") or ())] or None
    body["max_output_tokens"] = output_limit(request)
    replays = form.send_reasoning is not False and not form.items_refused
    start = await first_replayed(*unwrap(request.messages), form.origin) if replays else None

    def to_items(index: int, message: Message) -> Iterable[JsonObject]:
        return _items(message, form, is_replayed=start is not None and index >= start)

    # Not the `instructions` field: newer models put that after the input, where no cache holds it.
    return await write_body(request, body, "input", to_items, (form, start))


def _translated(extra: Mapping[str, Json]) -> JsonObject:
    """Return `extra` with the fields of Chat Completions under the names that they have here."""
    fields: JsonObject = {}
    for name, value in extra.items():
        field: JsonObject = {name: value}
        match name, value:
            case "reasoning_effort", _:
                field = {"reasoning": {"effort": value}}
            case "verbosity", _:
                field = {"text": {"verbosity": value}}
            case "max_tokens" | "max_completion_tokens", _:
                field = {"max_output_tokens": value}
            case "response_format", {"json_schema": schema}:
                field = {"text": {"format": {"type": "json_schema", **schema}}}
            case "response_format", _:
                field = {"text": {"format": value}}
            case "stream_options", {"include_usage": _}:
                continue
            case _:
                pass
        fields = merge_metadata(fields, field)
    return fields


def _items(message: Message, form: Form, *, is_replayed: bool) -> Iterable[JsonObject]:
    if message.role == "assistant":
        origin = form.origin if is_replayed else None
        return step_items(message, origin, with_phase="phase" not in form.left_out)
    items = [_item(item, form) for item in content_of(message)]
    return [{"role": message.role, "content": message_content(items, "input_text")}]


def _item(item: Item, form: Form) -> str | TextFile | JsonObject:
    if not isinstance(item, Link | Media):
        return item
    file = item.file
    image = {"type": "input_image", "image_url": file.url, "detail": "auto"}
    if isinstance(item, Link):
        return image if takes_media(file.media_type.lower(), True, form.image_links) else str(item)
    if item.media_type.startswith("image/"):
        return image
    if item.media_type == PDF:
        return {"type": "input_file", "filename": _pdf_name(file.filename), "file_data": file.url}
    if item.media_type in AUDIO_FORMATS:
        return {"type": "input_audio", "audio_url": file.url}
    return stand_in(file, "kind")


def _pdf_name(name: str | None) -> str:
    """Return a name that ends in `.pdf`, since OpenAI takes the file's type from that."""
    name = name or "file"
    return name if name.endswith(".pdf") else f"{name}.pdf"


def _function(tool: ToolSpec) -> JsonObject:
    # Strict mode is the default here, and it would make every optional parameter required.
    described = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", **described, "strict": False}
