"""The files in a prompt: what each one is, and the form in which a model gets it.

A model gets a file as a base64 data URL. The URL's type is what the bytes say, and one that starts
with `text/` means UTF-8.
"""

import binascii
import re
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from typing import Literal, Self

import anyio.lowlevel
import anyio.to_thread
import attrs

from ...engine.file_types import identify
from ...engine.files import Files
from ...engine.media_types import is_text
from ...protocol.content import UNKNOWN_TYPE, File
from ...protocol.data_urls import is_data_url
from ...protocol.errors import UnreadableFile
from ...protocol.long_text import slices
from .tokens import count_tokens, media_tokens

Cause = Literal["link", "missing", "damaged", "kind", "refused", "large", "room"]
"""Why a model is not given a file."""
TakesFile = Callable[[str, bool], bool]
"""Has the signature of `Model.takes_file`."""

CAUSES: dict[Cause, str] = {
    "link": "it is only a link",
    "missing": "it is not stored in this chat",
    "damaged": "its data is damaged",
    "kind": "this model does not accept its kind of file",
    "refused": "this model does not accept it",
    "large": "the request would be too large with it",
    "room": "there is no room for it in the context window",
}
END_OF_FILE = "\n[End of file]"

_LONGEST_TEXT = 16 << 20
"""In bytes. That is more than any model's context window holds."""
_GAP = "\n[... the middle of the file is left out ...]\n"
_LONGEST_NAME = 200
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,60}/[\w.+-]{1,100}", re.ASCII)


@attrs.frozen(eq=False)
class Attachment:
    """A file of the chat. `key` names it in notes, and differs if it is attached again.

    `media_type` comes from the bytes. `cause` is set if this model can never be given the file.
    """

    key: str
    file: File
    media_type: str = UNKNOWN_TYPE
    size: int = 0
    cause: Cause | None = None
    text: str | None = None
    guessed_encoding: str | None = None
    has_gap: bool = False
    """Whether `text` lacks the middle of the file."""

    @classmethod
    async def inspect(cls, key: str, file: File, files: Files, takes_file: TakesFile) -> Self:
        """Find out what a file is. A stored one is not read for this."""
        if is_link(file):
            label = _label_of(file)
            return cls(key, file, label, cause=None if takes_file(label, True) else "link")
        try:
            info = await files.describe(file)
        except UnreadableFile:
            return cls(key, file, cause="damaged" if is_data_url(file.url) else "missing")
        media_type, size = info.media_type, info.size
        if is_text(media_type):
            media_type = media_type if media_type.startswith("text/") else "text/plain"
            size = min(size, _LONGEST_TEXT)
        return cls(key, file, media_type, size, None if takes_file(media_type, False) else "kind")

    @property
    def is_text(self) -> bool:
        """Whether the model reads it as text."""
        return self.media_type.startswith("text/") and not is_link(self.file)

    @property
    def tokens(self) -> int:
        """An estimate of the file's tokens."""
        if self.text is not None:
            return count_tokens(self.text)
        return media_tokens(self.media_type, self.size)

    async def with_text(self, files: Files) -> Self:
        """Return a copy with a text file's text. Of a huge one, that is its start and end."""
        try:
            pieces = await _read_ends(files, self.file)
        except UnreadableFile:
            return attrs.evolve(self, cause="missing")
        found = await anyio.to_thread.run_sync(identify, pieces[0])
        if found.encoding is None:
            return attrs.evolve(self, cause="kind")
        text = await anyio.to_thread.run_sync(lambda: _GAP.join(found.decode(pieces)))
        guessed = found.encoding if found.is_guessed else None
        return attrs.evolve(self, text=text, guessed_encoding=guessed, has_gap=len(pieces) > 1)

    async def inline(self, files: Files) -> File:
        """Return the file as a model gets it. This reads all of it."""
        if is_link(self.file):
            return self.file
        async with aclosing(files.stream(self.file)) as blocks:
            url = await _data_url(self.media_type, blocks)
        return attrs.evolve(self.file, url=url, media_type=self.media_type)

    async def inline_text(self, text: str) -> File:
        """Return the file as a model gets it, with this text in it."""
        return attrs.evolve(self.file, url=await _data_url(self.media_type, _encode(text)))


def older_half(files: Sequence[Attachment]) -> Sequence[Attachment]:
    """Return the first half of these files, or the only one."""
    return files[: len(files) // 2 or 1]


def is_link(file: File) -> bool:
    """Return whether the file is a web address. Nothing here opens one."""
    return file.url.startswith(("https://", "http://"))


def name_of(file: File) -> str:
    """Return a phrase for the file, on one line."""
    if file.filename:
        return f"the file {file.filename[:_LONGEST_NAME]!r}"
    return f"a file ({_label_of(file)})"


def heading(file: File, giver: str = "The user attached") -> str:
    """Return the line above a text file's text."""
    return f"[{giver} {name_of(file)}:]\n"


def stand_in(file: File, cause: Cause, giver: str = "The user attached") -> str:
    """Return the note that a model gets in place of a file."""
    reason = CAUSES[cause] + (f", to {file.url[:2000]!r}" if cause == "link" else "")
    return f"[{giver} {name_of(file)}, which you cannot see: {reason}. Say so if needed.]"


def _label_of(file: File) -> str:
    found = _MEDIA_TYPE.match(file.media_type.strip())
    return found[0].lower() if found else UNKNOWN_TYPE


async def _read_ends(files: Files, file: File) -> list[bytes]:
    """Return a file's bytes, or its first and its last ones if it is huge."""
    head, tail, half = bytearray(), bytearray(), _LONGEST_TEXT // 2
    has_gap = False
    async with aclosing(files.stream(file)) as blocks:
        async for block in blocks:
            room = half - len(head)
            head += block[:room]
            tail += block[room:]
            # Dropping a multiple of four bytes keeps UTF-16 and UTF-32 code units aligned.
            if (excess := (len(tail) - half) // 4 * 4) > 0:
                del tail[:excess]
                has_gap = True
    return [bytes(head), bytes(tail)] if has_gap else [bytes(head + tail)]


async def _encode(text: str) -> AsyncIterator[bytes]:
    for piece in slices(text):
        yield piece.encode(errors="replace")


async def _data_url(media_type: str, blocks: AsyncIterable[bytes]) -> str:
    """Return a base64 data URL. It is encoded in slices, and other tasks run between them."""
    pieces, rest = [f"data:{media_type};base64,"], b""
    async for block in blocks:
        for piece in slices(block, size=1 << 18):
            piece = rest + piece
            whole = len(piece) // 3 * 3
            pieces.append(binascii.b2a_base64(piece[:whole], newline=False).decode())
            rest = piece[whole:]
            await anyio.lowlevel.checkpoint()
    return "".join([*pieces, binascii.b2a_base64(rest, newline=False).decode()])
