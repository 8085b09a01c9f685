"""Validates a request with `ag-ui-protocol`, and turns the messages that matter into ours.

That package is slow to import, so this module is loaded by the first request, in a thread.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import attrs
from ag_ui import core as ag_ui
from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from ....core.chats.commands import WhenBusy
from ....core.engine.front_end import FrontEnd, FrontEndTool
from ....core.engine.limits import Limits
from ....core.protocol.codec import Json, JsonObject
from ....core.protocol.content import UNKNOWN_TYPE
from ....core.protocol.data_urls import is_data_url
from ....core.protocol.errors import BadRequest, TooLarge, explain_invalid
from ....core.protocol.json_shapes import as_dict, as_list
from ...requests import Id, Incoming, read_fields
from .messages import ROLE

_MESSAGE = TypeAdapter[ag_ui.Message](ag_ui.Message)
_INSTRUCTING = ("system", "developer")
_UNLABELLED = {"image": "image/*", "audio": "audio/*", "video": "video/*"}


class _Outline(TypedDict):
    """The fields that are checked of every message. The client resends the whole chat."""

    id: Id
    role: Literal["user", "assistant", "tool", "reasoning", "activity", "system", "developer"]


class _Request(Incoming):
    thread_id: Id
    run_id: Id
    messages: Annotated[list[_Outline], Field(fail_fast=True)]
    forwarded_props: dict[str, Any] | None = None


class Options(Incoming):
    """The keys of `forwardedProps` that are the server's."""

    agent: Id | None = None
    when_busy: WhenBusy | None = None
    trigger: Literal["continue"] | None = None


_Request.model_rebuild()
Options.model_rebuild()


@attrs.frozen(kw_only=True)
class RunInput:
    """A request. Its `messages` are checked in full only as they are read."""

    thread_id: str
    run_id: str
    messages: Sequence[JsonObject]
    """The chat, in which a developer's message has become a user's."""
    positions: Sequence[int]
    """The index that each of those has in the request."""
    instructions: Sequence[JsonObject]
    """The messages that are instructions, and so no part of the chat."""
    resume: dict[str, ag_ui.ResumeEntry]
    """By the interrupt's id."""
    body: JsonObject
    front_end: FrontEnd
    options: Options

    def message(self, index: int) -> ag_ui.Message:
        """Validate one message."""
        return _validate(self.messages[index], self.positions[index])

    def parts(self, index: int) -> list[JsonObject]:
        """Return the content of a message as UI parts."""
        content: Json = self.message(index).content
        if content is None or isinstance(content, str):
            return [] if content is None else [{"type": "text", "text": content}]
        where = f"messages[{self.positions[index]}].content"
        return [_ui_part(part, f"{where}[{n}]") for n, part in enumerate(content)]


def read_input(value: JsonObject, limits: Limits, *, takes_agent: bool) -> RunInput:
    """Validate a request. Unless the runtime `takes_agent`, that key is the app's own."""
    for key in ("messages", "tools", "context", "resume"):
        limit = "request_messages" if key == "messages" else "request_parts"
        if len(as_list(value.get(key))) > getattr(limits, limit):
            raise TooLarge(f"{key}: the list is past {limits.describe(limit)}.")
    outline = read_fields(_Request, value)
    if sum(wire["role"] in _INSTRUCTING for wire in outline.messages) > limits.request_parts:
        limit = limits.describe("request_parts")
        raise TooLarge(f"messages: the system and developer messages are past {limit}.")
    try:
        fields = ag_ui.RunAgentInput.model_validate(value | {"messages": []})
    except ValidationError as error:
        raise BadRequest(explain_invalid(error)) from None
    body = dict(outline.forwarded_props or {})
    ours = ["whenBusy", *(["agent"] if takes_agent else [])]
    ours += ["trigger"] if body.get("trigger") == "continue" else []
    options = read_fields(Options, {key: body.pop(key, None) for key in ours})
    body |= {key: value[key] for key in ("state", "context") if value.get(key) is not None}
    chat, instructions = _split(value["messages"], is_resume=bool(fields.resume))
    texts = [*(wire["content"] for wire in instructions), _describe(fields.context or ())]
    return RunInput(
        thread_id=outline.thread_id,
        run_id=outline.run_id,
        messages=list(chat.values()),
        positions=list(chat),
        instructions=instructions,
        resume={entry.interrupt_id: entry for entry in fields.resume or ()},
        body=body,
        front_end=FrontEnd(
            tools=[_tool(index, tool) for index, tool in enumerate(fields.tools or ())],
            instructions="\n\n".join(filter(None, texts)),
        ),
        options=options,
    )


def _validate(wire: JsonObject, position: int) -> ag_ui.Message:
    try:
        return _MESSAGE.validate_python(wire)
    except ValidationError as error:
        raise BadRequest(f"messages[{position}].{explain_invalid(error)}") from None


def _split(
    wires: Sequence[JsonObject], *, is_resume: bool
) -> tuple[dict[int, JsonObject], list[JsonObject]]:
    """Return the chat's messages by their positions, and the instructions.

    A developer's message within the chat is a turn: with one, CopilotKit reports what happened in
    the page and asks for an answer. One that follows an answer which the request resumes is an
    instruction, since a new turn would void the user's approval.
    """
    said = (n for n, wire in enumerate(wires) if wire["role"] in ("user", "assistant"))
    end_of_turns = max(said, default=0) if is_resume else len(wires)
    chat: dict[int, JsonObject] = {}
    instructions: list[JsonObject] = []
    for position, wire in enumerate(wires):
        if wire["role"] not in _INSTRUCTING:
            chat[position] = wire
            continue
        _validate(wire, position)
        plain = {key: wire[key] for key in ("id", "role", "content")}
        is_in_chat = (chat or position == len(wires) - 1) and position < end_of_turns
        if wire["role"] == "developer" and is_in_chat:
            chat[position] = plain | {"role": "user", "metadata": {ROLE: "developer"}}
        else:
            instructions.append(plain)
    return chat, instructions


def _tool(index: int, tool: ag_ui.Tool) -> FrontEndTool:
    if tool.parameters is not None and tool.parameters.__class__ is not dict:
        raise BadRequest(f"tools[{index}].parameters: expected a JSON Schema")
    return FrontEndTool(tool.name, tool.description, tool.parameters)


def _describe(context: Sequence[ag_ui.Context]) -> str:
    items = [f"{item.description}:\n{item.value}" for item in context]
    return "\n\n".join(["The user's app gives this context.", *items]) if items else ""


def _ui_part(part: Json, where: str) -> JsonObject:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if (source := part.source).type == "file":
        raise BadRequest(f"{where}.source: a provider's file id is not taken. Send data or a URL.")
    label = source.mime_type or _UNLABELLED.get(part.type, UNKNOWN_TYPE)
    is_url = source.type == "url" or is_data_url(source.value)
    url = source.value if is_url else f"data:{UNKNOWN_TYPE};base64,{source.value}"
    name = as_dict(part.metadata).get("filename")
    file = {"type": "file", "url": url, "mediaType": label}
    return file | ({"filename": name} if isinstance(name, str) else {})
