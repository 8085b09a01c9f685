"""Files on their way in, as content parts, and on their way out, as Markdown links."""

import mimetypes
import re
from collections.abc import Iterator
from urllib.parse import quote, urlsplit

import anyio.lowlevel

from ....core.engine.pacing import in_turns
from ....core.protocol.content import UNKNOWN_TYPE, File
from ....core.protocol.data_urls import is_data_url
from ....core.protocol.errors import BadRequest
from ....core.protocol.long_text import SLICE
from ....core.protocol.messages import TextPart
from .budget import Budget
from .fields import ContentPart

_LINK_NAME = re.compile(r"!?\[([^\[\]\n]{0,255})\Z")
_LONGEST_OPENING = len("![") + 255
_LINK_HEADER = re.compile(r"\]\((data:[\w.+/;=-]{1,160};base64,)")
_BASE64 = re.compile(r"[\w+/=]+", re.ASCII)
_LABEL = re.compile(r"data:([\w.+-]{1,60}/[\w.+-]{1,100})[;,]", re.ASCII)
_UNSAFE_IN_NAME = re.compile(r"[\[\]\\\n\r]")
_SAFE_IN_URL = "%/:?#@!$&'*+,;="


def read_part(part: ContentPart) -> TextPart | File:
    """Return a content part as a message holds it. A web address stays a link."""
    match part:
        case (
            ContentPart(type="text", text=str(text))
            | ContentPart(type="refusal", refusal=str(text))
        ):
            return TextPart(text)
        case ContentPart(type="image_url", image_url=image) if image:
            return _image(image.url)
        case ContentPart(type="input_audio", input_audio=audio) if audio:
            media_type = "audio/mpeg" if audio.format == "mp3" else f"audio/{audio.format}"
            return _inline(audio.data, media_type)
        case ContentPart(type="file", file=file) if file:
            if not file.file_data:
                raise BadRequest("file.file_data: missing. This server has no files to name by id.")
            return _inline(file.file_data, _type_by_name(file.filename or ""), file.filename)
        case _:
            raise BadRequest(f"{part.type}: missing")


def as_markdown(file: File) -> str:
    """Return a link to a file, which every chat client can show."""
    name = _UNSAFE_IN_NAME.sub(" ", file.filename or "file")[:255]
    url = quote(file.url, _SAFE_IN_URL, errors="replace")
    return f"{'!' * file.media_type.startswith('image/')}[{name}]({url})"


async def split_files(text: str, budget: Budget) -> list[TextPart | File]:
    """Undo `as_markdown` in an earlier answer, so that no model is given base64 as text."""
    parts: list[TextPart | File] = []
    done = 0
    async for middle in in_turns(_places_of("](data:", text)):
        budget.add_parts(1)
        name = _LINK_NAME.search(text, max(middle - _LONGEST_OPENING, done), middle)
        if name and (header := _LINK_HEADER.match(text, middle)):
            end = await _end_of_base64(text, header.end())
            if text.startswith(")", end):
                file = _inline(text[header.start(1) : end], UNKNOWN_TYPE, name[1])
                parts += [TextPart(text[done : name.start()]), file]
                done = end + 1
    parts.append(TextPart(text[done:]))
    return parts if len(parts) == 1 else [p for p in parts if isinstance(p, File) or p.text.strip()]


def _places_of(mark: str, text: str) -> Iterator[int]:
    at = -1
    while (at := text.find(mark, at + 1)) >= 0:
        yield at


async def _end_of_base64(text: str, start: int) -> int:
    while found := _BASE64.match(text, start, start + SLICE):
        start = found.end()
        await anyio.lowlevel.checkpoint()
    return start


def _image(url: str) -> File:
    if is_data_url(url):
        return _inline(url, UNKNOWN_TYPE)
    if not url.startswith(("https://", "http://")):
        raise BadRequest("image_url.url: expected a data URL or a web address")
    try:
        guess = _type_by_name(urlsplit(url).path)
    except ValueError as error:
        raise BadRequest(f"image_url.url: {error}") from None
    return File(url, guess if guess.startswith("image/") else "image/jpeg")


def _inline(data: str, media_type: str, filename: str | None = None) -> File:
    """Return a file from a data URL or from bare base64. Clients send either."""
    if not is_data_url(data):
        return File(f"data:{media_type};base64,{data}", media_type, filename)
    label = _LABEL.match(data)
    return File(data, label[1] if label else media_type, filename)


def _type_by_name(name: str) -> str:
    return mimetypes.types_map.get(f".{name.rpartition('.')[2].lower()}", UNKNOWN_TYPE)
