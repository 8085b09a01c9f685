"""Decides the media type under which a file is stored. Its bytes outrank its label."""

import re

from ..protocol.content import UNKNOWN_TYPE
from .file_types import identify

HEAD_SIZE = 16 * 1024
"""How much of a file's start `media_type_of` looks at."""

_WELL_FORMED = re.compile(r"[a-z0-9][\w.+-]{0,62}/[a-z0-9][\w.+-]{0,126}", re.ASCII)
_TEXT = re.compile(r"text/.*|.*[/+](json|xml|yaml)|application/(x-)?(sql|toml|sh|ndjson|rtf)")
_HAS_SIGNATURE = re.compile(r"image/.*|application/pdf")


def is_text(media_type: str) -> bool:
    """Return whether a type that `media_type_of` gave is that of a text file."""
    return _TEXT.fullmatch(media_type) is not None


def media_type_of(head: bytes, label: str | None) -> str:
    """Return the type of a file that starts with these bytes. Call it in a thread.

    The label counts only where it says more than the bytes and does not contradict them, as
    `text/csv` does for text, or `application/vnd.ms-excel` for bytes with no known signature.
    """
    label = (label or "").partition(";")[0].strip().lower()
    label = label if _WELL_FORMED.fullmatch(label) else UNKNOWN_TYPE
    found = identify(head[:HEAD_SIZE])
    if found.encoding:
        return label if _TEXT.fullmatch(label) else found.media_type
    if found.media_type != UNKNOWN_TYPE:
        return found.media_type
    is_false = _TEXT.fullmatch(label) or _HAS_SIGNATURE.fullmatch(label)
    return UNKNOWN_TYPE if is_false or label == "application/x-www-form-urlencoded" else label
