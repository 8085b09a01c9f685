"""Tells from a file's bytes what it is. A file's name and label are not trusted.

chardet takes 0.1 s to load and some milliseconds for each megabyte, so call this in a thread.
"""

import codecs
from collections.abc import Sequence

import attrs


@attrs.frozen
class FileType:
    """What a file holds. `encoding` is `None` unless it is text.

    `media_type` is `application/octet-stream` for unknown bytes, and `text/plain` for most text.
    """

    media_type: str
    encoding: str | None

    @property
    def is_guessed(self) -> bool:
        """Whether the encoding is a legacy one, which only statistics tell from the others."""
        return self.encoding is not None and not self.encoding.startswith(("ascii", "utf"))

    def decode(self, pieces: Sequence[bytes]) -> list[str]:
        """Return the text of each piece of one file. Bytes that the encoding lacks become U+FFFD.

        One decoder reads them all, since only the first piece has the byte order mark.
        """
        decoder = codecs.getincrementaldecoder(self.encoding or "utf-8")(errors="replace")
        return [decoder.decode(piece, n == len(pieces)) for n, piece in enumerate(pieces, 1)]


def identify(data: bytes) -> FileType:
    """Return a file's type. Its start is enough for `media_type`, but not for `encoding`."""
    import chardet

    # chardet has no option to allow a terminal's colour codes, or the Ctrl-Z that ends a DOS file.
    data = data.replace(b"\x1b[", b" [")
    data = data[:-1] + b" " if data.endswith(b"\x1a") else data
    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
        prefer_superset=False,
        compat_names=False,
    )
    return FileType(found["mime_type"] or "application/octet-stream", found["encoding"])
