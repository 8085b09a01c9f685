"""Chunks that arrive whole, and so are their own parts: data, files and sources."""

import base64
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, cast

import attrs

from .chunks import Chunk
from .codec import Json, JsonObject
from .errors import ChunkError
from .records import ProviderMetadata
from .shapes import SteeringPart

UNKNOWN_TYPE = "application/octet-stream"

_KEBAB_CASE = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_WORD = re.compile(r"[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z0-9]+")


class Content(Chunk):
    """A chunk that becomes a part as it is."""

    __slots__ = ()


@attrs.frozen
class Data(Content):
    """Your own event, which clients see as `data-<name>`.

    The name is kebab-case. Writing the same name and `id` again replaces the part in place.
    """

    name: str
    data: Json
    id: str | None = None
    transient: bool = attrs.field(default=False, init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        if not _is_proper(self.name):
            better = "-".join(_WORD.findall(self.name)).lower().removeprefix("data-") or "my-event"
            raise ChunkError(
                f"A Data name is kebab-case, without the data- prefix: write {better!r}, "
                f"not {self.name!r}. A raw chunk (a dict) may have any name."
            )

    def as_transient(self) -> "Data":
        """Return the frozen form that clients show once and never keep."""
        if self.transient:
            return self.frozen()
        copy = attrs.evolve(self)
        object.__setattr__(copy, "transient", True)
        return copy.frozen()

    def to_wire(self) -> JsonObject:
        wire: JsonObject = {"type": f"data-{self.name}", "data": self.data}
        if self.id is not None:
            wire["id"] = self.id
        if self.transient:
            wire["transient"] = True
        return wire

    @classmethod
    def from_wire(cls, wire: Mapping[str, Any]) -> Self:
        name = wire["type"].removeprefix("data-")
        if cls is Data and not _is_proper(name):
            return cast(Self, _RawData.from_wire(wire))
        data = super().from_wire({**wire, "name": name})
        object.__setattr__(data, "transient", bool(wire.get("transient")))
        return data

    @classmethod
    def wire_keys(cls) -> set[str]:
        return {"type", "data", "id", "transient"}


def _is_proper(name: str) -> bool:
    return bool(_KEBAB_CASE.fullmatch(name)) and not name.startswith("data-")


class _RawData(Data):
    """Data from a raw chunk, whose name follows another framework's rules."""

    __slots__ = ()

    def __attrs_post_init__(self) -> None:
        pass


@attrs.frozen(init=False)
class File(Content):
    """A file, by URL or inline as a data URL. Bytes in place of the URL become a data URL."""

    TYPE = "file"
    url: str
    media_type: str
    filename: str | None = None
    provider_metadata: ProviderMetadata | None = None
    _bytes: bytes | None = attrs.field(default=None, init=False, eq=False, repr=False)

    def __init__(
        self,
        url: str | bytes,
        media_type: str = UNKNOWN_TYPE,
        filename: str | None = None,
        provider_metadata: ProviderMetadata | None = None,
    ) -> None:
        cast(Any, self).__attrs_init__(url, media_type, filename, provider_metadata)
        if isinstance(url, bytes):
            object.__setattr__(self, "_bytes", url)
            object.__delattr__(self, "url")

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """Make the data URL when it is first read. A file that is stored never needs one."""
            if name == "url":
                url = f"data:{self.media_type};base64,{base64.b64encode(self._bytes).decode()}"
                object.__setattr__(self, "url", url)
            return object.__getattribute__(self, name)


def bytes_of(file: File) -> bytes | None:
    """Return the bytes that a file was made of, or `None` if it was given a URL."""
    return file._bytes  # pyright: ignore[reportPrivateUsage]


@attrs.frozen
class ReasoningFile(Content):
    """A file that the model made while reasoning."""

    TYPE = "reasoning-file"
    url: str
    media_type: str
    provider_metadata: ProviderMetadata | None = None


@attrs.frozen
class SourceUrl(Content):
    """A page that the answer draws on."""

    TYPE = "source-url"
    source_id: str
    url: str
    title: str | None = None
    provider_metadata: ProviderMetadata | None = None


@attrs.frozen
class SourceDocument(Content):
    """A document that the answer draws on."""

    TYPE = "source-document"
    source_id: str
    media_type: str
    title: str
    filename: str | None = None
    provider_metadata: ProviderMetadata | None = None


@attrs.frozen
class Custom(Content):
    """A provider's own kind of content."""

    TYPE = "custom"
    kind: str
    provider_metadata: ProviderMetadata | None = None


@attrs.frozen
class SteeringMessage(Content):
    """What a user said in the middle of an answer."""

    TYPE = "steering-message"
    id: str
    parts: list[SteeringPart]


CONTENT: dict[str, type[Content]] = {
    kind.TYPE: kind
    for kind in (File, ReasoningFile, SourceUrl, SourceDocument, Custom, SteeringMessage)
}
