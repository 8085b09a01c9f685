"""What a model is given of the files that users attach. Nothing here opens a URL."""

import base64
from collections.abc import Iterable, Iterator
from urllib.parse import unquote_to_bytes

import attrs

from ...core.engine.log import logger
from ...core.protocol.content import File
from ...core.protocol.errors import ModelError
from ...core.protocol.messages import Message, TextPart

PDF = "application/pdf"
_END_OF_TEXT = "\n[End of file]"

Withheld = frozenset[str]
"""The URLs of the files that a request leaves out."""


@attrs.frozen
class Media:
    """A file that only the provider can read. `data_url` is `None` where `url` is a web address."""

    url: str
    media_type: str
    filename: str | None
    data_url: str | None

    @property
    def base64(self) -> str:
        """A copy of the data, without the URL's header."""
        return (self.data_url or "").partition(",")[2]

    @property
    def is_image(self) -> bool:
        """Whether it is a picture, which more models take than any other kind."""
        return self.media_type.startswith("image/")


def user_content(message: Message, withheld: Withheld = frozenset()) -> list[str | Media]:
    """Give a message's text and files in order.

    A text file becomes text. So does a file that cannot be passed on: a note that says why, so
    that the model can tell the user.
    """
    content: list[str | Media] = []
    for part in message.parts:
        if isinstance(part, TextPart):
            content.append(part.text)
        elif isinstance(part, File):
            content.append(_read(part, withheld))
    return content


def unreadable(file: File | Media, cause: str = "this model does not accept it") -> str:
    """Give the note that stands in for a file."""
    return f"[The user attached {_label(file)}, which you cannot see: {cause}. Say so if needed.]"


def only_a_link(file: File | Media) -> str:
    """Give the note for a file that would have to be downloaded."""
    return unreadable(file, f"it is only a link, to {file.url}")


class Fallbacks:
    """Which files to leave out of a refused request, in a few tries. The last has no files.

    Servers do not say which file they mind, and a file stays in the history, so without this one
    bad upload would fail every later turn.
    """

    def __init__(self, messages: Iterable[Message]) -> None:
        self.withheld = Withheld()
        self._messages = messages
        self._choices: Iterator[Withheld] | None = None

    def advance(self, error: ModelError, *, too_long: bool = False) -> bool:
        """Change `withheld` for another try after this error, if there is one left.

        `too_long` is whether the server minds the length, which makes text the first suspect.
        """
        self._choices = self._choices or _choices(self._messages, too_long)
        self.withheld = next(self._choices, Withheld())
        if self.withheld:
            logger().warning("attachments left out", count=len(self.withheld), error=str(error))
        return bool(self.withheld)


def _choices(messages: Iterable[Message], too_long: bool) -> Iterator[Withheld]:
    media: list[list[Media]] = []
    lengths: dict[str, int] = {}
    newest = Withheld()
    for message in messages:
        read = {part.url: _read(part) for part in message.parts if isinstance(part, File)}
        if files := [item for item in read.values() if isinstance(item, Media)]:
            media.append(files)
        lengths |= {
            url: len(item)
            for url, item in read.items()
            if isinstance(item, str) and item.endswith(_END_OF_TEXT)
        }
        newest = Withheld(read) or newest
    every = Withheld(file.url for files in media for file in files).union(lengths)
    by_kind, by_length = _by_kind(media), _by_length(lengths)
    first = by_length + by_kind if too_long else by_kind + by_length
    choices = [*(c for c in (*first, every - newest) if c and c != every), every]
    return iter(dict.fromkeys(choices))


def _by_kind(turns: list[list[Media]]) -> list[Withheld]:
    every = Withheld(file.url for files in turns for file in files)
    images = Withheld(file.url for files in turns for file in files if file.is_image)
    newest = Withheld(file.url for files in turns[-1:] for file in files)
    return [*(c for c in (every - images, every - newest, newest) if c != every), every]


def _by_length(lengths: dict[str, int]) -> list[Withheld]:
    """Give the longest text, then the longest two, four and so on up to all."""
    urls = sorted(lengths, key=lengths.__getitem__, reverse=True)
    return [Withheld(urls[: 1 << power]) for power in range(len(urls).bit_length() + 1)]


def _read(file: File, withheld: Withheld = frozenset()) -> str | Media:
    media_type = file.media_type.partition(";")[0].strip().lower()
    is_media = media_type == PDF or (
        media_type.startswith(("image/", "audio/")) and media_type != "image/svg+xml"
    )
    if file.url in withheld:
        return unreadable(file) if is_media else unreadable(file, "it may be too long")
    if file.url.startswith(("https://", "http://")):
        if is_media:
            return Media(file.url, media_type, file.filename, None)
        return only_a_link(file)
    if not file.url.startswith("data:"):
        return unreadable(file, "its URL is neither data nor a web address")
    prefix = f"data:{media_type};base64,"
    if is_media and file.url.startswith(prefix):
        # Neither decoded nor copied, since every step of a chat sends it again.
        return Media(file.url, media_type, file.filename, file.url)
    header, _, payload = file.url.partition(",")
    is_base64 = header.endswith(";base64")
    if is_media:
        encoded = payload if is_base64 else base64.b64encode(unquote_to_bytes(payload)).decode()
        return Media(file.url, media_type, file.filename, prefix + encoded)
    # The type is no guide here: browsers call a .ts file video, and a .csv file a spreadsheet.
    try:
        data = base64.b64decode(payload) if is_base64 else unquote_to_bytes(payload)
        text = data.decode("utf-8-sig")
    except ValueError:
        return unreadable(file, "it is not an image, a PDF, audio or UTF-8 text")
    return f"[The user attached {_label(file)}:]\n{text}{_END_OF_TEXT}"


def _label(file: File | Media) -> str:
    return f"the file {file.filename!r}" if file.filename else f"a file ({file.media_type})"
