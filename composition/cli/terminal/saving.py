"""`/save`: writes one of a chat's files to the current folder."""

import itertools
import mimetypes
import re
from collections.abc import Sequence
from pathlib import Path

from ....core.protocol.content import File
from ....core.protocol.file_parts import file_id_of
from ....core.protocol.messages import Message

_NOT_IN_NAMES = re.compile(r"^[./\s-]+|[^\w .,()+-]")
_LONGEST_NAME = 60


def find_file(messages: Sequence[Message], name: str | None) -> File | None:
    """Return the newest stored file, or the newest that has this name."""
    parts = (part for message in reversed(messages) for part in reversed(message.parts))
    files = (part for part in parts if isinstance(part, File) and file_id_of(part.url))
    return next((file for file in files if name in (None, file.filename)), None)


def write_new(file: File, data: bytes) -> Path:
    """Write a file and return its path. Its sender chose its name, so that replaces no other."""
    name = file.filename or f"file{mimetypes.guess_extension(file.media_type) or ''}"
    wanted = Path(_NOT_IN_NAMES.sub("_", name[-_LONGEST_NAME:]))
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    path = next(path for path in itertools.chain([wanted], numbered) if not path.exists())
    with path.open("xb") as output:
        output.write(data)
    return path
