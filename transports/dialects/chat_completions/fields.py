"""The fields of a request for a completion, as far as they are read."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field

from ....core.protocol.codec import Json
from ...requests import Incoming

_Item = TypeVar("_Item")
_List = Annotated[list[_Item], Field(fail_fast=True)]
"""A list whose check ends at the first bad item. pydantic would keep an error for each."""


class _Fields(Incoming):
    """The base of this API's models, whose keys are snake_case."""

    model_config = ConfigDict(alias_generator=None, defer_build=False)


class _Url(_Fields):
    url: str


class _Audio(_Fields):
    data: str
    format: Annotated[str, Field(pattern=r"^[a-z0-9]{1,16}$")]


class _File(_Fields):
    file_data: str | None = None
    filename: str | None = None


def _as_url(value: Json) -> Json:
    return {"url": value} if isinstance(value, str) else value


def _as_parts(value: Json) -> Json:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


def _as_list(value: Json) -> Json:
    return [value] if isinstance(value, str) else value


class ContentPart(_Fields):
    """A part of a message's content. It has the field that its `type` names."""

    type: Literal["text", "refusal", "image_url", "input_audio", "file"]
    text: str | None = None
    refusal: str | None = None
    image_url: Annotated[_Url | None, BeforeValidator(_as_url)] = None
    input_audio: _Audio | None = None
    file: _File | None = None


class _Named(_Fields):
    name: str


class _Called(_Named):
    arguments: str = ""


class ToolCall(_Fields):
    """A call in an assistant's message."""

    id: str
    function: _Called


class ChatMessage(_Fields):
    """A message of any role."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[_List[ContentPart] | None, BeforeValidator(_as_parts)] = None
    reasoning_content: str | None = None
    tool_calls: _List[ToolCall] | None = None
    tool_call_id: str | None = None


class _Function(_Named):
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(_Fields):
    type: Literal["function"]
    function: _Function


class _AllowedTools(_Fields):
    mode: Literal["auto", "required"]
    tools: _List[_Tool]


def _as_choice(value: Json) -> Json:
    return {"type": value} if isinstance(value, str) else value


class ToolChoice(_Fields):
    """Which tools may be called. A bare `auto`, `none` or `required` is read as the `type`."""

    type: Literal["auto", "none", "required", "function", "allowed_tools"]
    function: _Named | None = None
    allowed_tools: _AllowedTools | None = None


class _JsonSchema(_Fields):
    description: str | None = None
    definition: dict[str, Any] | None = Field(default=None, alias="schema")


class ResponseFormat(_Fields):
    """What the answer has to be."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _StreamOptions(_Fields):
    include_usage: bool | None = None


_TokenCount = Annotated[int, Field(ge=1, lt=2**31)]


class CompletionFields(_Fields):
    """A request. Clients send `null` for what is unset. Each message is validated later."""

    model: str
    messages: Annotated[list[Any], Field(min_length=1)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    tools: _List[_Tool] | None = None
    tool_choice: Annotated[ToolChoice | None, BeforeValidator(_as_choice)] = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    max_tokens: _TokenCount | None = None
    max_completion_tokens: _TokenCount | None = None
    stop: Annotated[_List[str] | None, BeforeValidator(_as_list)] = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    n: int | None = None
    logprobs: bool | None = None
    modalities: _List[str] | None = None
    functions: list[Any] | None = None
