"""Reads the text and files of a user's message, as the prompt builder has written them."""

import binascii
import codecs
import itertools
from collections.abc import Iterable, Iterator

import attrs

from ...core.agents.prompting.files import END_OF_FILE, heading, is_link, stand_in
from ...core.protocol.codec import Json, JsonObject
from ...core.protocol.content import File
from ...core.protocol.long_text import LongText, slices
from ...core.protocol.messages import Message, TextPart

PDF = "application/pdf"
AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_BASE64_MARK = ";base64,"
_LONGEST_HEADER = 256


@attrs.frozen
class Media:
    """A file that only the provider can read. Its base64 begins at `start` in its URL."""

    file: File
    media_type: str
    start: int

    def base64(self) -> Iterator[str]:
        """Yield the base64 in slices."""
        return slices(self.file.url, self.start)

    def blocks(self) -> Iterator[bytes]:
        """Yield the bytes in slices."""
        return map(binascii.a2b_base64, self.base64())


@attrs.frozen
class TextFile:
    """A text file. Iterating yields what the model reads, in slices."""

    data: Media

    def __iter__(self) -> Iterator[str]:
        yield heading(self.data.file)
        yield from codecs.iterdecode(self.data.blocks(), "utf-8", "replace")
        yield END_OF_FILE

    def __str__(self) -> str:
        return "".join(self)


@attrs.frozen
class Link:
    """A file that is only a web address. As text, it is a note that says so."""

    file: File

    def __str__(self) -> str:
        return stand_in(self.file, "link")


Item = str | TextFile | Media | Link


def content_of(message: Message) -> list[Item]:
    """Return a message's text and files in order."""
    return [
        part.text if isinstance(part, TextPart) else _read(part)
        for part in message.parts
        if isinstance(part, TextPart | File)
    ]


def message_content(items: list[str | TextFile | JsonObject], text_type: str) -> Json:
    """Return plain text wherever that will do, since text-only servers refuse a list."""
    texts = [item for item in items if not isinstance(item, dict)]
    if len(texts) == len(items):
        return _joined(texts)
    return [i if isinstance(i, dict) else {"type": text_type, "text": _joined([i])} for i in items]


def _joined(texts: list[str | TextFile]) -> str | LongText:
    if len(texts) == 1 and isinstance(texts[0], str):
        return texts[0]
    pieces: list[Iterable[str]] = []
    for text in texts:
        pieces += ["\n\n"], [text] if isinstance(text, str) else text
    return LongText(itertools.chain.from_iterable(pieces[1:]))


def takes_media(media_type: str, is_link: bool, image_links: bool) -> bool:
    """Return whether a request to one of OpenAI's APIs can hold such a file."""
    is_image = media_type.startswith("image/")
    if is_link:
        return is_image and image_links and media_type != "image/svg+xml"
    return is_image or media_type.startswith("text/") or media_type in (PDF, *AUDIO_FORMATS)


def takes_inline_media(media_type: str, is_link: bool) -> bool:
    """Return whether this is text, an image, audio or a PDF, and not a link to one.

    pydantic-ai and LangChain would download a link from this server for some providers.
    """
    return not is_link and (
        media_type == PDF or media_type.startswith(("text/", "image/", "audio/"))
    )


def _read(file: File) -> Item:
    """Return a file as an item. An unsupported one, as from a wrapping model, becomes a note."""
    if is_link(file):
        return Link(file)
    header, mark, _ = file.url[:_LONGEST_HEADER].partition(_BASE64_MARK)
    media = Media(file, header.removeprefix("data:"), len(header) + len(mark))
    if not (mark and takes_inline_media(media.media_type, False)):
        return stand_in(file, "kind")
    return TextFile(media) if media.media_type.startswith("text/") else media
