"""Nested JSON that chunks carry and manywire passes on untouched, as the client checks it."""

from typing import Literal, NotRequired, TypedDict

from .records import ProviderMetadata


class _Source(TypedDict):
    type: Literal["source"]
    id: str
    providerMetadata: NotRequired[ProviderMetadata]


class _UrlSource(_Source):
    sourceType: Literal["url"]
    url: str
    title: NotRequired[str]


class _DocumentSource(_Source):
    sourceType: Literal["document"]
    mediaType: str
    title: str
    filename: NotRequired[str]


class Citation(TypedDict):
    """Ties a stretch of text to its source."""

    source: _UrlSource | _DocumentSource
    startIndex: NotRequired[int]
    endIndex: NotRequired[int]
    citedText: NotRequired[str]


class _TextOutput(TypedDict):
    type: Literal["text"]
    value: str


class RunningToolResult(TypedDict):
    """What a model was told of a tool that is still running."""

    type: Literal["tool-result"]
    toolCallId: str
    toolName: str
    output: _TextOutput
    providerOptions: NotRequired[ProviderMetadata]


class _SteeringText(TypedDict):
    type: Literal["text"]
    text: str
    providerMetadata: NotRequired[ProviderMetadata]


class _SteeringFile(TypedDict):
    type: Literal["file"]
    mediaType: str
    url: str
    filename: NotRequired[str]
    providerMetadata: NotRequired[ProviderMetadata]


SteeringPart = _SteeringText | _SteeringFile
