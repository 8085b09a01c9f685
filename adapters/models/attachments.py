"""What a model is given of the files that users attach. Nothing here opens a URL."""

import base64
import codecs
import io
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Self

import anyio.lowlevel
import attrs

from ...core.engine.resources import Resources
from ...core.protocol.content import File
from ...core.protocol.data_urls import decode_data_url, is_data_url
from ...core.protocol.long_text import SLICE, slices
from ...core.protocol.messages import Message, TextPart

PDF = "application/pdf"
_CACHE_SIZE = 128 << 20
_ENTRY_OVERHEAD = 256


@attrs.frozen
class Media:
    """A file that only the provider can read. `data` is `None` where `url` is a web address."""

    url: str
    media_type: str
    filename: str | None
    data: bytes | None

    @property
    def is_image(self) -> bool:
        """Whether it is a picture, which more models take than any other kind."""
        return self.media_type.startswith("image/")

    def base64(self) -> Iterator[str]:
        """Yield the data as base64, in slices. The usual URL holds that text already."""
        data = self.data or b""
        start = self.url.find(",") + 1
        last_group = base64.b64encode(data[(len(data) - 1) // 3 * 3 :]).decode()
        is_plain = len(self.url) - start == (len(data) + 2) // 3 * 4
        if is_plain and self.url.endswith(last_group) and self.url.endswith(";base64,", 0, start):
            return slices(self.url, start)
        return (base64.b64encode(block).decode() for block in slices(data, size=SLICE // 4 * 3))


@attrs.frozen
class TextFile:
    """A file of UTF-8 text. Iterating yields what the model reads, in slices."""

    url: str
    label: str
    data: bytes

    def __iter__(self) -> Iterator[str]:
        yield f"[The user attached {self.label}:]\n"
        yield from codecs.iterdecode(slices(self.data), "utf-8-sig")
        yield "\n[End of file]"

    def __str__(self) -> str:
        return "".join(self)


@attrs.frozen
class _Decoded:
    data: bytes | None
    """`None` if the URL cannot be decoded."""
    is_text: bool = False


class _Cache:
    """The files that were decoded last, by URL, since each step of a chat sends them again."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[_Decoded, int]] = {}
        self._size = 0

    async def get(self, url: str) -> _Decoded:
        decoded = self._files[url][0] if url in self._files else await _decode(url)
        size = sys.getsizeof(url) + len(decoded.data or b"") + _ENTRY_OVERHEAD
        self._remove(url)
        self._files[url] = decoded, size
        self._size += size
        while self._size > _CACHE_SIZE:
            self._remove(next(iter(self._files)))
        return decoded

    def _remove(self, url: str) -> None:
        self._size -= self._files.pop(url, (None, 0))[1]


@attrs.frozen
class Attachments:
    """A conversation's files, decoded. `withheld` has the URLs of those that a request omits."""

    _decoded: Mapping[str, _Decoded]
    withheld: frozenset[str] = frozenset()

    @classmethod
    async def load(cls, messages: Iterable[Message], resources: Resources) -> Self:
        """Decode the files of these messages, or take them from the cache in `resources`."""
        decoded: dict[str, _Decoded] = {}
        for part in (part for message in messages for part in message.parts):
            if isinstance(part, File) and is_data_url(part.url) and part.url not in decoded:
                cache = await resources.get(_Cache, lambda: nullcontext(_Cache()))
                decoded[part.url] = await cache.get(part.url)
                await anyio.lowlevel.checkpoint()
        return cls(decoded)

    def without(self, urls: Iterable[str]) -> Self:
        """Return a copy that withholds these files too."""
        return attrs.evolve(self, withheld=self.withheld.union(urls))

    def content(self, message: Message) -> list[str | TextFile | Media]:
        """Return a message's text and files in order.

        A file that cannot be passed on becomes a note that says why, so that the model can tell
        the user.
        """
        return [
            part.text if isinstance(part, TextPart) else self._read(part)
            for part in message.parts
            if isinstance(part, TextPart | File)
        ]

    def _read(self, file: File) -> str | TextFile | Media:
        media_type = file.media_type.partition(";")[0].strip().lower()
        is_media = media_type == PDF or (
            media_type.startswith(("image/", "audio/")) and media_type != "image/svg+xml"
        )
        if file.url in self.withheld:
            return unreadable(file) if is_media else unreadable(file, "it may be too long")
        if file.url.startswith(("https://", "http://")):
            if is_media:
                return Media(file.url, media_type, file.filename, None)
            return only_a_link(file)
        if (decoded := self._decoded.get(file.url)) is None:
            return unreadable(file, "its URL is neither data nor a web address")
        if decoded.data is None:
            return unreadable(file, "its data is damaged")
        if is_media:
            return Media(file.url, media_type, file.filename, decoded.data)
        # The type is no guide here: browsers call a .ts file video, and a .csv file a spreadsheet.
        if decoded.is_text:
            return TextFile(file.url, _label(file), decoded.data)
        return unreadable(file, "it is not an image, a PDF, audio or UTF-8 text")


def unreadable(file: File | Media, cause: str = "this model does not accept it") -> str:
    """Return the note that stands in for a file."""
    return f"[The user attached {_label(file)}, which you cannot see: {cause}. Say so if needed.]"


def only_a_link(file: File | Media) -> str:
    """Return the note for a file that would have to be downloaded."""
    return unreadable(file, f"it is only a link, to {file.url}")


async def _decode(url: str) -> _Decoded:
    data = io.BytesIO()
    try:
        for block in decode_data_url(url):
            data.write(block)
            await anyio.lowlevel.checkpoint()
    except ValueError:
        return _Decoded(None)
    try:
        for _ in codecs.iterdecode(slices(data.getvalue()), "utf-8"):
            await anyio.lowlevel.checkpoint()
    except UnicodeDecodeError:
        return _Decoded(data.getvalue())
    return _Decoded(data.getvalue(), is_text=True)


def _label(file: File | Media) -> str:
    return f"the file {file.filename!r}" if file.filename else f"a file ({file.media_type})"
